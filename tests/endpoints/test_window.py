"""The rule for how much a server is asked to do at once."""

import asyncio
import random
from types import SimpleNamespace

import pytest

from ferrybus.endpoints import window as module
from ferrybus.endpoints.window import Window

pytestmark = pytest.mark.anyio


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(module, "time", clock)
    return clock


def round_trip(window, clock, seconds=0.04, wanted=10**6):
    asked_at, under_way = clock.now, min(wanted, window.width)
    clock.now += seconds
    for _ in range(under_way):
        window.answered(asked_at, under_way)
    return window.width


def test_prompt_answers_double_it_up_to_the_most(clock):
    window = Window(4, 40)
    assert [round_trip(window, clock) for _ in range(5)] == [8, 16, 32, 40, 40]


def test_it_does_not_widen_far_beyond_what_is_used(clock):
    window = Window(4, 400)
    assert max(round_trip(window, clock, wanted=10) for _ in range(50)) == 21


def test_slow_answers_take_it_back_to_the_start_and_no_further(clock):
    window = Window(4, 40)
    assert [round_trip(window, clock, seconds) for seconds in (0.6, 0.6, 2, 2, 0.6)] == [8, 16, 4, 4, 8]


def test_a_users_limit_is_never_exceeded(clock):
    window = Window(32, 512, limit=3)
    assert {round_trip(window, clock) for _ in range(5)} == {3}


def test_refusals_that_come_together_halve_it_once_and_it_stays_so_for_a_while(clock):
    window = Window(16, 64)
    clock.now = 1
    for _ in range(10):
        window.overloaded(0.5)
    assert round_trip(window, clock) == 8
    clock.now += 31
    assert round_trip(window, clock) == 16


async def test_places_are_neither_lost_nor_exceeded_when_waiters_are_cancelled():
    window, dice, inside, peak = Window(2, 5), random.Random(1), set(), 0

    async def ask(number):
        nonlocal peak
        async with window.request():
            inside.add(number)
            peak = max(peak, len(inside))
            try:
                await asyncio.sleep(0)
            finally:
                inside.remove(number)

    tasks = [asyncio.create_task(ask(number)) for number in range(300)]
    while waiting := [task for task in tasks if not task.done()]:
        dice.choice(waiting[:8]).cancel()
        await asyncio.sleep(0)
    assert peak == 5
    peak = 0
    await asyncio.gather(*map(ask, range(20)))
    assert peak == 5
