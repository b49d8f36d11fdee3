"""Pauses: how long to back off, and waiting that a stop cuts short."""

import asyncio
from contextlib import suppress
from typing import Any


def back_off(failures_before: int, first: float, longest: float) -> float:
    """Seconds that double with each failure."""
    return float(min(first * 2 ** min(failures_before, 10), longest))


async def wait_for_stop(stop: asyncio.Event, seconds: float | None) -> None:
    """Until `stop` is set, or for that long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await stop.wait()


async def wait_for_work(work: asyncio.Task[Any], stop: asyncio.Event) -> None:
    """Until `work` is done or `stop` is set. Ending the work is left to the caller, even if this is cancelled."""
    stopping = asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([work, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
