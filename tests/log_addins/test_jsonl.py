import errno
import json
import os
import resource
import signal
import sqlite3
from itertools import count

import pytest

from ferrybus.log_addins import AddinContext, Event, SettingError, Unavailable, jsonl
from ferrybus.log_addins.jsonl import JsonLines, JsonLinesSettings

EVENTS = [Event(type="log.message", message=f"määrä\n{n}\udcff", position=n) for n in range(1, 11)]


def addin_in(folder, log_id="0123abcd", path="out/audit.jsonl"):
    addin = JsonLines(JsonLinesSettings.parse({"path": path}, folder))
    addin.context = AddinContext("audit", log_id, folder / "own", connect=None)
    return addin


def offer(folder, *batches, **options):
    addin = addin_in(folder, **options)
    try:
        for batch in batches:
            addin.handle(batch)
    finally:
        addin.close()


def lines(folder, *names):
    text = "".join((folder / "out" / name).read_text() for name in names or ["audit.jsonl"])
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def as_json(events):
    return [event.as_json() for event in events]


def in_child(work):
    """The exit code, or minus the signal."""
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed_at(point, folder, *batches):
    """SIGKILL at one of the points around each commit and sync, or within a write. False if none was left."""

    def victim():
        points = count()

        def passing():
            if next(points) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        def around(function):
            def wrapped(*arguments):
                passing()
                result = function(*arguments)
                passing()
                return result

            return wrapped

        write = os.write
        os.write = around(lambda file, data: write(file, data[:300]))
        os.fsync, os.ftruncate = around(os.fsync), around(os.ftruncate)
        jsonl._remember = around(jsonl._remember)
        offer(folder, *batches)

    code = in_child(victim)
    assert code in (0, -signal.SIGKILL)
    return code != 0


def test_each_event_is_one_line_of_a_private_file(tmp_path):
    offer(tmp_path, EVENTS[:3], EVENTS[3:])
    assert lines(tmp_path) == as_json(EVENTS)
    assert (tmp_path / "out/audit.jsonl").stat().st_mode & 0o777 == 0o600


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("rotated", [False, True])
def test_a_kill_at_any_point_loses_repeats_and_tears_nothing(tmp_path, rotated):
    for point in count():
        folder = tmp_path / str(point)
        offer(folder, EVENTS[:2])
        if not killed_at(point, folder, EVENTS[2:7]):
            break
        if rotated:
            (folder / "out/audit.jsonl").rename(folder / "out/audit.jsonl.1")
        killed_at(point % 5, folder, EVENTS[2:4])
        offer(folder, EVENTS[2:3], EVENTS[3:])
        assert lines(folder, *["audit.jsonl.1"] * rotated, "audit.jsonl") == as_json(EVENTS)
    assert point > 8


def test_a_retried_event_is_written_once_and_does_not_disturb_the_rest(tmp_path):
    offer(tmp_path, EVENTS[1:6], EVENTS[:1])
    offer(tmp_path, EVENTS[1:], EVENTS[:1])
    assert lines(tmp_path) == as_json([*EVENTS[1:6], EVENTS[0], *EVENTS[6:]])


def test_a_replay_writes_the_events_again(tmp_path):
    offer(tmp_path, EVENTS)
    addin = addin_in(tmp_path)
    addin.rewind(8)
    addin.close()
    offer(tmp_path, EVENTS[7:], EVENTS[7:])
    assert lines(tmp_path) == as_json(EVENTS + EVENTS[7:])


@pytest.mark.parametrize("log_id", ["", "0123abcd", "ffffffff"])
def test_no_event_is_dropped_for_its_position(tmp_path, log_id):
    others = [Event(type="log.message", message="other", position=position) for position in (0, 0, 3, 3)]
    offer(tmp_path, EVENTS)
    offer(tmp_path, others[:1], others[1:], log_id=log_id)
    assert lines(tmp_path) == as_json(EVENTS + others)


def test_a_running_addin_follows_a_move_and_a_truncation(tmp_path):
    addin, file = addin_in(tmp_path), tmp_path / "out/audit.jsonl"
    addin.handle(EVENTS[:3])
    file.rename(tmp_path / "out/old")
    addin.handle(EVENTS[:6])
    assert lines(tmp_path, "old", "audit.jsonl") == as_json(EVENTS[:6])
    os.truncate(file, 0)
    addin.handle(EVENTS[3:])
    addin.close()
    assert lines(tmp_path) == as_json(EVENTS[6:])


def test_foreign_bytes_stay_and_a_huge_file_is_not_read(tmp_path):
    (tmp_path / "out").mkdir()
    with (tmp_path / "out/audit.jsonl").open("w+b") as file:
        file.seek(2**40)
        file.write(b'\xff not JSON\n{"position":99,"id":"unfinished')
        file.flush()
        assert killed_at(5, tmp_path, EVENTS)
        offer(tmp_path, EVENTS)
        file.seek(2**40)
        found = file.read().splitlines()
        file.truncate(0)
    assert found[:2] == [b"\xff not JSON", b'{"position":99,"id":"unfinished']
    assert [json.loads(line) for line in found[2:]] == as_json(EVENTS)


def test_a_full_disk_leaves_whole_lines_and_the_rest_follow(tmp_path):
    big = [Event(type="log.message", message="x" * 100_000, position=n) for n in range(1, 6)]

    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (250_000, 250_000))
        with pytest.raises(Unavailable, match=r"audit\.jsonl: File too large"):
            offer(tmp_path, big)

    assert in_child(without_room) == 0
    assert lines(tmp_path) == as_json(big[:2])
    offer(tmp_path, big)
    assert lines(tmp_path) == as_json(big)


def test_lines_whose_sync_failed_are_written_afresh(tmp_path, monkeypatch):
    def failing(file):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    offer(tmp_path, EVENTS[:2])
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        with pytest.raises(Unavailable, match="Input/output error"):
            offer(tmp_path, EVENTS[2:])
    assert lines(tmp_path) == as_json(EVENTS[:2])
    offer(tmp_path, EVENTS[2:])
    assert lines(tmp_path) == as_json(EVENTS)


def test_only_the_latest_ids_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "_IDS_REMEMBERED", 4)
    offer(tmp_path, EVENTS[:5], EVENTS[5:])
    memory = sqlite3.connect(tmp_path / "own/written.sqlite")
    assert {row[0] for row in memory.execute("SELECT id FROM handled")} == {event.id for event in EVENTS[6:]}
    memory.close()


def test_a_damaged_memory_is_not_blamed_on_the_events(tmp_path):
    offer(tmp_path, EVENTS[:2])
    (tmp_path / "own/written.sqlite").write_bytes(b"rubbish" * 1000)
    with pytest.raises(Unavailable, match=r"written\.sqlite is damaged.*Delete it"):
        offer(tmp_path, EVENTS[2:])


def test_a_folder_is_refused_as_the_path(tmp_path):
    with pytest.raises(SettingError, match="not a plain file"):
        addin_in(tmp_path, path=".").check()
