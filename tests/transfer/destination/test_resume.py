"""An interrupted large file goes on where it stopped, if the bytes that are there can be shown to be right."""

import random
import signal
from datetime import timedelta

import pytest

from ferrybus.endpoints import Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import clock
from tests.support.victim import FROZEN, KILLED

MIB = 2**20
LARGE = random.Random(0).randbytes(12 * MIB)


@pytest.fixture
def cut_after(monkeypatch):
    """Breaks the next upload after so many bytes."""

    def cut_after(size):
        write, cuts = Connection.write, [size]

        async def cut(chunks):
            sent = 0
            async for chunk in chunks:
                yield chunk[: cuts[0] - sent] if cuts else chunk
                if cuts and (sent := sent + len(chunk)) >= cuts[0]:
                    cuts.clear()
                    raise Passing("the line dropped")

        monkeypatch.setattr(
            Connection, "write", lambda self, path, chunks, **more: write(self, path, cut(chunks), **more)
        )

    return cut_after


def interrupted(world, cut_after, **transfer):
    world.configure(retries=0, **transfer).will_produce("large", LARGE)
    cut_after(9 * MIB)
    assert world.run().state == "failed"
    (name,) = world.destination.temporary()
    return world.destination.path / name


def offsets(world):
    return [event.data["offset"] for event in world.events("file.resumed")]


@pytest.mark.slow_except("file>file-steps0")
@pytest.mark.parametrize("steps", [[], [{"type": "passthrough"}]])
@pytest.mark.parametrize("route", ["file>file", "file>sftp"])
def test_an_upload_goes_on_in_the_next_run(new_world, cut_after, route, steps):
    world = new_world(route)
    interrupted(world, cut_after, steps=steps)
    world.drain()
    world.assert_each_arrived_once()
    assert offsets(world)[0] > MIB


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "found"),
    [(3 * MIB, bytes(32768)), (3 * MIB, b"rot"), (5, bytes(32768))],
    ids=["gap", "damage", "early"],
)
def test_an_upload_over_sftp_goes_on_at_a_gap_near_its_end_and_else_afresh(
    new_world, cut_after, start, found
):
    world = new_world("file>sftp")
    with interrupted(world, cut_after).open("r+b") as file:
        file.seek(start)
        file.write(found)
        file.seek(9 * MIB - 1)
        file.write(LARGE[9 * MIB - 1 : 9 * MIB])
    world.drain()
    world.assert_each_arrived_once()
    is_gap = start > MIB and not any(found)
    assert [2 * MIB < offset <= start for offset in offsets(world)] == [True] * is_gap


def test_an_upload_goes_on_within_the_run(world, cut_after):
    world.will_produce("large", LARGE)
    cut_after(9 * MIB)
    assert world.drain().state == "succeeded"
    world.assert_each_arrived_once()
    assert offsets(world) == [9 * MIB]


@pytest.mark.slow_except("5")
@pytest.mark.parametrize("damage", [None, 5, 9 * MIB - 5])
def test_a_download_does_not_fetch_its_beginning_again_unless_that_is_damaged(
    new_world, cut_after, monkeypatch, damage
):
    world = new_world("sftp>file")
    temp = interrupted(world, cut_after, source={"quiet_for": "1ms"})
    if damage:
        with temp.open("r+b") as file:
            file.seek(damage)
            file.write(b"rot")
    starts, read = [], Connection.read

    def noting(self, path, **keywords):
        starts.extend([keywords.get("offset", 0)] if path.endswith("/large") else [])
        return read(self, path, **keywords)

    monkeypatch.setattr(Connection, "read", noting)
    world.drain()
    world.assert_each_arrived_once()
    assert starts[-1] == 0 if damage else min(starts) >= 4 * MIB


def test_a_source_that_has_changed_is_sent_afresh_and_the_old_part_removed(world, cut_after):
    interrupted(world, cut_after)
    world.source.put("large", LARGE[::-1])
    world.drain()
    world.assert_each_arrived_once([("large", LARGE[::-1])])
    assert offsets(world) == []


def test_the_part_is_removed_when_the_source_is_taken_back(world, cut_after):
    interrupted(world, cut_after)
    world.source.take("large")
    world.drain()
    world.assert_each_arrived_once([])


@pytest.mark.slow
def test_a_kill_at_any_step_of_resuming_loses_nothing(new_world, nursery):
    for step in range(1, 12):
        world = new_world()
        world.will_produce("large", LARGE)
        assert nursery.run(world, "during write .tmp") == KILLED
        assert nursery.run(world, step) == KILLED
        world.drain()
        world.assert_each_arrived_once()
    assert len(offsets(world)) == 1


def test_a_file_that_a_frozen_run_still_has_open_is_not_resumed(world, nursery, monkeypatch):
    world.will_produce("large", LARGE)
    assert nursery.run(world, "during write .tmp", signal.SIGSTOP) == FROZEN
    later = clock.now() + timedelta(hours=1)
    monkeypatch.setattr(clock, "now", lambda: later)
    world.run()
    assert nursery.thaw() == 1
    world.drain()
    world.assert_each_arrived_once()
    assert offsets(world) == []


@pytest.mark.slow
def test_a_gap_does_not_spoil_the_beginning_of_a_copy_between_servers(new_world, cut_after):
    world = new_world("sftp>sftp -P symlink")
    with interrupted(world, cut_after, source={"quiet_for": "1ms"}).open("r+b") as file:
        file.seek(3 * MIB)
        file.write(bytes(32768))
    world.drain()
    world.assert_each_arrived_once()
    assert [2 * MIB < offset <= 3 * MIB for offset in offsets(world)] == [True]
