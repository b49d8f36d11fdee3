import os
import random
import re
from datetime import timedelta

import pytest

from ferrybus.bus.filters import event_fields
from ferrybus.foundation.errors import FerrybusError
from tests.support.event_sources import Reader
from tests.support.evtx_file import CHUNK, HEADER, START, Record, evtx_bytes


class Logs(Reader):
    def __init__(self, folder):
        super().__init__("evtx", folder, path="*.evtx")
        self.folder = folder

    def put(self, content, name="app"):
        (self.folder / f"{name}.evtx").write_bytes(content)
        return self

    def write(self, *chunks, name="app"):
        return self.put(evtx_bytes(*chunks), name)

    def ids(self, since=None):
        return [event.data["index"] for event in self.events(since)]


@pytest.fixture
def logs(tmp_path):
    folder = tmp_path / "logs [1]"
    folder.mkdir()
    return Logs(folder)


def on_day(day, ids):
    return [Record(id_, time=START + timedelta(days=day, seconds=id_)) for id_ in ids]


def test_fields_reach_filters(logs):
    (event,) = logs.write([Record(7, event_id=1007, qualifiers=0x4000, task=3)]).events()
    fields = event_fields(event)
    names = ("source", "event_id", "instance_id", "category", "category_number", "index")
    assert [fields[name] for name in names] == ["Billing", 1007, 0x400003EF, "(3)", 3, 7]
    assert event.headers == {"host": "pay1", "channel": "Application"}
    assert (event.time, logs.notices) == (START + timedelta(seconds=7), [])


def test_level_and_keywords_give_the_entry_type(logs):
    records = [Record(level + 1, level=level) for level in range(6)]
    records += [
        Record(7, level=0, keywords=0x8020000000000000),
        Record(8, level=0, keywords=0x8010000000000000),
    ]
    assert " ".join(event_fields(event)["entry_type"] for event in logs.write(records).events()) == (
        "Information Error Error Warning Information Information SuccessAudit FailureAudit"
    )


def test_the_message_is_made_of_the_events_data(logs):
    records = [
        Record(1, data=[("User", "Åsa <\x01>"), ("Empty", ""), ("Code", 0)]),
        Record(2, data=[(None, "Disk full"), (None, "C:")]),
        Record(3, more=[("UserData", {}, [("Cleared", {"xmlns": "urn:x"}, [("By", {}, "admin")])])]),
        Record(4, data=[("A", "b")], more=[("RenderingInfo", {}, [("Message", {}, "As Windows put it")])]),
        Record(5),
    ]
    wanted = ["User: Åsa <\x01>\nCode: 0", "Disk full\nC:", "By: admin", "As Windows put it", "Event 1000"]
    assert logs.write(records).messages() == wanted


def test_the_window_holds_only_for_the_first_pass(logs):
    since = START + timedelta(seconds=3)
    assert logs.write([1, 2], [3]).ids(since) == [3]
    assert logs.write([1, 2], [3, Record(4, time=START), 5]).ids(since) == [4, 5]
    assert logs.ids() == logs.notices == []


def test_a_log_that_wraps_is_read_in_order_and_memory_does_not_grow(logs):
    assert logs.write([5, 6], [1, 2], [3, 4]).ids() == [1, 2, 3, 4, 5, 6]
    size = len(str(logs.memory))
    assert logs.write([5, 6, 7], [8], [9]).ids() == [7, 8, 9]
    assert (logs.notices, len(str(logs.memory))) == ([], size)


def test_records_overwritten_before_they_were_read_are_named(logs):
    logs.write([1, 2]).ids()
    assert logs.write([8], [6, 7]).ids() == [6, 7, 8]
    (notice,) = logs.notices
    assert notice.startswith("Records 3 to 5 left")


@pytest.mark.parametrize("day", [1, -1])
@pytest.mark.parametrize("last", [2, 3, 5])
def test_a_log_that_was_cleared_or_replaced_is_read_from_its_start(logs, day, last):
    logs.write([1, 2, 3]).ids()
    assert logs.write().ids() == []
    assert logs.write(on_day(day, range(1, last + 1))).ids() == list(range(1, last + 1))
    assert logs.write(on_day(day, range(1, last + 2))).ids() == [last + 1]
    assert not logs.notices


def test_files_may_be_renamed_overlap_and_come_late(logs):
    logs.write([3, 4]).ids()
    assert logs.write([3, 4, 5], name="old").write([6]).ids() == [5, 6]
    export = [Record(id_, number=number) for number, id_ in enumerate([4, 5, 6, 7], 1)]
    assert logs.write(export, name="export").write([1, 2], name="late").ids() == [1, 2, 7]
    assert logs.write([Record(3, computer="pay2")], name="other").ids() == [3]
    assert not logs.notices


@pytest.mark.parametrize(
    ("at", "garbage", "lost"),
    [(0, b"XX", []), (4, b"\xff\xff", []), (24, b"\xee" * 60, [2]), (0, bytes(200), [2])],
)
def test_a_damaged_record_is_named_once_and_read_from_a_good_copy(logs, at, garbage, lost):
    good = evtx_bytes([1, 2, 3], [4])
    start = [found.start() for found in re.finditer(rb"\*\*\0\0", good)][1] + at
    logs.put(good[:start] + garbage + good[start + len(garbage) :])
    assert logs.ids() == [id_ for id_ in (1, 2, 3, 4) if id_ not in lost]
    (notice,) = logs.notices
    assert "app.evtx is damaged in 1 chunk, the first at byte 4,096" in notice
    assert logs.ids() == logs.notices == []
    assert logs.put(good).ids() == lost


@pytest.mark.parametrize("unwritten", [4, 20, 60])
def test_an_open_log_that_ends_within_a_record_is_named(logs, unwritten):
    content = bytearray(evtx_bytes([1, 2, 3, 4]))
    content[120] = 1  # open, so its checksums prove nothing
    fourth = content.rindex(b"**\0\0")
    content[fourth - unwritten :] = bytes(len(content) - fourth + unwritten)
    assert logs.put(content).ids() == [1, 2]
    (notice,) = logs.notices
    assert "app.evtx is damaged in 1 chunk" in notice
    assert logs.put(evtx_bytes([1, 2, 3, 4])).ids() == [3, 4]


def test_records_are_read_past_a_chunk_header_that_lags_behind(logs):
    stale, current = evtx_bytes([1]), evtx_bytes([1, 2, 3])
    assert logs.put(stale[: HEADER + 512] + current[HEADER + 512 :]).ids() == [1, 2, 3]
    assert not logs.notices


def test_random_damage_to_records_never_passes_in_silence_or_hides_other_chunks(tmp_path):
    good, chance = evtx_bytes([1], [2, 3, 4], [5]), random.Random(5)
    used = len(good[HEADER + CHUNK :][:CHUNK].rstrip(b"\0"))
    for _ in range(200):
        content = bytearray(good)
        content[HEADER + CHUNK + chance.randrange(512, used)] ^= chance.randrange(1, 256)
        logs = Logs(tmp_path).put(content)
        assert {1, 5} <= set(logs.ids())
        assert logs.notices


def test_a_file_that_is_being_copied_waits_and_one_left_cut_short_is_named(logs):
    logs.write([1]).ids()
    whole = evtx_bytes([5, 6], [1, 2], [3, 4])
    for size in (0, 100, HEADER + 2 * CHUNK):
        assert logs.put(whole[:size]).ids() == logs.notices == []
    os.utime(logs.folder / "app.evtx", (0, 0))
    assert logs.ids() == [2, 5, 6]
    (notice,) = logs.notices
    assert "cut short" in notice
    assert logs.put(whole).ids() == [3, 4]


def test_the_first_pass_waits_for_every_file_so_that_its_window_holds(logs):
    logs.write([9], name="new").put(evtx_bytes([1], [2])[:-CHUNK])
    with pytest.raises(FerrybusError, match="still being written"):
        logs.ids(since=START)


def test_no_log_at_all_is_an_error_and_one_bad_file_hides_no_other(logs):
    with pytest.raises(FerrybusError, match="no readable file"):
        logs.ids()
    with pytest.raises(FerrybusError, match=r"bad\.evtx: it is not an \.evtx file"):
        logs.put(b"<Events/>", "bad").ids()
    assert logs.write([1]).ids() == [1]
    (notice,) = logs.notices
    assert "bad.evtx" in notice
    assert logs.ids() == logs.notices == []


def test_record_ids_out_of_order_hide_nothing(logs):
    assert sorted(logs.write([1, 2, 90, 91, 5], [20, 21, 22]).ids()) == [1, 2, 5, 20, 21, 22, 90, 91]
    assert logs.ids() == []


def test_ids_that_fill_gaps_in_a_later_pass_or_file_are_read(logs):
    odd = [range(start, start + 100, 2) for start in range(1, 600, 100)]
    assert len(logs.write(*odd).ids()) == 300
    assert logs.write(range(1, 6), [500, 501], name="unfiltered").ids() == [2, 4, 500]


def test_records_of_one_file_with_the_same_id_are_all_read(logs):
    again = [Record(2, START + timedelta(seconds=1.5)), Record(2, data=[("Other", "event")])]
    assert logs.write([1, 2, 3], again).ids() == [1, 2, 3, 2, 2]


def test_what_is_remembered_of_endless_gaps_is_bounded(logs, monkeypatch):
    monkeypatch.setattr("ferrybus.monitor.sources.evtx_spans._MOST_SPANS", 5)
    logs.write(range(1, 40, 2)).events()
    assert [len(spans) for spans in logs.memory["logs"].values()] == [5]
    assert logs.write([*range(1, 40, 2), 38, 41]).ids() == [38, 41]


def test_spare_room_and_a_log_without_checksums_are_no_damage(logs):
    content = bytearray(evtx_bytes([1, 2]) + b"left on the disk" * 4096)
    content[120] = 4
    content[4096 + 52 : 4096 + 56] = bytes(4)
    assert (logs.put(content).ids(), logs.notices) == ([1, 2], [])
