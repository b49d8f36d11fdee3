"""Letting the file system wake the watchers of local folders. Their polls make up for whatever it misses."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import aclosing
from itertools import count

from ferrybus.foundation.errors import describe
from ferrybus.foundation.waiting import back_off, wait_for_stop
from ferrybus.transfer.continuous.folder_watcher import FolderWatcher
from ferrybus.transfer.report import Observer

# The library wakes at each step, so a shorter one costs idle time. A burst is handed over after the longer.
_STEP_MS = 20
_BURST_MS = 40


class Notifier:
    """One for all members, since the system allows each user only a few inotify instances."""

    def __init__(self, watchers: Sequence[FolderWatcher], observer: Observer, *, subfolders: bool) -> None:
        self._watchers = watchers
        self._observer = observer
        self._subfolders = subfolders
        self._watched: dict[str, str | None] = {}
        self._outdated = asyncio.Event()
        self._closed = False

    def close(self) -> None:
        """Ends `run`. The library does not always pass a cancellation on."""
        self._closed = True
        self._outdated.set()

    def follow(self, watcher: FolderWatcher) -> None:
        """Its folders may have come into being, been replaced, or changed with the date."""
        if not watcher.roots.items() <= self._watched.items():
            self._outdated.set()

    async def run(self) -> None:
        failures = count()
        while True:
            await self._outdated.wait()
            if self._closed:
                return
            self._outdated = asyncio.Event()
            self._watched = {root: key for each in self._watchers for root, key in each.roots.items()}
            try:
                await self._listen()
                failures = count()
            except Exception as error:  # such as the system's limit, or a name that is not UTF-8
                self._observer.note(
                    f"only polling for now, as the folders cannot be watched: {describe(error)}"
                )
                for watcher in self._watchers:
                    watcher.look_soon()
                await wait_for_stop(self._outdated, back_off(next(failures), 1, 60))
                self._outdated.set()

    async def _listen(self) -> None:
        from watchfiles import Change, awatch

        if not (roots := [root for root in self._watched if os.path.isdir(root)]):
            self._watched = {}
            return
        changes = awatch(
            *roots,
            watch_filter=None,
            debounce=_BURST_MS,
            step=_STEP_MS,
            stop_event=self._outdated,
            recursive=self._subfolders,
            force_polling=False,
            ignore_permission_denied=True,
        )
        for watcher in self._watchers:  # they look once notifications are on, so no change is missed
            watcher.look_soon()
        async with aclosing(changes):
            async for batch in changes:
                for watcher in self._watchers:
                    watcher.touch(path for _, path in batch)
                for change, path in batch:
                    if change == Change.deleted:  # its successor may well get the same inode
                        self._watched.pop(path, None)
