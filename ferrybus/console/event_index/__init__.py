"""The console's index of the log, which names the events that a filter may take. The filter still tests each.

It is local to the node, and has no cursor in the log. Whatever it lacks or cannot vouch for is searched in the log.
"""

import asyncio
import fcntl
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.filters.terms import Term
from ferrybus.bus.search import Shortlist, Shortlister
from ferrybus.bus.sqlite.file import try_lock
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.console.event_index.columns import raw
from ferrybus.console.event_index.file import Reader, Writer
from ferrybus.console.event_index.sieves import Sieve, sieve_for
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.threads import in_thread
from ferrybus.service.housekeeping.backup import INDEX_FOLDER
from ferrybus.service.housekeeping.cleanings import Cleaning, last_cleaning

SEGMENT = 2048  # events. Up to as many wait to be indexed; half as many would double the reads of a search.
_SEGMENT_CHARACTERS = 2**20
_PAGE = 256  # events are decoded on the event loop
_STEP_SECONDS = 0.03
_IDLE_SECONDS = 2.0
_AFTER_TROUBLE = 60.0
_SHORTAGES = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL),
    *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_READONLY),
}


class _Trusted(NamedTuple):
    reader: Reader
    after: int  # up to here, the log has been cleaned since it was indexed
    last: int
    is_as_cleaned: bool


class EventIndex:
    def __init__(self, log: LogStore, state: Path, right_of_way: RightOfWay) -> None:
        self._log, self._path = log, state / INDEX_FOLDER / "events.sqlite"
        self._writer = Writer(self._path, log.log_id)
        self._right_of_way, self._is_damaged = right_of_way, False

    def shortlister(self, term: Term) -> Shortlister | None:
        sieve = sieve_for(term)
        return partial(self._shortlist, sieve) if sieve else None

    async def unindexed(self) -> int:
        """How many positions a search must look at in the log itself."""
        head = await last_position(self._log)
        try:
            async with self._trusted(await last_cleaning(self._log)) as index:
                return max(head - index.last, 0) + index.after if index else head
        except sqlite3.Error as error:
            self._note(error)
            return head

    async def keep_up(self) -> None:
        """Until it is cancelled."""
        trouble = ""
        while True:
            try:
                await self.catch_up()
                trouble = ""
            except (FerrybusError, OSError, sqlite3.Error) as error:  # searches are slower meanwhile
                if trouble != (trouble := describe(error)):
                    logging.getLogger(__name__).warning("cannot keep %s up to date: %s", self._path, trouble)
            await asyncio.sleep(_AFTER_TROUBLE if trouble else _IDLE_SECONDS)

    async def catch_up(self) -> None:
        if await last_position(self._log) < SEGMENT and not os.path.exists(self._path):
            return
        disk.make_folders(self._path.parent, mode=0o700)
        with self._path.with_name("writer").open("ab") as turn:
            if not try_lock(turn, fcntl.LOCK_EX):  # another console on this state folder is at it
                return
            try:
                await self._catch_up()
            except sqlite3.Error as error:
                self._note(error)
                if not self._is_damaged:
                    raise
                await self._catch_up()

    async def _catch_up(self) -> None:
        cleaning = await last_cleaning(self._log)
        async with self._trusted(cleaning) as index:
            done = index.last if index else 0
        if index is None:
            await in_thread(self._writer.discard)
            self._is_damaged = False
        elif not index.is_as_cleaned:
            await in_thread(partial(self._writer.clear_up_to, index.after))
            async for events in self._segments(0, index.after):
                await in_thread(partial(self._writer.add, events))
            await in_thread(partial(self._writer.have_followed, cleaning))
        if (head := await last_position(self._log)) - done < SEGMENT:
            return
        async for events in self._segments(done, head):
            if not done:
                await in_thread(partial(self._writer.create, cleaning))
            await in_thread(partial(self._writer.add, events))
            if head - (done := events[-1].position) < SEGMENT:
                return

    async def _segments(self, after: int, up_to: int) -> AsyncIterator[list[Event]]:
        events, names, size = list[Event](), set[str](), 0
        while page := await self._log.read(after=after, before=up_to + 1, limit=_PAGE):
            for event in page:
                events.append(event)
                names.update(event.headers)
                size += len(event.message) + sum(len(str(each)) for each in event.headers.values())
                if len(events) == SEGMENT or size + len(names) * len(events) > _SEGMENT_CHARACTERS:
                    yield events
                    events, names, size = [], set(), 0
            after = page[-1].position
            await self._right_of_way.give_way()
        if events:
            yield events

    @asynccontextmanager
    async def _trusted(self, cleaning: Cleaning) -> AsyncIterator[_Trusted | None]:
        """Asked anew each time, since an older log may have been put back, with other events at its positions."""
        if self._is_damaged or not os.path.exists(self._path):  # Path.exists raises if it may not look
            yield None
            return
        with closing(Reader(self._path, self._log.log_id)) as reader:
            standing = await in_thread(reader.standing)
            there = await self._log.read(after=standing.last - 1, limit=1) if standing else []
            if not standing or [(each.position, raw(each.id)) for each in there] != [standing[:2]]:
                yield None
            elif standing.cleaning == cleaning:
                yield _Trusted(reader, 0, standing.last, True)
            else:  # an older log may also have events that were cleaned since
                up_to = max(standing.cleaning.up_to, cleaning.up_to)
                after = await in_thread(partial(reader.end_of_segment, up_to))
                yield _Trusted(reader, after, standing.last, False)

    async def _shortlist(self, sieve: Sieve, low: int, high: int, backwards: bool, most: int) -> Shortlist:
        try:
            async with self._trusted(await last_cleaning(self._log)) as index:
                if index is None or high - 1 <= index.after or low >= index.last:
                    return Shortlist(low, high)
                if backwards and high - 1 > index.last:
                    return Shortlist(index.last, high)
                if not backwards and low < index.after:
                    return Shortlist(low, index.after + 1)
                within = max(low, index.after), min(high, index.last + 1)
                return await in_thread(partial(_sift, index.reader, sieve, *within, backwards, most))
        except sqlite3.Error as error:
            self._note(error)
            return Shortlist(low, high)

    def _note(self, error: sqlite3.Error) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _SHORTAGES and not self._is_damaged:
            logging.getLogger(__name__).warning("%s is damaged (%s), and is built anew", self._path, error)
            self._is_damaged = True


def _sift(reader: Reader, sieve: Sieve, low: int, high: int, backwards: bool, most: int) -> Shortlist:
    found, deadline, previous = list[int](), time.monotonic() + _STEP_SECONDS, 0
    for segment in reader.segments(low, high, backwards=backwards):
        if previous and (len(found) >= most or time.monotonic() > deadline):
            low, high = (segment.last, high) if backwards else (low, previous + 1)
            break
        mask = sieve.passing(segment, segment.everything)
        passing = [each for each in segment.positions(mask) if low < each < high]
        found += reversed(passing) if backwards else passing
        previous = segment.last
    if len(found) > most:
        low, high = (found[most], high) if backwards else (low, found[most])
    return Shortlist(low, high, tuple(found[:most]))
