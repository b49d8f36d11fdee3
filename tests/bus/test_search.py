from datetime import timedelta
from itertools import product
from random import Random

import pytest

from ferrybus.bus import search
from ferrybus.bus.events import Event
from ferrybus.bus.filters import compile_filter
from ferrybus.bus.filters.narrowing import narrow
from ferrybus.bus.filters.parser import parse
from ferrybus.bus.search import Search
from ferrybus.bus.sqlite.snapshot import prepare_restored_log
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import EVERYTHING
from ferrybus.foundation import clock

pytestmark = pytest.mark.anyio

FOR_THE_STORE = [
    'EntryType = "error"',
    "Not (ErrorLevel = 0)",
    'Type In ("run.finished", "log.message")',
    'Type = "run.finished"',
    'Type.StartsWith("file.")',
    "EventID = 2300",
    "TimeGenerated > DateTime.Now.AddHours(-30)",
    "DateTime.Now.AddHours(-30) >= TimeGenerated",
    '"billing" = Source',
    'Transfer = "t"',
    'FileName.EndsWith("ä""x")',
    'Headers["file"] = "a"',
    'Message.Contains("%")',
]
FOR_THE_FILTER_ALONE = [
    'Transfer = ""',
    'Transfer != "t"',
    'Type != "file.failed"',
    '"a or b".Contains(Message)',
    'Message.ToLower() = "a"',
    'Not Message.Contains("%")',
    'Headers[Message] = "a"',
    '(Source = "billing" Or ErrorLevel = 2)',
    'iif(Source = "billing", Message, "a") = "a"',
]


@pytest.fixture
async def log(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_SPAN", 40)
    monkeypatch.setattr(search, "_AT_ONCE", 16)
    store, pick = await SqliteStore.open(tmp_path), Random(1).choice
    await store.append(
        [
            Event(
                type=pick(["file.failed", "run.finished", "log.message", "not.known"]),
                message=pick(["a", "A", "9%", "file"]),
                level=pick(["info", "warning", "error"]),
                source=pick(["ferrybus", "billing"]),
                headers=pick([{}, {"transfer": "t", "file": 'ä"x'}, {"file": "a", "transfer": "tt"}]),
                data={"event_id": pick([0, 2300])},
                time=clock.now() - timedelta(days=pick(range(4))),
            )
            for _ in range(90)
        ]
    )
    yield store
    await store.close()


@pytest.mark.parametrize("text", FOR_THE_STORE)
async def test_the_store_is_given_what_it_can_test(text):
    assert narrow(parse(text)) != ((), EVERYTHING)


async def test_a_search_finds_exactly_what_the_filter_takes(log):
    everything, conditions = await log.read(), FOR_THE_STORE + FOR_THE_FILTER_ALONE
    pairs = Random(2).sample([" And ".join(pair) for pair in product(conditions, repeat=2)], 120)
    for text in conditions + pairs:
        found = await Search(log, text).some(1000)
        assert (found.events, found.is_last) == (list(filter(compile_filter(text), everything)), True), text


@pytest.mark.parametrize(("limit", "seconds"), [(1, 9), (7, 9), (1000, 0)])
@pytest.mark.parametrize("backwards", [False, True])
async def test_going_on_from_where_it_stopped_misses_and_repeats_nothing(log, limit, seconds, backwards):
    found, bound = [], {}
    while True:
        step = await Search(log, "ErrorLevel > 0").some(limit, backwards=backwards, seconds=seconds, **bound)
        found += step.events
        if step.is_last:
            break
        bound = {"before" if backwards else "after": step.reached}
    expected = [each for each in await log.read() if each.level != "info"]
    assert bound
    assert found == (expected[::-1] if backwards else expected)


@pytest.mark.parametrize("backwards", [False, True])
async def test_the_positions_that_a_restore_skips_cost_no_steps(log, tmp_path, backwards):
    prepare_restored_log(tmp_path, 100 * search._SPAN)
    await log.append([Event(type="log.message", message="after the restore")])
    steps = [step async for step in Search(log, "").steps(backwards=backwards)]
    assert [event for step in steps for event in step.events][:: -1 if backwards else 1] == await log.read()
    assert len(steps) < 10
