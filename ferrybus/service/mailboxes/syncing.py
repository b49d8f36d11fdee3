"""Syncing an account's files and folders with little delay."""

import time
from collections.abc import Callable
from functools import partial

from ferrybus.foundation import disk
from ferrybus.foundation.grouping import Grouper
from ferrybus.foundation.threads import WORTH_A_THREAD, in_thread

_QUICK = 0.001  # seconds. On such a disk, the way to a thread and back costs as much as the sync.


class Syncer:
    def __init__(self) -> None:
        self._is_quick = False
        self.folder = Grouper[str, None](lambda folders: self.run(partial(_sync_all, folders))).submit

    async def run(self, sync: Callable[[], None], size: int = 0) -> None:
        if size > WORTH_A_THREAD:
            await in_thread(sync)
        elif self._is_quick:
            self._timed(sync)
        else:
            await in_thread(partial(self._timed, sync))

    def _timed(self, sync: Callable[[], None]) -> None:
        began = time.monotonic()
        sync()
        self._is_quick = time.monotonic() - began < _QUICK


def _sync_all(folders: list[str]) -> None:
    for folder in set(folders):
        disk.sync_folder(folder)
