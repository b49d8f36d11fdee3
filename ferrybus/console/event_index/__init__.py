"""The console's index of the log, which names the events that a filter may take. The filter still tests each.

It is local to the node, and has no cursor in the log. Whatever it lacks or cannot vouch for is searched in the log.
"""

import asyncio
import fcntl
import logging
import os
import sqlite3
from functools import partial
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.bus.filters.terms import Term
from ferrybus.bus.search import Shortlist, Shortlister
from ferrybus.bus.sqlite.file import try_lock
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.console.event_index.file import IndexFile, Part, Vocabulary
from ferrybus.console.event_index.queries import query_for
from ferrybus.console.event_index.trigrams import raw
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.threads import in_thread
from ferrybus.log_addins.own_database import is_damage
from ferrybus.service.housekeeping.backup import INDEX_FOLDER
from ferrybus.service.housekeeping.cleanings import Cleaning, last_cleaning

BATCH = 2048  # events. Up to as many wait to be indexed.
_BATCH_CHARACTERS = 2**20
_PAGE = 256  # events are decoded on the event loop
_IDLE_SECONDS = 2.0
_AFTER_TROUBLE = 60.0
_SHORTAGES = {
    *(sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL),
    *(sqlite3.SQLITE_IOERR, sqlite3.SQLITE_PROTOCOL, sqlite3.SQLITE_READONLY),
}


class EventIndex:
    def __init__(self, log: LogStore, state: Path, right_of_way: RightOfWay) -> None:
        self._log, self._right_of_way = log, right_of_way
        self._path = state / INDEX_FOLDER / "events.sqlite"
        self._file, self._is_damaged = IndexFile(self._path, log.log_id), False

    def shortlister(self, term: Term) -> Shortlister | None:
        return partial(self._shortlist, term) if query_for(term, Vocabulary()) else None

    async def unindexed(self) -> int:
        """How many positions a search must look at in the log itself."""
        head, (parts, _) = await last_position(self._log), await self._parts(await last_cleaning(self._log))
        return max(head - sum(each.last - each.after for each in parts), 0)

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
        if await last_position(self._log) < BATCH and not os.path.exists(self._path):
            return
        disk.make_folders(self._path.parent, mode=0o700)
        with self._path.with_name("writer").open("ab") as turn:
            if not try_lock(turn, fcntl.LOCK_EX):  # another console on this state folder is at it
                return
            try:
                await self._catch_up()
            except sqlite3.Error as error:
                if is_damage(error):  # and not, say, a SQLite without FTS5
                    self._note(error)
                raise

    async def _catch_up(self) -> None:
        cleaning = await last_cleaning(self._log)
        parts, outdated = await self._parts(cleaning)
        if not parts:
            await in_thread(self._file.discard)
            self._is_damaged, outdated = False, []
        for part in outdated:
            await in_thread(partial(self._file.drop, part))
        done = 0
        for part in parts:
            await self._add(done, part.after, cleaning)
            done = part.last
        if (head := await last_position(self._log)) - done >= BATCH:
            await self._add(done, head, cleaning)

    async def _add(self, after: int, last: int, cleaning: Cleaning) -> None:
        events, size, reached = list[Event](), 0, after
        while after < last:
            page = await self._log.read(after=reached, before=last + 1, limit=_PAGE)
            events, reached = events + page, page[-1].position if page else last
            size += sum(len(each.message) + len(str(each.headers)) for each in page)
            if reached == last or len(events) >= BATCH or size > _BATCH_CHARACTERS:
                await in_thread(partial(self._file.add, events, after, reached, cleaning))
                events, size, after = [], 0, reached
            await self._right_of_way.give_way()

    async def _parts(self, cleaning: Cleaning) -> tuple[list[Part], list[Part]]:
        """Those that can be trusted, and those that a cleaning has outdated.

        Asked anew each time, since an older log may have been put back. It may have other events at the same
        positions, or events that were cleaned since.
        """
        if self._is_damaged or not os.path.exists(self._path):  # Path.exists raises if it may not look
            return [], []
        try:
            last, last_id, parts = await in_thread(self._file.contents)
        except sqlite3.Error as error:
            self._note(error)
            return [], []
        if [raw(each.id) for each in await self._log.read(after=last - 1, before=last + 1)] != [last_id]:
            return [], []
        outdated = [
            each
            for each in parts
            if each.cleaning != cleaning and each.after < max(each.cleaning.up_to, cleaning.up_to)
        ]
        return [each for each in parts if each not in outdated], outdated

    async def _shortlist(self, term: Term, low: int, high: int, backwards: bool, most: int) -> Shortlist:
        """It covers one part, or the stretch up to the next."""
        parts, _ = await self._parts(await last_cleaning(self._log))
        first, found = high - 1 if backwards else low + 1, None
        ends = [end for part in parts for end in (part.after, part.last)]
        low = max([low, *(end for end in ends if end < first)])
        high = min([high, *(end + 1 for end in ends if end >= first)])
        for part in parts:
            if part.after < first <= part.last:
                ask = partial(self._file.matches, part, partial(query_for, term), low, high, backwards, most)
                try:
                    found = await in_thread(ask)
                except sqlite3.Error as error:
                    self._note(error)
        if found and len(found) == most:
            low, high = (found[-1] - 1, high) if backwards else (low, found[-1] + 1)
        return Shortlist(low, high, None if found is None else tuple(found))

    def _note(self, error: sqlite3.Error) -> None:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _SHORTAGES and not self._is_damaged:
            logging.getLogger(__name__).warning("%s is damaged (%s), and is built anew", self._path, error)
            self._is_damaged = True
