"""The contract of a log store. A store joins by subclassing LogStoreSuite and giving the fixture `connect`."""

import asyncio
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.bus.events import Event
from ferrybus.bus.store import PAGE, PINS, Cursor, LeaseHeld, Selection, Superseded

LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)
CUTOFF = dict.fromkeys(("info", "warning", "error"), LONG_AGO + timedelta(days=1))


def event(message="", **fields):
    return Event(**{"type": "thing.happened", "message": message} | fields)


def old(message, **fields):
    return event(message, time=LONG_AGO, **fields)


def messages(events):
    return [each.message for each in events]


async def open_messages(store, prefix=""):
    return {name: messages(events) async for name, events in store.all_open_streams(prefix)}


@pytest.mark.anyio
class LogStoreSuite(ABC):
    @abstractmethod
    def connect(self):
        """A fixture: an async function that opens one more client of a log that is new for each test."""

    @pytest.fixture
    async def store(self, connect):
        opened = await connect()
        yield opened
        await opened.close()

    @pytest.fixture
    async def rival(self, connect):
        opened = await connect()
        yield opened
        await opened.close()

    async def test_a_new_log_is_empty_and_all_clients_see_one_id(self, store, rival):
        assert await store.read() == []
        assert await store.open_streams("") == {}
        assert await store.find_damage() == []
        assert re.fullmatch("[0-9a-f]{8}", store.log_id)
        assert rival.log_id == store.log_id

    @pytest.mark.parametrize(
        ("asked", "expected"),
        [
            ({"levels": ("error",)}, ["b"]),
            ({"levels": ("info", "warning")}, ["a 100%", "c"]),
            ({"since": LONG_AGO + timedelta(microseconds=1)}, ["b", "c"]),
            ({"since": LONG_AGO, "until": LONG_AGO}, ["a 100%"]),
            ({"source": "billing"}, ["c"]),
            ({"headers": (("transfer", "t"),)}, ["a 100%"]),
            ({"headers": (("transfer", "t2"), ("file", 'ä"\udce4'))}, ["b"]),
            ({"in_message": ("%",)}, ["a 100%"]),
            ({"in_message": ("A",)}, []),
            ({"in_headers": ('ä"',), "levels": ("error",)}, ["b"]),
        ],
    )
    @pytest.mark.parametrize("types", [(), ("run.finished",)])
    async def test_a_selection_gives_the_events_that_meet_all_of_it(self, store, asked, expected, types):
        events = [
            old("a 100%", headers={"transfer": "t"}),
            event("b", level="error", headers={"file": 'ä"\udce4', "transfer": "t2"}),
            event("c", level="warning", source="billing", headers={'x,"transfer': "t"}),
        ]
        await store.append([replace(each, type="run.finished") for each in events])
        assert messages(await store.read(types=types, where=Selection(**asked))) == expected

    async def test_a_selection_of_positions_gives_those_that_there_are(self, store):
        await store.append([event(each) for each in "abc"])
        a, _, c = (each.position for each in await store.read())
        assert messages(await store.read(where=Selection(positions=(c, 2**40, a)))) == ["a", "c"]

    async def test_an_event_comes_back_as_it_was_written(self, store, rival):
        written = event(
            "Åland 😀 '; DROP TABLE events; --",
            level="warning",
            source="billing",
            headers={"file": "latin\udce4\0"},
            data={"big": 2**63 + 1, "nested": [1.5, None, {"a": True}]},
            stream="s/ä",
            effect="snapshot",
            time=datetime(2027, 1, 2, 3, 4, 5, 678901, tzinfo=UTC),
        )
        await store.append([written])
        (read,) = await rival.read()
        assert read.position > 0
        assert replace(read, position=0) == written

    async def test_a_repeated_append_adds_nothing_and_reopens_no_stream(self, store):
        opening, closing = event("a", stream="s"), event("b", stream="s", effect="close")
        await store.append([opening, opening, closing])
        before = await store.read()
        await store.append([replace(opening, message="changed"), event("c")])
        assert messages(before) == ["a", "b"]
        assert (await store.read())[:-1] == before
        assert await store.open_streams("") == {}

    async def test_a_reader_that_follows_rival_writers_misses_nothing(self, store, rival):
        async def write(client, name):
            for number in range(30):
                await client.append([event(f"{name}{number:02}")])

        writing, seen = asyncio.gather(write(store, "a"), write(rival, "b")), []
        while not writing.done():
            seen += await store.read(after=seen[-1].position if seen else 0)
        await writing
        seen += await store.read(after=seen[-1].position if seen else 0)
        assert seen == await store.read()
        for name in "ab":
            assert [m for m in messages(seen) if m[0] == name] == [f"{name}{n:02}" for n in range(30)]

    async def test_reading_can_be_narrowed(self, store):
        await store.append([event(str(n), type=f"t.{n % 3}", stream=f"s{n % 2}") for n in range(8)])
        third = (await store.read())[2].position
        assert messages(await store.read(after=third, limit=2)) == ["3", "4"]
        assert messages(await store.read(limit=2, from_end=True)) == ["6", "7"]
        assert messages(await store.read(before=third)) == ["0", "1"]
        assert messages(await store.read(before=third, limit=1, from_end=True)) == ["1"]
        assert await store.read(after=third, before=third + 1) == []
        assert messages(await store.read(stream="s1")) == ["1", "3", "5", "7"]
        assert messages(await store.read(stream="s0", types=["t.0", "t.1"])) == ["0", "4", "6"]

    @pytest.mark.parametrize("total", [PAGE, PAGE + 1])
    async def test_paging_gives_each_event_and_stream_once(self, store, total):
        names = [f"s/{number:05}" for number in range(total)]
        await store.append([event(name, stream=name) for name in names])
        assert len(await store.read()) == PAGE
        assert [each.message async for each in store.read_all()] == names
        assert [name async for name, _ in store.all_open_streams("s/")] == names

    async def test_an_open_stream_is_read_from_its_last_snapshot(self, store):
        await store.append([event("a", stream="s"), event("b", stream="s")])
        assert await open_messages(store) == {"s": ["a", "b"]}
        await store.append([event("c", stream="s", effect="snapshot"), event("d", stream="s"), event("e")])
        assert await open_messages(store) == {"s": ["c", "d"]}
        assert messages(await store.read(stream="s")) == ["a", "b", "c", "d"]

    async def test_a_closed_stream_opens_afresh(self, store):
        await store.append([event("a", stream="s"), event("b", stream="s", effect="close")])
        assert await open_messages(store) == {}
        await store.append([event("c", stream="s")])
        assert await open_messages(store) == {"s": ["c"]}
        assert await store.find_damage() == []

    async def test_a_prefix_is_plain_text_and_a_page_holds_whole_streams(self, store):
        names = ["a%/1", "a%/2", "a%/😀", "A%/1", "ab/1", "a%"]
        await store.append([event(stream=name) for name in names * 2])
        assert list(await store.open_streams("a%/")) == ["a%/1", "a%/2", "a%/😀"]
        page = await store.open_streams("a%/", after="a%/1", limit=1)
        assert {name: len(events) for name, events in page.items()} == {"a%/2": 2}

    async def test_a_lease_has_one_holder_until_it_is_released(self, store, rival):
        first = await store.acquire("job", "first", 60)
        for client in (store, rival):
            with pytest.raises(LeaseHeld) as refusal:
                await client.acquire("job", "second", 60)
            assert refusal.value.holder == "first"
        assert (await rival.acquire("other job", "second", 60)).name == "other job"
        await store.release(first)
        with pytest.raises(Superseded):
            await store.append([event()], lease=first)
        assert (await rival.acquire("job", "second", 60)).epoch > first.epoch

    async def test_only_one_of_two_racers_gets_a_lease(self, store, rival):
        tries = (client.acquire("job", "racer", 60) for client in (store, rival))
        outcomes = await asyncio.gather(*tries, return_exceptions=True)
        assert sorted(type(each).__name__ for each in outcomes) == ["Lease", "LeaseHeld"]

    async def test_a_lease_that_ran_out_is_good_until_it_is_taken(self, store, rival):
        lease = await store.acquire("job", "slow", 0)
        await store.append([event("late")], lease=lease)
        await store.renew(lease, 60)
        with pytest.raises(LeaseHeld):
            await rival.acquire("job", "second", 60)
        assert messages(await store.read()) == ["late"]

    async def test_a_superseded_holder_can_change_nothing(self, store, rival):
        stale = await store.acquire("job", "frozen", 0)
        fresh = await rival.acquire("job", "second", 60)
        with pytest.raises(Superseded):
            await store.append([event("stale", stream="s")], lease=stale, cursor=Cursor("c", 1))
        with pytest.raises(Superseded):
            await store.renew(stale, 60)
        await store.release(stale)
        await rival.append([event("fresh")], lease=fresh)
        assert messages(await store.read()) == ["fresh"]
        assert (await store.cursors(), await store.open_streams("")) == ({}, {})

    async def test_a_cursor_commits_with_or_without_events(self, store, rival):
        await store.append([event("result")], cursor=Cursor("mail", 3))
        await store.append([], cursor=Cursor("audit", 1))
        await store.append([], cursor=Cursor("mail", 7))
        assert await rival.cursors() == {"mail": 7, "audit": 1}
        await store.drop_cursor("mail")
        await store.drop_cursor("unknown")
        assert await rival.cursors() == {"audit": 1}

    async def test_pruning_keeps_all_that_still_counts(self, store):
        await store.append(
            [
                old("loose"),
                old("closed 1", stream="closed"),
                old("closed 2", stream="closed", effect="close"),
                old("open", stream="open"),
                old("before", stream="kept"),
                old("snapshot", stream="kept", effect="snapshot"),
                old("lately 1", stream="lately"),
                event("lately 2", stream="lately", effect="close"),
                event("new"),
            ]
        )
        before = await open_messages(store)
        assert await store.prune(CUTOFF) == 4
        assert messages(await store.read()) == ["open", "snapshot", "lately 1", "lately 2", "new"]
        assert await open_messages(store) == before
        assert await store.find_damage() == []

    async def test_a_stream_stays_as_long_as_its_gravest_event(self, store):
        await store.append(
            [old("a"), old("b", stream="s", level="error"), old("c", stream="s", effect="close")]
        )
        assert await store.prune({"info": CUTOFF["info"]}) == 1
        assert messages(await store.read()) == ["b", "c"]

    async def test_pruning_waits_for_the_slowest_cursor(self, store):
        await store.append([old("a"), old("b", stream="s"), old("c", stream="s", effect="close")])
        _, middle, last = await store.read()
        await store.append([], cursor=Cursor("slow", middle.position))
        await store.append([], cursor=Cursor("fast", last.position))
        assert await store.prune(CUTOFF) == 1
        await store.drop_cursor("slow")
        assert await store.prune(CUTOFF) == 2

    async def test_pruning_spares_pinned_streams_and_what_follows_a_position(self, store):
        await store.append([old("a", stream="a", effect="close"), old("b"), old("c")], marks={PINS + "a": {}})
        assert await store.prune(CUTOFF, up_to=(await store.read())[1].position) == 1
        assert messages(await store.read()) == ["a", "c"]
        await store.append([], marks={PINS + "a": None})
        assert await store.prune(CUTOFF) == 2

    async def test_a_stream_that_never_rests_loses_its_old_snapshots(self, store):
        await store.append([old(str(number), stream="s", effect="snapshot") for number in range(2 * PAGE)])
        await store.append([old("begun", stream="s"), event("goes on", stream="s")])
        await store.append([event("new", stream="s", effect="snapshot")])
        assert await store.prune(CUTOFF) == 2 * PAGE - 1
        assert messages(await store.read()) == [str(2 * PAGE - 1), "begun", "goes on", "new"]
        assert await store.find_damage() == []

    async def test_marks_are_replaced_removed_and_listed_in_order(self, store, rival):
        await store.append([], marks={"a/2": {"n": 2}, "a/1": {"n": 1}, "a/10": {}, "b/1": {"ä": [None]}})
        await store.append([], marks={"a/2": {"m": 3}, "a/10": None, "never": None})
        assert list((await rival.marks("a/")).items()) == [("a/1", {"n": 1}), ("a/2", {"m": 3})]
        assert list(await rival.marks("", after="a/1", limit=1)) == ["a/2"]
        assert [await rival.mark("b/1"), await rival.mark("b/")] == [{"ä": [None]}, None]
        assert await rival.read() == []

    async def test_all_marks_come_page_by_page(self, store):
        marks = {f"m/{number:05}": {"n": number} for number in range(PAGE + 1)}
        await store.append([], marks=marks)
        assert [each async for each in store.all_marks("m/")] == list(marks.items())

    async def test_a_refused_commit_changes_no_mark(self, store):
        lease = await store.acquire("job", "me", 60)
        await store.release(lease)
        with pytest.raises(Superseded):
            await store.append([], lease=lease, marks={"m": {}})
        assert await store.marks("") == {}

    async def test_holders_are_those_whose_leases_could_not_be_taken(self, store, rival):
        await store.acquire("job/held", "me", 60)
        await store.acquire("job/run out", "me", -1)
        await store.acquire("other/held", "me", 60)
        await store.release(await store.acquire("job/released", "me", 60))
        assert await rival.holders("job/") == {"job/held": "me"}

    async def test_a_position_is_never_used_again(self, store):
        await store.append([old("a")])
        (first,) = await store.read()
        await store.prune(CUTOFF)
        await store.append([event("b")])
        assert messages(await store.read(after=first.position)) == ["b"]
