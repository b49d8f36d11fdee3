import json
import os
import shutil
from dataclasses import replace

from tests.support.sshd import Sshd

AGE = "housekeeping: {archives: {keep: 30d}}"
MOVE = "{move_to: archive}"


def test_no_archived_file_is_deleted_unless_an_age_is_set(site):
    site.set_up(after=MOVE, extra="steps: [{type: backup, path: copies}]")
    site.send("a")
    site.wait(days=4000)
    site.clean()
    assert site.names("archive") == site.names("copies") == ["a"]


def test_only_our_own_unchanged_files_go_even_after_their_events(site):
    site.set_up(AGE, after=MOVE)
    for name in ("ours", "edited", "taken"):
        site.send(name, "12345")
    site.write("archive/theirs")
    was = (site / "archive/edited").stat()
    os.utime(site.write("archive/edited", "54321"), ns=(was.st_atime_ns, was.st_mtime_ns))
    (site / "archive/taken").unlink()
    site.wait(days=29)
    site.clean("log", "archives")
    assert (site.events("file.disposed"), site.names("archive")) == ([], ["edited", "ours", "theirs"])
    site.wait(days=2)
    site.clean("archives")
    assert site.names("archive") == ["edited", "theirs"]
    assert site.on_log(lambda log: log.marks("archived/")) == {}


def test_a_later_file_with_the_same_name_and_bytes_has_its_own_time(site):
    site.set_up(AGE, after=MOVE, destination="if_exists: overwrite")
    site.send("a")
    site.clean("archives")
    site.wait(days=20)
    (site / "archive/a").rename(site / "in/a")
    site.ok("run", "t")
    site.wait(days=20)
    site.clean("archives")
    assert site.names("archive") == ["a"]


def test_a_transfer_can_have_its_own_age_and_a_misspelt_one_stops_the_cleaning(site):
    site.set_up(after=MOVE)
    site.send("a")
    site.wait(days=40)
    site.set_up("housekeeping: {archives: {keep: 1d, transfers: {tt: 50d}}}", after=MOVE)
    assert site.ferrybus("run", "housekeeping:archives").code != 0
    site.set_up("housekeeping: {archives: {keep: 1d, transfers: {t: 50d}}}", after=MOVE)
    site.clean("archives")
    assert site.names("archive") == ["a"]
    site.wait(days=11)
    site.clean("archives")
    assert site.names("archive") == []


def test_a_backup_step_is_purged_although_no_file_passes(site):
    site.set_up(extra="steps: [{type: backup, path: copies, purge_after: 5d}]")
    site.send("a")
    site.write("copies/theirs")
    site.wait(days=6)
    site.clean("archives")
    assert [name for name in site.names("copies") if name[0] != "."] == ["theirs"]


def test_the_backups_of_a_disabled_transfer_stay(site):
    step = "steps: [{type: backup, path: copies, purge_after: 5d}]"
    site.set_up(extra=step)
    site.send("a")
    site.set_up(extra=f"{step}\nenabled: false")
    site.wait(days=6)
    site.clean("archives")
    assert "a" in site.names("copies")


def test_an_archive_on_a_server_is_cleaned_once_that_can_be_reached(site, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        (server.home / "in").mkdir()
        (server.home / "in/a").write_text("order")
        source = server.settings | {
            "type": "sftp",
            "path": "in",
            "after": {"move_to": "archive"},
            "quiet_for": 0,
        }
        transfer = {"source": source, "destination": {"type": "file", "path": "out"}}
        text = f"{AGE}\ntransfers: {{t: {json.dumps(transfer, default=str)}}}"
        site.write("ferrybus.yaml", text)
        site.ok("run", "t")
        site.wait(days=31)
        keys = server.authorized_keys.read_text()
        server.authorized_keys.write_text("")
        assert "waits for the next run" in "".join(site.ferrybus("run", "housekeeping:archives")[1:])
        assert list(server.home.rglob("a"))
        server.authorized_keys.write_text(keys)
        site.clean("archives")
        assert not list(server.home.rglob("a"))


def test_a_path_that_a_gateway_has_recorded_is_never_cleaned_here(site):
    site.set_up(AGE, after=MOVE)
    site.send("a")
    (disposal,) = site.events("file.disposed")
    theirs = shutil.copy2(site / "archive/a", site / "archive/b")
    changes = {
        "headers": {**disposal.headers, "gateway": "edge"},
        "data": {**disposal.data, "path": str(theirs)},
    }
    site.on_log(lambda log: log.append([replace(disposal, id="gateway:1", **changes)]))
    site.wait(days=31)
    site.clean("archives")
    assert site.names("archive") == ["b"]


def test_a_copy_of_the_state_does_not_clean_the_originals_archive(site):
    site.set_up("housekeeping: {archives: {keep: 1d}}", after="{move_to: done}")
    site.send("a")
    shutil.copytree(site / ".ferrybus", site / "test/.ferrybus")
    shutil.copy(site / "ferrybus.yaml", site / "test")
    (site / "test/in").mkdir()
    site.wait(days=2)
    for name in ("housekeeping:archives", "t", "housekeeping:archives"):
        site.ok("run", name, "-c", "test/ferrybus.yaml")
    assert site.names("done") == ["a"]
    site.clean("archives")
    assert site.names("done") == []
