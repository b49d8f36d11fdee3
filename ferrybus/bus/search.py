"""Searching the log with a filter, in steps so short that a caller can stop after any, and go on later."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol, Self

from ferrybus.bus.events import Event
from ferrybus.bus.filters.narrowing import narrow
from ferrybus.bus.filters.parser import parse
from ferrybus.bus.filters.terms import Term
from ferrybus.bus.filters.tokens import MAX_LENGTH
from ferrybus.bus.store import LogStore, Selection
from ferrybus.bus.tail import last_position
from ferrybus.foundation.threads import in_thread

_SPAN = 20_000  # positions that the store may have to look at in one read
_AT_ONCE = 250
_STEP_SECONDS = 0.02  # a filter can be slow


@dataclass(frozen=True)
class Step:
    events: list[Event]  # in the order of the search
    reached: int  # the last position that was looked at
    is_last: bool


class Shortlist(NamedTuple):
    """Between these two positions, the filter takes no other events. With None, it may take any."""

    after: int
    before: int
    positions: tuple[int, ...] | None = None


Shortlister = Callable[[int, int, bool, int], Awaitable[Shortlist]]
"""Of what lies between two positions, it lists the start, or the end if backwards, and at most so many."""


class Index(Protocol):
    def shortlister(self, term: Term) -> Shortlister | None:
        """None if it cannot help with this filter."""


class Within(NamedTuple):
    """A part of the log, to which a search is confined whatever its filter says."""

    has: Callable[[Event], bool]
    hint: Term | None  # for the index; it takes at least those events

    @classmethod
    def of(cls, has: Callable[[Event], bool], hint: str) -> Self:
        return cls(has, parse(hint) if len(hint) <= MAX_LENGTH else None)


class Search:
    def __init__(
        self, log: LogStore, filter: str, index: Index | None = None, within: Within | None = None
    ) -> None:
        """Raises FilterError."""
        self._log, self._index = log, index
        self._term = self._indexed = term = parse(filter)
        self._takes = term.evaluate
        if within:
            self._takes = lambda event: within.has(event) and term.evaluate(event)
        if within and (hint := within.hint):
            self._indexed = Term(
                term.kind, self._takes, key="and", parts=(term, hint), fields=term.fields | hint.fields
            )

    async def steps(
        self, *, after: int = 0, before: int | None = None, backwards: bool = False
    ) -> AsyncIterator[Step]:
        """At least one. Events that are committed meanwhile are left to the next search."""
        types, where = await in_thread(partial(narrow, self._term))
        shortlister = (
            await in_thread(partial(self._index.shortlister, self._indexed)) if self._index else None
        )
        end = await last_position(self._log) + 1
        low, high = after, end if before is None else min(end, before)
        if low + 1 >= high:
            yield Step([], after, True)
        while low + 1 < high:
            start, stop, listed = (
                await shortlister(low, high, backwards, _AT_ONCE) if shortlister else Shortlist(low, high)
            )
            if listed is None:
                start, stop = (
                    (max(start, stop - _SPAN), stop) if backwards else (start, min(stop, start + _SPAN))
                )
                page = await self._log.read(
                    after=start, before=stop, limit=_AT_ONCE, types=types, where=where, from_end=backwards
                )
            else:
                page = await self._log.read(where=Selection(positions=listed)) if listed else []
            page = page[::-1] if backwards else page
            found, tested = await in_thread(partial(self._test, page)) if page else ([], 0)
            if tested < len(page) or tested == _AT_ONCE:
                reached = page[tested - 1].position
            elif backwards:
                reached = await self._past_gap(low, start + 1, backwards)
            else:
                reached = await self._past_gap(stop - 1, high, backwards)
            low, high = (low, reached) if backwards else (reached, high)
            yield Step(found, reached, low + 1 >= high)

    async def some(
        self,
        limit: int,
        *,
        after: int = 0,
        before: int | None = None,
        backwards: bool = False,
        seconds: float = math.inf,
    ) -> Step:
        """Until it has `limit` events, has reached the end, or has used up its time."""
        events: list[Event] = []
        deadline = time.monotonic() + seconds
        async for step in self.steps(after=after, before=before, backwards=backwards):
            events += step.events
            if len(events) > limit:
                return Step(events[:limit], events[limit - 1].position, False)
            if len(events) == limit or time.monotonic() > deadline:
                break
        return Step(events, step.reached, step.is_last)

    async def _past_gap(self, low: int, high: int, backwards: bool) -> int:
        """The position just short of the next event between these two. A restore skips billions."""
        nearest = []
        if low + 1 < high:
            nearest = await self._log.read(after=low, before=high, limit=1, from_end=backwards)
        if backwards:
            return (nearest[0].position if nearest else low) + 1
        return (nearest[0].position if nearest else high) - 1

    def _test(self, events: Sequence[Event]) -> tuple[list[Event], int]:
        """The matches, and how many were tested."""
        found, deadline = [], time.monotonic() + _STEP_SECONDS
        for tested, event in enumerate(events, 1):
            if self._takes(event):
                found.append(event)
            if time.monotonic() > deadline:
                return found, tested
        return found, len(events)
