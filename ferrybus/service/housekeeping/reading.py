"""Following the log for a chore. Its place is a mark: the log cleaner brings each up to date before it prunes."""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogStore
from ferrybus.bus.tail import last_position
from ferrybus.bus.wire import ENGINE_SOURCE
from ferrybus.monitor.outbox import turn

_SPAN = 2000  # positions in one query, and so in one commit


def own_turn(log: LogStore, name: str) -> AbstractAsyncContextManager[Lease]:
    """For marks that several routines change."""
    return turn(log, name, patience=math.inf)


async def pages(log: LogStore, after: int, types: Sequence[str]) -> AsyncIterator[tuple[list[Event], int]]:
    """The transfers' events of those types up to the present end, each page with the position that it reaches."""
    head = await last_position(log)
    while after < head:
        (following,) = await log.read(after=after, limit=1)  # passes a gap in one step
        last = min(following.position + _SPAN - 1, head)
        events = await log.read(after=after, before=last + 1, types=types, limit=_SPAN)
        yield [each for each in events if each.source == ENGINE_SOURCE and "transfer" in each.headers], last
        after = last


async def place(log: LogStore, mark: str) -> int:
    return int((await log.mark(mark) or {}).get("position", 0))
