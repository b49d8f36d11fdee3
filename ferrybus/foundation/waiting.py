"""Pauses: how long to back off, and waiting that a stop cuts short."""

import asyncio
from contextlib import suppress


def back_off(failures_before: int, first: float, longest: float) -> float:
    """Seconds that double with each failure."""
    return float(min(first * 2 ** min(failures_before, 10), longest))


async def wait_for_stop(stop: asyncio.Event, seconds: float | None) -> None:
    """Until `stop` is set, or for that long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await stop.wait()
