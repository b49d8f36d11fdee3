import asyncio
import os
import threading
from functools import partial

import pytest

from ferrybus.foundation.errands import Errands
from ferrybus.foundation.randomness import random_hex

pytestmark = pytest.mark.anyio


async def test_calls_that_share_a_trip_each_get_their_own_outcome():
    errands = Errands()
    outcomes = await asyncio.gather(
        *(errands.run(partial(divmod, 6, number)) for number in (4, 0, 3)), return_exceptions=True
    )
    assert outcomes[::2] == [(1, 2), (2, 0)]
    assert isinstance(outcomes[1], ZeroDivisionError)


async def test_a_call_that_hangs_holds_up_neither_those_before_it_nor_those_after():
    errands, release = Errands(), threading.Event()
    before, hanging, after = (
        asyncio.create_task(errands.run(work)) for work in (int, partial(release.wait, 30), str)
    )
    assert (await before, await after, hanging.done()) == (0, "", False)
    release.set()
    assert await hanging


async def test_a_cancelled_call_ends_before_its_caller_goes_on():
    errands, release, order = Errands(), threading.Event(), []
    caller = asyncio.create_task(errands.run(lambda: release.wait(30) and order.append("call")))
    caller.add_done_callback(lambda _: order.append("caller"))
    await asyncio.sleep(0)
    caller.cancel()
    await errands.run(int)
    release.set()
    await asyncio.wait([caller])
    assert (order, caller.cancelled()) == (["call", "caller"], True)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_repeat_its_parents_ids():
    random_hex()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, random_hex().encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writing)
    with open(reading) as pipe:
        assert len({pipe.read(), *(random_hex() for _ in range(600))}) == 601
