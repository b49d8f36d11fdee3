"""Rarer meetings of settings and circumstances, each of which could lose, double or strand a file."""

import json
import os
from datetime import timedelta

import pytest

from ferrybus.endpoints import Denied, Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import clock, disk
from ferrybus.foundation.errors import ConfigError, UsageError
from ferrybus.transfer.feeds import Baseline
from tests.support.acts import failing, once
from tests.support.sshd import Sshd
from tests.support.victim import KILLED
from tests.support.world import LONG_AGO, Folder
from tests.transfer.own_steps import with_steps
from tests.transfer.scenarios import OTHER, PAYMENT

STAGED = "after commit file.staged"
DELIVERED = "after commit file.delivered"


@pytest.fixture
def wait(monkeypatch):
    def wait(**delta):
        then = clock.now() + timedelta(**delta)
        monkeypatch.setattr(clock, "now", lambda: then)

    return wait


@pytest.fixture
def marked(world):
    world.configure(source={"marker": "*.done"}).eager_receiver = True
    world.source.put("a.txt", PAYMENT)
    world.source.put("a.done", b"")
    return world


@pytest.mark.parametrize("source", [{}, {"files": "a.txt"}])
@pytest.mark.parametrize(
    "destination",
    [{"if_exists": "skip"}, {"publish": "direct", "name": "x_*"}, {"witness": False, "name": "x_*"}],
)
def test_the_source_under_another_spelling_is_refused_in_every_mode(new_world, source, destination):
    world = new_world("file>sftp")
    world.configure(source, {"path": str(world.source.path), **destination}).source.put("a.txt", PAYMENT)
    with pytest.raises(UsageError, match="same place"):
        world.run()
    assert world.source.files() == {"a.txt": PAYMENT}


def test_without_an_exclusive_rename_a_file_is_never_under_both_names(world, monkeypatch):
    monkeypatch.setattr(disk, "_exclusive_rename", lambda: None)
    monkeypatch.setattr(os, "link", lambda *paths: pytest.fail("a kill after this would publish twice"))
    world.will_produce("a.txt", PAYMENT)
    world.drain()
    world.assert_each_arrived_once()


def test_an_old_marker_does_not_release_the_next_file_while_it_is_written(marked, nursery):
    assert nursery.run(marked, DELIVERED) == KILLED
    marked.source.put("a.txt", b"half")
    assert marked.run().delivered == []


def test_a_newer_marker_is_not_removed_with_the_older_file(marked, nursery):
    assert nursery.run(marked, DELIVERED) == KILLED
    marked.source.put("a.txt", b"second")
    marked.source.put("a.done", b"", LONG_AGO + 5)
    marked.drain()
    marked.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", b"second")])


def test_a_file_that_a_claim_caught_waits_for_its_marker_and_takes_it_along(marked):
    marked.run(once("after remove a.done", lambda: marked.source.put("a.txt", b"second")))
    assert marked.run().delivered == []
    marked.source.put("a.done", b"")
    marked.source.put("a.txt", b"half of a third", LONG_AGO + 5)
    assert [each["size"] for each in marked.run().delivered] == [len(b"second")]
    assert marked.source.names() == ["a.txt"]


def test_a_file_whose_shared_marker_has_gone_still_goes_after_chmod(world):
    world.configure(source={"marker": "READY"})
    for name in ("a", "b", "READY"):
        world.source.put(name, PAYMENT)
    world.run(failing("before read /b", Denied("permission denied")))
    os.chmod(world.source.path / "b", 0o666)
    world.drain()
    world.assert_each_arrived_once([("a", PAYMENT), ("b", PAYMENT)])


def test_an_old_file_without_its_marker_shows_in_status_until_it_goes(marked):
    marked.source.take("a.done")
    marked.run()
    events = len(marked.events())
    assert marked.run().state == "empty"
    assert ([each.state for each in marked.concerns()], len(marked.events())) == (["waiting"], events)
    marked.source.put("a.done", b"")
    marked.drain()
    marked.assert_each_arrived_once([("a.txt", PAYMENT)])


@pytest.mark.parametrize("second", [{"match": "*.pdf", "marker": "*.done"}, {"match": "*.done"}])
def test_two_transfers_that_would_consume_one_marker_are_refused(world, second):
    sources = {"job": {"match": "*.xml", "marker": "*.done"}, "other": second}
    transfers = {
        name: {
            "source": world.source.settings | {"after": "delete"} | source,
            "destination": world.destination.settings,
        }
        for name, source in sources.items()
    }
    world.config.write_text(json.dumps({"transfers": transfers}))
    with pytest.raises(ConfigError, match="marker"):
        world.run()


@pytest.mark.parametrize("marker", [{}, {"marker": "*.done"}])
def test_a_corrected_file_in_yesterdays_folder_goes_and_holds_up_no_other(world, wait, marker):
    world.configure(
        {"path": f"{world.source.path}/%Date%", "quiet_for": "1ms", **marker}, order="name", timezone="UTC"
    )

    def produce(day, name, content):
        for each in [name, f"{name}.done"] if marker else [name]:
            world.source.put(f"{day:%Y-%m-%d}/{each}", content)

    produce(yesterday := clock.now(), "a", b"bad")
    world.run(failing("before read /a", Denied("no")))
    wait(days=1)
    produce(yesterday, "a", b"corrected")
    produce(clock.now(), "b", b"today")
    world.run()
    assert world.destination.files() == {"a": b"corrected", "b": b"today"}


def test_a_kept_file_that_is_out_of_sight_for_a_month_is_sent_once(world, monkeypatch):
    world.configure(
        {"path": f"{world.source.path}/%Day%", "after": "keep"}, timezone="UTC"
    ).eager_receiver = True
    world.source.put("05/a.txt", PAYMENT, LONG_AGO + 0.5)
    start = clock.now().replace(month=1, day=5)
    for days in (0, 1, 10, 20, 31):
        monkeypatch.setattr(clock, "now", lambda days=days: start + timedelta(days=days))
        world.run()
    assert world.received() == {("a.txt", PAYMENT): 1}


def test_a_stored_older_version_never_overwrites_a_newer(world, wait):
    world.configure({"spool": True}, {"if_exists": "overwrite"}, retries=0).source.put("rates", b"old")
    world.run(failing("during write .tmp", Passing("connection lost")))
    world.source.put("rates", b"newer")
    world.run(honour_backoff=True)
    wait(minutes=2)
    world.run(honour_backoff=True)
    assert (world.destination.files(), world.source.names()) == ({"rates": b"newer"}, [])


def test_one_skipped_output_of_several_does_not_grow_the_log(world):
    with_steps(world, "Twice", destination={"if_exists": "skip"}).source.put("a", PAYMENT)
    world.destination.put("a", OTHER)
    world.run()
    events = len(world.events())
    world.run()
    assert (len(world.events()), [each.state for each in world.concerns()]) == (events, ["skipped"])


def test_a_baseline_is_not_cut_short_by_a_file_without_a_marker(world):
    world.configure({"marker": "*.done", "after": "keep"}, on_error="stop")
    for name in ("a.txt", "b.txt", "b.done"):
        world.source.put(name, PAYMENT, LONG_AGO + 0.5)
    world.run(feed=Baseline())
    world.source.put("a.done", b"")
    world.run()
    assert world.destination.names() == ["a.txt"]


def test_a_retired_server_holds_up_no_new_file_and_is_let_go_after_a_discard(world, nursery, tmp_path):
    with Sshd(tmp_path / "sshd") as server:
        world.configure(destination={"type": "sftp", **server.settings, "path": str(tmp_path / "retired")})
        world.source.put("a", PAYMENT)
        assert nursery.run(world, STAGED) == KILLED
    world.configure().source.put("b", OTHER)
    world.run()
    assert world.destination.names() == ["b"]
    world.resolve("discard")
    world.run()
    moments = []
    world.run(moments.append)
    assert [each for each in moments if "retired" in each.subject] == []


def test_a_temp_name_that_is_back_after_a_power_cut_is_published(world, nursery):
    world.configure(destination={"temp_name": "*.part"}).will_produce("a.txt", PAYMENT)
    assert nursery.run(world, DELIVERED) == KILLED
    (world.destination.path / "a.txt").rename(world.destination.path / "a.part")
    world.drain()
    world.assert_each_arrived_once()


def test_a_file_that_the_server_removes_as_it_is_fetched_is_delivered(world):
    world.will_produce("a.txt", PAYMENT)
    world.run(once("during read", lambda: world.source.take("a.txt")))
    world.drain()
    world.assert_each_arrived_once()


def test_a_strangers_file_of_the_same_size_does_not_pass_for_ours(world, nursery):
    world.will_produce("a.txt", PAYMENT)
    assert nursery.run(world, STAGED) == KILLED
    world.destination.put("a.txt", OTHER)
    world.run()
    world.drain()
    world.assert_each_arrived_once([("a.txt", OTHER), ("a.txt", PAYMENT)])


def test_the_witness_stays_while_a_delivery_depends_on_it(world):
    world.configure(retries=0).will_produce("a.txt", PAYMENT)
    world.eager_receiver = True
    assert world.run(failing("after rename .tmp>", Passing("connection lost"))).state == "failed"
    assert world.run().state == "succeeded"
    world.assert_each_arrived_once()


def test_a_file_that_the_destination_stored_short_is_not_published(world, monkeypatch):
    write = Connection.write

    async def losing_the_tail(self, path, chunks, **more):
        size = await write(self, path, chunks, **more)
        os.truncate(path, size // 2)

    monkeypatch.setattr(Connection, "write", losing_the_tail)
    world.will_produce("a.txt", PAYMENT)
    assert "the server has 6" in world.run().failed[0]["error"]
    assert (world.destination.names(), world.source.names()) == ([], ["a.txt"])


def test_a_local_file_is_synced_whole_before_it_is_staged(world, monkeypatch):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: (synced.append(os.fstat(descriptor)), fsync(descriptor))
    )
    world.will_produce("a.txt", PAYMENT)
    before_staging = []
    world.run(once("before commit file.staged", lambda: before_staging.extend(synced)))
    inode = (world.destination.path / "a.txt").stat().st_ino
    assert (inode, len(PAYMENT)) in [(each.st_ino, each.st_size) for each in before_staging]


@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_archive_is_synced_before_its_source_is_given_up(world, tmp_path, elsewhere):
    archive = Folder((tmp_path if elsewhere else world.root) / "archive")
    world.configure(source={"after": {"move_to": str(archive.path)}}).will_produce("a.txt", PAYMENT)
    moments = []
    world.run(moments.append)
    patterns = ("after sync_folder /archive", "before remove .claim", "before commit file.disposed")
    assert next(each for each in moments if any(map(each.matches, patterns))).verb == "sync_folder"


def test_a_withdrawal_is_synced_before_it_is_committed(world):
    world.will_produce("a.txt", PAYMENT)
    moments = []
    world.run(failing("before rename .tmp>", Denied("no")), moments.append)
    steps = [f"{each.verb} {each.subject}".split("/")[0].strip() for each in moments if each.when == "after"]
    start = steps.index("commit file.withdrawing")
    assert steps[start + 1 : start + 4] == ["remove", "sync_folder", "commit file.withdrawn"]


def test_a_kept_file_rewritten_within_its_second_is_not_missed(new_world):
    world = new_world("sftp>file").configure(source={"after": "keep"})
    world.source.put("a.txt", PAYMENT, modified=None)
    world.eager_receiver = True
    world.run()
    world.source.put("a.txt", OTHER, modified=None)
    assert world.run().state == "succeeded"
