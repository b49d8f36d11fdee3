"""The transfers' concerns, for pages that refresh themselves. Finding them reads every open stream."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.transfer.attention import Concern, find_concerns

_PATIENCE = 0.1
_OLDEST = 30.0  # seconds: rather than give an older answer, it waits


@dataclass
class _Known:
    concerns: Sequence[Concern] = ()
    position: int = -1
    true_at: float = float("-inf")
    looking: asyncio.Task[None] | None = None


_known: WeakKeyDictionary[LogStore, _Known] = WeakKeyDictionary()


async def recent_concerns(log: LogStore) -> Sequence[Concern]:
    known, head = _known.setdefault(log, _Known()), await last_position(log)

    async def look() -> None:
        concerns = await find_concerns(log)
        known.concerns, known.position, known.true_at = concerns, head, time.monotonic()

    if known.position == head:
        known.true_at = time.monotonic()
        return known.concerns
    if known.looking is None or known.looking.done():
        known.looking = asyncio.create_task(look())
    looking, is_usable = known.looking, time.monotonic() - known.true_at < _OLDEST
    await asyncio.wait([looking], timeout=_PATIENCE if is_usable else None)
    if looking.done():
        looking.result()
    return known.concerns
