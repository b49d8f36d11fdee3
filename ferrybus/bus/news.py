"""Waiting for new events in a part that can be stopped."""

import asyncio

from ferrybus.bus.tail import Tail


async def until_news(tail: Tail, position: int, stop: asyncio.Event, seconds: float) -> None:
    """Until the log has an event after `position`, `stop` is set, or for that long."""
    waits = [asyncio.create_task(tail.wait_past(position, seconds)), asyncio.create_task(stop.wait())]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in waits:
            each.cancel()
