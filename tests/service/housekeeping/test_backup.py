import io
import os
import shutil
import stat
import tarfile
import threading
from pathlib import Path

import pytest

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import LogFile
from ferrybus.bus.sqlite.rows import to_row
from tests.support.mounts import Share

RESTORED = ("-c", "restored/ferrybus.yaml")


def back_up(site):
    return Path(site.ok("backup", "--json").json[0]["path"])


def encrypting(site, more=""):
    public = site.ok("backup", "--new-key", "key.txt", "--json").json[0]["public_key"]
    return f"housekeeping: {{backup: {{encrypt_to: {public}{more}}}}}"


def test_a_restore_is_paused_and_sends_nothing_again(site):
    parts = {"path": site / "in", "to": site / "out", "after": "keep", "destination": 'name: "%Sequence%-*"'}
    site.set_up(**parts)
    site.send("before")
    archive = back_up(site)
    site.send("since")
    last = site.events()[-1].position
    advice = site.ok("restore", archive, "--to", "restored", "--sequence", "t=2").out
    assert "holds the files that are in a source now" in advice
    assert "restored from a backup" in site.ferrybus("run", "t", *RESTORED).err
    (would,) = site.ok("run", "t", "--dry-run", "--json", *RESTORED).json
    assert (would["source_name"], would["error"][:5]) == ("since", "held:")
    site.ok("run", "t", "--baseline", *RESTORED)
    site.ok("resume", "t", *RESTORED)
    site.write("in/after")
    site.ok("run", "t", *RESTORED)
    assert site.names("out") == ["1-before", "2-since", "3-after"]
    (paused,) = (
        each for each in site.ok("events", "--json", *RESTORED).json if each["type"] == "routine.paused"
    )
    assert paused["position"] > last
    site.ok("verify", *RESTORED)


def test_a_source_folder_that_is_copied_in_after_the_restore_is_held_too(site):
    site.set_up(to=site / "out", after="keep")
    site.send("before")
    archive = back_up(site)
    site.send("since")
    site.ok("restore", archive, "--to", "restored")
    shutil.copytree(site / "in", site / "restored/in")
    shutil.rmtree(site / "out")
    site.ok("resume", "t", *RESTORED)
    assert site.ferrybus("run", "t", *RESTORED).code == 1
    assert not (site / "out/since").exists()
    assert "held: t: since" in site.ferrybus("status", *RESTORED).out


@pytest.mark.parametrize(("decision", "sent"), [("--delivered", {}), ("--resend", {"a": b"payment"})])
def test_a_file_that_was_unfinished_is_held_with_its_stored_copy(site, decision, sent):
    site.set_up(path=site / "in", to=site / "out", source="spool: true")
    site.write("out/a", "in the way")
    site.write("in/a", "payment")
    site.ferrybus("run", "t")
    archive = back_up(site)
    (site / "out/a").unlink()
    site.ok("run", "t")
    (site / "out/a").unlink()
    site.ok("restore", archive, "--to", "restored")
    site.ok("resume", "t", *RESTORED)
    assert (site.ferrybus("run", "t", *RESTORED).code, site.files("out")) == (1, {})
    site.ok("resolve", site.events("file.found")[0].headers["pickup"], decision, *RESTORED)
    site.ok("run", "t", *RESTORED)
    assert site.files("out") == sent
    site.ok("verify", *RESTORED)


def test_an_encrypted_backup_restores_a_lost_machine_with_its_keys(site):
    top = encrypting(site, ", path: ../safe, retained: true, also: notes/*")
    site.set_up(f"{top}\ninclude: more.yaml", extra="retain: true")
    site.write("more.yaml", "addins: {view: {type: transfer_view}}")
    site.write("notes/partner.txt")
    site.write(".ferrybus/keys/1.pem", "private")
    site.send("a", "payment")
    site.clean("backup")
    (archive,) = (site.folder.parent / "safe").iterdir()
    assert archive.read_bytes().startswith(b"age-encryption.org/v1")
    assert [stat.S_IMODE(each.stat().st_mode) for each in (archive, site / "key.txt")] == [0o600, 0o600]
    shutil.rmtree(site / ".ferrybus")
    site.ok("restore", archive, "--to", "restored", "--key", "key.txt")
    assert site.names("restored") == [".ferrybus", "ferrybus.yaml", "more.yaml", "notes"]
    assert site.files("restored/.ferrybus/keys") == {"1.pem": b"private"}
    site.ok("fetch", "a", "-o", "copy", *RESTORED)
    assert (site / "copy").read_text() == "payment"
    assert [each["name"] for each in site.ok("view", "files", "--json", *RESTORED).json] == ["a"]
    assert "ended by a restore" in site.ok("events", *RESTORED).out


def test_a_plain_backup_has_no_private_key_no_data_and_no_earlier_backup(site):
    site.set_up('housekeeping: {backup: {also: ".ferrybus/**"}}', extra="retain: true")
    site.write(".ferrybus/keys/1.pem", "private")
    site.send("a")
    assert "lacks the private keys" in site.ok("backup").out
    with tarfile.open(back_up(site)) as tar:
        assert tar.getnames() == ["backup.json", "config/ferrybus.yaml", "state/log.sqlite"]


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_damaged_backup_is_refused_before_anything_is_written(site, is_encrypted):
    site.set_up(encrypting(site) if is_encrypted else "")
    site.write(".ferrybus/content/spool/t/1/big", os.urandom(200_000))
    whole, key = back_up(site).read_bytes(), ("--key", "key.txt") * is_encrypted
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in (30, 100_000, len(whole) - 6)]
    for damaged in (*flipped, whole[:-1], whole[:70_000], b"", b"hello"):
        site.write("damaged", damaged)
        outcome = site.ferrybus("restore", "damaged", "--to", "new/restored", *key)
        assert (outcome.code, (site / "new").exists()) == (1, False)
        assert "damaged" in outcome.err
    assert "is whole" in site.ok("restore", site.write("whole", whole), *key).out


def test_a_wrong_key_or_a_used_folder_is_refused(site):
    site.set_up(encrypting(site))
    site.ok("backup", "--new-key", "other.txt")
    archive = back_up(site)
    before = site.files()
    assert "--key" in site.ferrybus("restore", archive, "--to", "new").err
    assert "another key" in site.ferrybus("restore", archive, "--to", "new", "--key", "other.txt").err
    assert "not empty" in site.ferrybus("restore", archive, "--to", ".", "--key", "key.txt").err
    assert "exists already" in site.ferrybus("backup", "--new-key", "key.txt").err
    assert site.files() == before


def test_a_name_that_leaves_the_folder_is_refused(site):
    with tarfile.open(site / "odd.tar.gz", "w:gz") as tar:
        tar.addfile(tarfile.TarInfo("config/../escaped"), io.BytesIO())
    assert "would not write" in site.ferrybus("restore", "odd.tar.gz", "--to", "new").err
    assert site.names(".") == ["odd.tar.gz"]


def test_only_this_logs_oldest_backups_are_rotated(site):
    site.set_up("housekeeping: {backup: {path: safe, keep_last: 2}}")
    others = [site.write("safe/ferrybus-00000000-20010101T000000.000000Z.tar.gz"), site.write("safe/notes")]
    made = [back_up(site) for _ in range(3)]
    assert set((site / "safe").iterdir()) == {*others, *made[1:]}


@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_backup_gives_up_before_the_disk_is_full(site, monkeypatch, is_encrypted):
    site.set_up(encrypting(site) if is_encrypted else "")
    good = back_up(site)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path: (10**10, 0, 10**6 if path == good.parent else 10**10)
    )
    assert "no backup was made" in site.ferrybus("backup").err
    assert list(good.parent.iterdir()) == [good]
    assert not (site / ".ferrybus/backup-work").exists()


def test_a_backup_is_consistent_while_another_writes(site):
    site.set_up()
    site.send("a")
    log, stop, begun = LogFile(site / ".ferrybus"), threading.Event(), threading.Event()

    def write_pairs():
        while not stop.wait(0.002):
            with log.writing():
                log.insert([to_row(Event(type="log.message", message=half)) for half in "ab"])
            begun.set()

    writer = threading.Thread(target=write_pairs)
    writer.start()
    try:
        begun.wait()
        archive = back_up(site)
    finally:
        stop.set()
        writer.join()
        log.close()
    site.ok("restore", archive, "--to", "restored")
    events = site.ok("events", "--all", "--json", *RESTORED).json
    halves = "".join(each["message"] for each in events if each["type"] == "log.message")
    assert halves == "ab" * max(len(halves) // 2, 1)
    site.ok("verify", *RESTORED)


def test_the_installed_command_backs_up_in_a_worker(site):
    site.set_up(encrypting(site))
    assert site.start("run", "housekeeping:backup").wait() == 0
    (archive,) = (site / ".ferrybus/backups").iterdir()
    assert "is whole" in site.ok("restore", archive, "--key", "key.txt").out


@pytest.mark.parametrize("state", [".", ".ferrybus"])
def test_no_glob_or_link_brings_the_state_in_as_configuration(site, state):
    site.set_up(f'state: {state}\nhousekeeping: {{backup: {{also: "**"}}}}')
    site.write(f"{state}/keys/1.pem", "private")
    (site / "link").symlink_to(site / state / "keys")
    back_up(site)
    with tarfile.open(archive := back_up(site)) as tar:
        assert tar.getnames() == ["backup.json", "config/ferrybus.yaml", "state/log.sqlite"]
    site.ok("restore", archive, "--to", "restored")


def test_the_plugins_folder_is_restored(site):
    site.set_up()
    modules = {"own.py": b"A = 1", "package/__init__.py": b"B = 2"}
    for name, code in modules.items():
        site.write(f"plugins/{name}", code.decode())
    site.ok("restore", back_up(site), "--to", "restored")
    assert site.files("restored/plugins") == modules


def test_a_mail_template_is_restored(site):
    site.write("mails/body.liquid", "{{ count }} errors")
    site.set_up(
        "smtp: {host: 127.0.0.1, from: a@example.com}\n"
        "monitors: {m: {to: [b@example.com], body_file: mails/body.liquid}}"
    )
    site.ok("restore", back_up(site), "--to", "restored")
    assert site.files("restored/mails") == {"body.liquid": b"{{ count }} errors"}


def test_a_sequence_that_began_after_the_backup_can_be_carried_on(site):
    site.set_up(path=site / "in", to=site / "out", destination='name: "%Sequence%-*"')
    archive = back_up(site)
    assert "no transfer 'x'" in site.ferrybus("restore", archive, "--to", "restored", "--sequence", "x=5").err
    site.ok("restore", archive, "--to", "restored", "--sequence", "t=5")
    site.ok("resume", "t", *RESTORED)
    site.write("in/a")
    site.ok("run", "t", *RESTORED)
    assert site.names("out") == ["6-a"]


def test_deadlines_between_a_backup_and_its_restore_are_not_judged(site):
    site.set_up(extra='expect: {by: "07:00"}')

    def misses(*config):
        site.ferrybus("monitor", *config)
        return [each["type"] for each in site.ok("events", "--json", *config).json].count("file.missing")

    assert misses() == 0
    archive = back_up(site)
    site.wait(days=3)
    site.ok("restore", archive, "--to", "restored")
    assert misses(*RESTORED) == 0
    site.wait(days=2)
    assert misses(*RESTORED) >= 1


def test_no_backup_is_made_under_a_bare_mount_point(site):
    site.set_up("housekeeping: {backup: {path: mnt/backups}}")
    with Share(site / "mnt", site / "share"):
        back_up(site)
    for command in (["backup"], ["run", "housekeeping:backup"]):
        refused = site.ferrybus(*command)
        assert (refused.code, os.listdir(site / "mnt")) == (1, [])
        assert "ferrybus forget-mounts 'housekeeping:backup'" in refused.out + refused.err
    site.ok("forget-mounts", "housekeeping:backup")
    assert back_up(site).exists()
