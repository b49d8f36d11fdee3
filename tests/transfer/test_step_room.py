"""What the steps of one run share."""

import asyncio
import threading
from types import SimpleNamespace

import pytest

from ferrybus.processing_steps import File
from ferrybus.transfer.concurrency import SMALL_FILE
from ferrybus.transfer.step_room import StepRoom

pytestmark = pytest.mark.anyio
BRIEF, SMALL = SimpleNamespace(is_brief=True), File.of("a", b"a")


def new_room():
    return StepRoom(files_in_flight=2, small_files_in_flight=256)


async def test_files_that_hang_in_a_brief_step_hold_up_no_other():
    room, may_end = new_room(), threading.Event()
    hanging = [asyncio.create_task(room.run(BRIEF, SMALL, lambda: may_end.wait(30))) for _ in range(20)]
    last = asyncio.create_task(room.run(BRIEF, SMALL, lambda: "done"))
    try:
        assert await asyncio.wait_for(last, 20) == "done"
    finally:
        may_end.set()
    assert all(await asyncio.gather(*hanging))


@pytest.mark.parametrize(("size", "at_once"), [(SMALL_FILE, 10), (SMALL_FILE + 1, 2)])
async def test_small_files_that_have_grown_travel_as_large_ones_do(size, at_once):
    room, travelling, counts = new_room(), [], []

    async def send():
        async with room.for_outputs([File.of("a", bytes(size))]):
            travelling.append(1)
            await asyncio.sleep(0)
            counts.append(len(travelling))
            travelling.pop()

    await asyncio.gather(*(send() for _ in range(10)))
    assert max(counts) == at_once
