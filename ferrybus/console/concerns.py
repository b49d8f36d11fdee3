"""The transfers' concerns, for pages that refresh themselves.

There may be very many open streams, one for each kept file. They are all read once, and after that only those that
have had an event.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.transfer.actions.status import Concern, concerns_in, reply_concern
from ferrybus.transfer.record.ledger import STREAMS, Ledger
from ferrybus.transfer.replies import standing

_PREFIXES = (STREAMS, standing.STREAMS)
_PATIENCE = 0.1  # seconds
_PAGE = 100  # each is decoded on the event loop


class Concerns(NamedTuple):
    found: Sequence[Concern]
    complete: bool  # otherwise the search goes on, and a later call has more


class ConcernSource(Protocol):
    async def recent(self, *, wait: bool = False) -> Concerns: ...


class KnownConcerns:
    def __init__(self, log: LogStore, right_of_way: RightOfWay) -> None:
        self._log, self._right_of_way = log, right_of_way
        self._by_stream: dict[str, list[Concern]] = {}
        self._position: int | None = None
        self._looking: asyncio.Task[None] | None = None
        self._began = 0.0

    async def recent(self, *, wait: bool = False) -> Concerns:
        """Faults first. Without `wait`, it gives what is known once a search has taken a moment."""
        if self._looking is None or self._looking.done():
            self._looking, self._began = asyncio.create_task(self._look()), time.monotonic()
        looking = self._looking
        await asyncio.wait([looking], timeout=None if wait else self._began + _PATIENCE - time.monotonic())
        if looking.done():
            looking.result()
        found = (each for concerns in self._by_stream.values() for each in concerns)
        return Concerns(sorted(found, key=lambda each: not each.is_fault), looking.done())

    async def stop_looking(self) -> None:
        """Before the log is closed."""
        if self._looking:
            self._looking.cancel()
            await asyncio.gather(self._looking, return_exceptions=True)

    async def _look(self) -> None:
        log = self._log
        if self._position is None:
            head = await last_position(log)
            self._by_stream.clear()
            for prefix in _PREFIXES:
                stream = ""
                while page := await log.open_streams(prefix, after=stream, limit=_PAGE):
                    for stream, events in page.items():
                        self._take_in(stream, events)
                    if len(page) == _PAGE:
                        await self._right_of_way.give_way()
            self._position = head
        may_be_pruned = False
        while events := await log.read(after=self._position, limit=_PAGE):
            streams = {each.stream for each in events if each.stream and each.stream.startswith(_PREFIXES)}
            if not may_be_pruned and events[-1].position - self._position > len(events):
                may_be_pruned, streams = (
                    True,
                    streams | set(self._by_stream),
                )  # with the event that closed one
            for stream in sorted(streams):
                self._take_in(stream, (await log.open_streams(stream, limit=1)).get(stream, []))
            self._position = events[-1].position
            if len(events) < _PAGE:
                return

    def _take_in(self, stream: str, events: list[Event]) -> None:
        if stream.startswith(standing.STREAMS):
            found = [reply_concern(each) for each in events]
        else:
            found = (
                list(concerns_in(stream.split("/")[1], Ledger.of_stream(stream, events))) if events else []
            )
        if found:
            self._by_stream[stream] = found
        else:
            self._by_stream.pop(stream, None)
