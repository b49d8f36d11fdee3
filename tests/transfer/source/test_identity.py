"""Which file is this? Cases in which a name, a length or a time misleads."""

import os
import time
from collections import Counter
from datetime import timedelta
from functools import partial

import pytest

from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import ConfigError
from ferrybus.service.housekeeping.restoring import _hold_unfinished_files
from tests.support.acts import once
from tests.support.victim import KILLED
from tests.support.world import LONG_AGO
from tests.transfer.continuous.test_continuous import until, watched
from tests.transfer.scenarios import OTHER, PAYMENT


@pytest.mark.parametrize(
    "source",
    [
        {},
        {"claim_first": True},
        {"quiet_for": "10ms"},
        {"after": {"rename_to": "*.sent"}, "quiet_for": "10ms"},
    ],
    ids=str,
)
def test_a_server_whose_rename_sets_a_new_time_causes_no_repeat(new_world, monkeypatch, skip_ahead, source):
    world, rename = new_world("sftp>file").configure(source), Connection.rename

    async def by_copying(self, old, new, **options):
        await rename(self, old, new, **options)
        os.utime(new)

    monkeypatch.setattr(Connection, "rename", by_copying)
    world.source.put("a", PAYMENT, modified=time.time() - 60)
    world.eager_receiver = True
    assert [world.run().state for _ in range(3)] == ["succeeded", "empty", "empty"]
    skip_ahead(hours=2)
    assert world.run().state == "empty"
    assert world.received() == Counter([("a", PAYMENT)])
    world.assert_tidy()


@pytest.mark.slow_except("file>file--a link to it")
@pytest.mark.parametrize("spelling", ["a link to it", "a link to the source", "a link to its very folder"])
@pytest.mark.parametrize("below", ["", "/%Date%"])
def test_an_archive_inside_the_source_is_not_sent_however_it_is_spelt(any_world, spelling, below):
    world, link = any_world, any_world.root / "link"
    (world.source.path / "sent").mkdir()
    link.symlink_to(world.source.path / "sent" if spelling == "a link to it" else world.source.path)
    archive = link / "new" if spelling == "a link to the source" else link
    world.configure({"subfolders": True, "after": {"move_to": f"{archive}{below}"}}).eager_receiver = True
    world.source.put("deep/a", PAYMENT)
    assert [world.run().state for _ in range(3)] == ["succeeded", "empty", "empty"]
    assert list(world.source.files().values()) == [PAYMENT]


def test_an_archive_given_from_the_home_folder_is_found_inside_an_absolute_source(new_world):
    world = new_world("sftp>file")
    archive = "../" * 12 + f"{world.source.path}/sent"  # from any home, that is by way of the root
    world.configure({"subfolders": True, "after": {"move_to": archive}}).source.put("a", PAYMENT)
    assert [world.run().state for _ in range(2)] == ["succeeded", "empty"]
    assert world.source.names() == ["sent/a"]


def test_a_file_with_the_length_of_the_one_appended_to_is_a_doubt(any_world, nursery):
    world = any_world.configure(destination={"if_exists": "append"})
    world.source.put("a", PAYMENT)
    world.destination.put("a", b"header\n", modified=None)
    assert nursery.run(world, "after append") == KILLED
    assert world.destination.take("a") == b"header\n" + PAYMENT
    world.destination.put("a", b"header\n", modified=None)
    assert len(world.run().in_doubt) == 1
    assert world.destination.files() == {"a": b"header\n"}


def test_a_new_file_that_begins_like_the_rows_appended_is_a_doubt(world, nursery):
    world.configure(destination={"if_exists": "append"}).source.put("a", b"header\n" + PAYMENT)
    world.destination.put("a", b"")
    assert nursery.run(world, "after append") == KILLED
    world.destination.take("a")
    world.destination.put("a", b"header\n")
    assert len(world.run().in_doubt) == 1


@pytest.mark.parametrize("modified", [LONG_AGO, 1])
def test_a_cleaner_of_old_files_takes_the_witness_with_a_staged_file(any_world, nursery, modified):
    world = any_world.configure(destination={"keep_modified": True})
    world.source.put("a", PAYMENT, modified)
    assert nursery.run(world, "after commit file.staged") == KILLED
    for path in world.destination.path.iterdir():
        if path.stat().st_mtime <= modified:
            path.unlink()
    result = world.run()
    assert (result.delivered, len(result.in_doubt), world.source.names()) == ([], 1, ["a"])


def clean_the_log(world):
    later = clock.now() + timedelta(days=11)
    levels = dict.fromkeys(("info", "warning", "error"), later)
    assert world.with_storage(lambda storage: storage.log.prune(levels))


def test_a_newer_file_that_a_claim_caught_goes_after_the_log_is_cleaned(any_world):
    world = any_world
    world.source.put("a", PAYMENT)
    world.eager_receiver = True
    world.run(once("before rename .claim", partial(world.source.put, "a", OTHER + OTHER)))
    clean_the_log(world)
    world.drain()
    world.assert_each_arrived_once([("a", PAYMENT), ("a", OTHER + OTHER)])


def backed_up(world):
    """Returns the way to restore the log as it is now."""
    saved = {path: path.read_bytes() for path in world.state.glob("log.sqlite*")}

    def restore():
        for path in world.state.glob("log.sqlite*"):
            path.unlink()
        for path, content in saved.items():
            path.write_bytes(content)
        world.with_storage(lambda storage: _hold_unfinished_files(storage.log, "job"))

    return restore


@pytest.mark.parametrize(("decision", "arrived"), [("release", [("deep/a", PAYMENT)]), ("drop", [])])
def test_a_claim_that_a_restored_log_does_not_know_is_held(world, nursery, decision, arrived):
    world.configure({"claim_first": True, "subfolders": True}).run()
    restore = backed_up(world)
    world.source.put("deep/a", PAYMENT)
    assert nursery.run(world, "after commit file.relocated") == KILLED
    restore()
    assert [each["source_name"] for each in world.run().held] == ["deep/a"]
    world.resolve(decision)
    world.run()
    assert (list(world.destination.files().items()), world.source.names()) == (arrived, [])


@pytest.mark.parametrize("came", ["before the backup", "after the backup"])
def test_a_file_that_was_discarded_after_the_backup_is_held_after_a_restore(any_world, came):
    world = any_world
    world.run()
    if came == "before the backup":
        world.source.put("a", PAYMENT)
    restore = backed_up(world)
    world.source.put("a", PAYMENT)
    world.destination.put("a", b"in the way")
    world.run()
    world.resolve("discard")
    world.run()
    world.destination.take("a")
    restore()
    world.source.put("new", OTHER, modified=time.time() + 2)
    result = world.run()
    assert ([each["source_name"] for each in result.held], world.destination.names()) == (["a"], ["new"])
    world.source.put("later, with an old time", OTHER)
    assert len(world.run().delivered) == 1


def test_a_watch_holds_the_files_that_were_there_at_a_restore(world):
    world.configure({"after": "keep", "quiet_for": "100ms"}).run()
    restore = backed_up(world)
    world.source.put("a", PAYMENT, LONG_AGO + 0.5)
    world.eager_receiver = True
    world.run()
    restore()
    with watched(world):
        until(lambda: world.events("file.held", "file.delivered"))
    assert ([each.state for each in world.concerns()], world.destination.names()) == (["held"], [])


def test_a_file_that_is_not_ready_at_the_first_run_after_a_restore_is_held_later(world):
    world.configure({"marker": "READY"}).source.put("a", PAYMENT)
    assert world.run().waiting == 1
    backed_up(world)()
    world.run()
    world.source.put("READY", b"", modified=None)
    assert len(world.run().held) == 1


def test_a_kept_file_that_went_after_the_backup_does_not_go_again(world):
    world.configure({"after": "keep"}).run()
    restore = backed_up(world)
    world.source.put("a", PAYMENT, LONG_AGO + 0.5)
    world.eager_receiver = True
    world.run()
    restore()
    assert len(world.run().held) == 1
    world.resolve("drop")
    assert [world.run().state for _ in range(2)] == ["succeeded", "empty"]
    assert (world.received(), world.source.names()) == (Counter([("a", PAYMENT)]), ["a"])


@pytest.mark.parametrize(
    "source",
    [
        {"match": ["*.csv", "!payroll*"]},
        {"match": ["!PAYROLL*", "!*.txt"]},
        {"match": "*.csv", "exclude": "payroll*"},
        {"mask": "*.csv", "exclude": ["payroll*"]},
        {"exclude": [" payroll* ", "*.txt", "a[,]b"]},
    ],
    ids=str,
)
def test_a_name_that_is_left_out_is_not_sent(world, source):
    for name in ("a.csv", "payroll.csv", "Payroll 2.CSV", "b.txt"):
        world.source.put(name, PAYMENT)
    world.configure(source).run()
    assert world.destination.names() == ["a.csv"]


@pytest.mark.parametrize("source", [{"exclude": "payroll*, tmp*"}, {"match": "!a.csv;b.csv"}], ids=str)
def test_several_exclusions_in_one_text_are_refused(world, source):
    with pytest.raises(ConfigError, match="write several globs as a list"):
        world.configure(source).run()


def test_a_file_of_an_earlier_day_is_not_sent_once_it_is_excluded(world, set_time):
    source = {"path": f"{world.source.path}/%Date%"}
    set_time("2027-06-01 12:00Z")
    world.source.put("2027-06-01/payroll", PAYMENT)
    world.destination.put("payroll", b"in the way")
    world.configure(source, timezone="UTC").run()
    world.destination.take("payroll")
    set_time("2027-06-02 12:00Z")
    assert world.configure(source | {"exclude": "pay*"}, timezone="UTC").run().delivered == []


def test_a_claim_that_a_former_transfer_left_is_named_by_status(world, nursery, set_time):
    world.configure({"claim_first": True}).source.put("a", PAYMENT)
    assert nursery.run(world, "after commit file.relocated") == KILLED
    world.configure(id="afresh")
    for day in (1, 4):
        set_time(f"2027-06-0{day} 12:00Z")
        world.run()
    (waiting,) = (each for each in world.concerns() if each.transfer == "afresh")
    assert "nothing has cleared away 1 hidden file of another transfer" in waiting.detail
