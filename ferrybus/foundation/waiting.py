"""Pauses: how long to back off, and waiting that a stop cuts short."""

import asyncio
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def back_off(failures_before: int, first: float, longest: float) -> float:
    """Seconds that double with each failure."""
    return float(min(first * 2 ** min(failures_before, 10), longest))


async def shielded(future: asyncio.Future[T]) -> T:
    """As `asyncio.shield`, which since Python 3.14 logs a traceback if the future fails after we were cancelled."""
    if not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            future.add_done_callback(lambda _: future.cancelled() or future.exception())
            raise
    return future.result()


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
