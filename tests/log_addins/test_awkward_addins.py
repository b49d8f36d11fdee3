"""Addins as people write them: slow, careless with their errors, or wrong about the contract."""

import asyncio
import sqlite3
from contextlib import suppress
from dataclasses import replace

import pytest

from ferrybus.bus import wire
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.tail import Tail
from ferrybus.foundation.settings import Settings
from ferrybus.log_addins import Addin, Unavailable, feeding, records, runner
from ferrybus.log_addins.settings import Subscription, SubscriptionSettings

pytestmark = pytest.mark.anyio


@pytest.fixture
async def log(tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "FIRST_PAUSE", 0.001)
    store = await SqliteStore.open(tmp_path)
    yield store
    await store.close()


async def send(log, *messages):
    await log.append([wire.client_event(str(message), source="app") for message in messages])


def opened(log, handle, settings=None, **members):
    kind = type("Mine", (Addin,), {"handle": lambda self, events: handle(events), **members})
    general = SubscriptionSettings.model_construct(**{"filter": 'Source = "app"'} | (settings or {}))
    return runner.open_runner(log, Subscription("a", general, lambda: kind(Settings.model_construct())))


async def catch_up(*arguments, **members):
    async with opened(*arguments, **members) as running:
        return await asyncio.wait_for(running.catch_up(), 20)


async def set_aside(log):
    return [each.data["event"]["message"] async for each in records.open_records(log, "a", "aside")]


def failing_with(error):
    def handle(events):
        raise error

    return handle


async def test_an_error_without_words_is_still_a_failure(log):
    await send(log, 1)
    assert await catch_up(log, failing_with(Unavailable())) == "Unavailable"
    assert (await records.standing(log, "a")).state == "failing"


async def test_an_addin_too_slow_for_a_whole_batch_gets_smaller_ones(log):
    await send(log, *range(8))
    seen, stop = [], asyncio.Event()

    async def handle(events):
        await asyncio.sleep(60 if len(events) > 4 else 0)
        seen.extend(int(event.message) for event in events)

    async with opened(log, handle, {"time_limit": 0.2}) as running, asyncio.timeout(5):
        following = asyncio.create_task(running.follow(Tail(log), stop))
        while len(seen) < 8:
            await asyncio.sleep(0.01)
        stop.set()
        await following
    assert seen == list(range(8))


async def test_a_catch_up_that_is_cut_short_keeps_most_of_its_work(log):
    await send(log, *range(100))
    seen, loop = [], asyncio.get_running_loop()

    async def handle(events):
        seen.extend(events)
        if len(seen) > 40:
            loop.call_soon_threadsafe(task.cancel)
            await asyncio.sleep(0.5)

    with suppress(asyncio.CancelledError):
        await (task := asyncio.create_task(catch_up(log, handle)))
    assert 20 <= (await records.standing(log, "a")).position <= 40


async def test_skip_hits_the_event_behind_an_os_error_and_ends_the_failure(log):
    await send(log, *range(6))
    seen = set()

    def handle(events):
        for event in events:
            if event.message == "5":
                raise FileNotFoundError
            seen.add(event.message)

    assert await catch_up(log, handle)
    await log.append([records.request("a", "skip", None, "tester")])
    assert await catch_up(log, handle) is None
    assert (await set_aside(log), seen) == (["5"], set("01234"))
    assert (await records.standing(log, "a")).error is None


async def test_an_outage_that_begins_while_later_events_are_tried_sets_nothing_aside(log):
    await send(log, 1, 2)
    seen = []

    def handle(events):
        if seen:
            raise Unavailable("down")
        if events[0].message == "1":
            raise RuntimeError
        seen.append(events[0].message)

    assert await catch_up(log, handle) == "down"
    assert await set_aside(log) == []


async def test_an_addin_that_fails_on_news_of_its_recovery_does_not_feed_itself(log):
    await send(log, 1)
    await catch_up(log, failing_with(Unavailable("down")))

    def handle(events):
        return [event.data["error"] for event in events if event.type.startswith("addin.")]

    await catch_up(log, handle, {"filter": ""})
    assert [event.type for event in await log.read()] == ["log.message", "addin.failing", "addin.recovered"]


async def test_an_addin_is_made_in_the_thread_that_calls_it(log):
    await send(log, 1)
    made = []

    def connect(self, settings):
        self.settings = settings
        made.append(sqlite3.connect(":memory:"))

    def handle(events):
        made[0].execute("SELECT 1")
        made[0].close()

    assert await catch_up(log, handle, __init__=connect) is None


@pytest.mark.parametrize(
    ("member", "value", "words"),
    [
        ("batch_size", 0, "batch_size"),
        ("batch_size", lambda self: 5, "batch_size"),
        ("batch_size", property(lambda self: {}["size"]), "KeyError"),
        ("gather_for", "5s", "gather_for"),
        ("resume_after", lambda self: "17", "resume_after"),
    ],
)
async def test_a_broken_contract_is_a_failure_of_that_addin_alone(log, member, value, words):
    with pytest.raises(Unavailable, match=words):
        await catch_up(log, print, **{member: value})
    assert words in (await records.standing(log, "a")).error


async def test_a_batch_of_large_forwarded_events_is_bounded_in_memory(log, monkeypatch):
    monkeypatch.setattr(runner, "_MOST_CHARACTERS", 10_000)
    events = [wire.client_event("", source="app") for _ in range(1000)]
    await log.append([replace(each, type="log.forwarded", data={"data": "x" * 1000}) for each in events])
    sizes = []
    await catch_up(log, lambda events: sizes.append(len(events)), batch_size=10_000, gather_for=1)
    assert (sum(sizes), max(sizes) < 200) == (1000, True)


async def test_a_position_that_is_not_set_aside_cannot_be_retried(log):
    await log.append([request := records.request("a", "retry", 7, "tester")])
    await catch_up(log, print)
    assert (await log.read(stream=request.stream))[-1].level == "error"
