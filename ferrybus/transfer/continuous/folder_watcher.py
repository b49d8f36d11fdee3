"""Watching a source folder between runs and during them: what has changed, and since when it has stood still.

It needs no lease and knows nothing of the log. It only says when a run is worthwhile; the run decides.
"""

import asyncio
import math
import posixpath
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from ferrybus.endpoints import Entry
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import folder_of, why_unsafe
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer import hidden_names
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.record.state import Naming
from ferrybus.transfer.source.listing import (
    Listing,
    changes_with_time,
    expansion,
    join,
    list_source,
    look_also_at,
    marker_name,
)
from ferrybus.transfer.source.selection import marker_selector

_POLL_LOCAL = 5.0
_POLL_REMOTE = 30.0
_SHORTEST_WAIT = 1.0  # between looks at a file that stands still, but is unfinished
_MOST_SINGLE_LOOKS = 200  # beyond that, a listing is quicker
# A local folder whose own time has not moved is listed for at most this share of the time.
_IDLE_SHARE = 1 / 500


class Sighting(NamedTuple):
    entry: Entry
    since: float  # on the monotonic clock, as all times here


class FolderWatcher:
    def __init__(self, transfer: Transfer, wake: asyncio.Event) -> None:
        self._transfer, self._source = transfer, transfer.source
        settings = transfer.source.settings
        self.wake = wake
        self.is_local = not transfer.source.connection.is_remote
        self.poll_every = settings.poll_every or (_POLL_LOCAL if self.is_local else _POLL_REMOTE)
        self.is_marker = marker_selector(settings.marker) if settings.marker else lambda name: False
        self.known: dict[str, Sighting] = {}  # by path: the files that the source selects, and markers
        self.ripe: set[str] = set()  # they have stood still, and no run has been told
        self.folders: dict[str, str] = {}  # those that exist, each with its way from the root
        self.roots: dict[str, str | None] = {}  # for the file system to watch, each with its identity
        self.survey_at = math.inf  # when a full survey is due for what else it has seen
        self.fault: FerrybusError | None = None  # of the last look
        self._ripening: dict[str, float] = {}  # when to look again
        self._extra: set[str] = set()  # not selected, yet owed: claims, and files of an earlier day
        self._touched: set[str] = set()
        self._problems: dict[str, str] = {}
        self._stamps: dict[str, Entry | None] = {}
        self._poll_at = self._list_at = 0.0
        self._is_dated = changes_with_time(transfer.source)
        self._macros = self._macros_now()

    def touch(self, paths: Iterable[str]) -> None:
        """The file system says that something has happened to these."""
        self._touched.update(
            each for each in paths if each in self.folders or folder_of(each) in self.folders
        )
        if len(self._touched) > _MOST_SINGLE_LOOKS:
            self.look_soon()
        elif self._touched:
            self.wake.set()

    def look_soon(self) -> None:
        self._touched.clear()
        self._poll_at = self._list_at = 0.0
        self.wake.set()

    def forget(self, path: str) -> None:
        """We have taken it away. The next file there is new, even if it looks the same."""
        self._drop(path)
        if self.is_local:
            self.touch([path])

    def look_again_at(self, paths: Collection[str]) -> None:
        """They stand still, but are unfinished. A file can be closed without any change that would show."""
        due = time.monotonic() + max(self._source.settings.quiet_for, _SHORTEST_WAIT)
        self._ripening |= {path: due for path in paths if path in self.known}
        self.ripe.difference_update(paths)

    def since(self, path: str) -> float | None:
        return self.known[path].since if path in self.known else None

    async def step(self, until: float) -> None:
        """Sleep until there is cause to look, `wake` is set or it is `until`. Then look, if there is cause."""
        due = min(until, self._poll_at, min(self._ripening.values(), default=math.inf))
        if not self._touched:
            await wait_for_stop(self.wake, max(0, due - time.monotonic()))
        self.wake.clear()
        now = time.monotonic()
        paths, self._touched = (
            self._touched | {path for path, at in self._ripening.items() if at <= now},
            set(),
        )
        is_due = now >= self._poll_at
        if ((is_due or paths) and self._is_outdated()) or (is_due and not await self._is_as_before()):
            await self.look()
        elif paths:
            await self.look_at(paths)

    def _is_outdated(self) -> bool:
        source = self._source
        return self._is_dated and expansion(source, self._macros) != expansion(source, self._macros_now())

    async def look(self) -> None:
        if (
            self._is_outdated()
        ):  # a survey gives the old date its last look, and follows up what is left there
            self._macros, self.survey_at = self._macros_now(), 0.0
        began, connection = time.monotonic(), self._source.connection
        self._poll_at, self._list_at = began + self.poll_every, math.inf
        try:
            self._stamps = await self._folder_times() if self.is_local else {}
            listing = await list_source(self._source, self._macros, list(self._extra))
            await look_also_at(listing, self._extra)
            if self.is_local:
                tops = [folder for folder, way in listing.subfolders.items() if not way]
                found = {folder: await connection.peek(f"{folder}/.") for folder in tops}
                self.roots = {folder: entry.identity for folder, entry in found.items() if entry}
        except FerrybusError as fault:
            self.fault, self._list_at = fault, 0.0
            return
        self.fault = None
        self._take(listing, began)
        if not self.is_local:  # a slow server gets its rest too
            self._poll_at = time.monotonic() + self.poll_every
        self._list_at = min(self._list_at, began + (time.monotonic() - began) / _IDLE_SHARE)

    async def look_at(self, paths: Collection[str]) -> None:
        """A server is listed, since what it says of one file may differ from its listing."""
        one_by_one = self.is_local and not self._source.settings.files and len(paths) <= _MOST_SINGLE_LOOKS
        if not (one_by_one and await self._look_at_each(paths)):
            await self.look()

    async def _look_at_each(self, paths: Collection[str]) -> bool:
        """False if it takes a listing after all."""
        source, began, macros = self._source, time.monotonic(), self._macros
        selects = source.selector(macros)
        for path in paths:
            if path in self.folders:
                return False
            if hidden_names.parse(name := posixpath.basename(path)) and path not in self._extra:
                continue
            try:
                entry = await source.connection.peek(path)
                stamp = None if path in self.known else await source.connection.peek(f"{folder_of(path)}/.")
            except FerrybusError:
                return False
            if entry and entry.kind == "folder" and source.settings.subfolders:
                return False
            wanted = path in self._extra or selects(name) or self.is_marker(name)
            entry = entry if wanted and entry and entry.kind == "file" else None
            if entry and path not in self.known and (folder := folder_of(path)) in self._stamps:
                # The file system reports this folder's new files, so its new time is no cause for a listing.
                self._stamps[folder] = stamp
            self._see(path, entry, began, macros)
        return True

    def surveyed(self, listing: Listing, began: float, unproved: Collection[str]) -> set[str]:
        """Take in a run's own listing. Returns those of `unproved` that have not stood still for long enough."""
        self._extra = set(unproved)
        selected = self._take(listing, began)
        quiet_for = self._source.settings.quiet_for
        quiet_at = {path: self.known[path].since + quiet_for for path in unproved}
        self._ripening = {path: at for path, at in quiet_at.items() if quiet_for and at > began}
        today = listing.scopes[0]  # our own looks know no other date
        self._extra -= {path for path in selected if today.takes(path)}
        self.ripe.clear()
        self.survey_at = began if listing.new_markers else math.inf
        return set(self._ripening)

    def _take(self, listing: Listing, began: float) -> set[str]:
        macros = listing.scopes[0].macros
        files: dict[str, Entry] = {}
        for folder, entry in listing.entries():
            if entry.kind == "file" and not hidden_names.parse(entry.name):
                path = join(folder, entry.name)
                if listing.takes(folder, entry.name) or self.is_marker(entry.name):
                    files[path] = entry
        selected = set(files)
        files |= {path: found for path in self._extra if (found := listing.entry(path))}
        for path in self.known.keys() - files.keys():
            self._see(path, None, began, macros)
        for path, entry in files.items():
            self._see(path, entry, began, macros)
        # Where the server shows no times, only a survey can tell a rewritten file.
        if listing.problems != self._problems or _lacks_times(files):
            self.survey_at = began
        self.folders, self._problems = listing.subfolders, listing.problems
        return selected

    def _see(self, path: str, entry: Entry | None, began: float, macros: MacroValues) -> None:
        before, settings = self.known.get(path), self._source.settings
        if entry is None:
            if before:
                self._drop(path)
                self.survey_at = min(self.survey_at, began + self.poll_every)
        elif before is None or before.entry != entry:
            self._drop(path)
            self.known[path] = Sighting(entry, now := time.monotonic())
            if settings.quiet_for and not self.is_marker(entry.name):
                self._ripening[path] = now + settings.quiet_for
            else:
                self.ripe.add(path)
            if settings.marker and before is None and not why_unsafe(entry.name):
                marker = join(folder_of(path), marker_name(settings.marker, entry.name, macros))
                self.ripe.update([marker] if marker in self.known else [])
        elif self._ripening.get(path, math.inf) <= began:
            del self._ripening[path]
            self.ripe.add(path)

    def _drop(self, path: str) -> None:
        self.known.pop(path, None)
        self._ripening.pop(path, None)
        self.ripe.discard(path)

    async def _is_as_before(self) -> bool:
        """Spares a large local folder most of its listings. A new file moves its folder's time."""
        source, now = self._source, time.monotonic()
        if not self.is_local or now >= self._list_at or self._problems:
            return False
        self._poll_at = now + self.poll_every
        try:
            root = source.locate(source.settings.path, self._macros)
            return root in self.folders and await self._folder_times() == self._stamps
        except FerrybusError:
            return False

    async def _folder_times(self) -> dict[str, Entry | None]:
        return {folder: await self._source.connection.peek(f"{folder}/.") for folder in self.folders}

    def _macros_now(self) -> MacroValues:
        return self._transfer.macros(Naming(self._transfer.now().isoformat(), "", "", 0))


def _lacks_times(files: Mapping[str, Entry]) -> bool:
    return any(each.modified_ns is None and each.revision is None for each in files.values())
