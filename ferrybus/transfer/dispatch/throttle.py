"""How many files of a run are in flight. When they run short of something that they share, fewer are."""

import asyncio
import resource
from collections.abc import Callable

from ferrybus.foundation.errors import describe
from ferrybus.foundation.text import count

_OWN_DESCRIPTORS = 32  # for the log, locks, connections and imports
_DESCRIPTORS_FOR_A_FILE = 3


def most_open_files() -> int:
    """The log cannot wait for a descriptor as a file can, so that shortage is best avoided."""
    allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if allowed == resource.RLIM_INFINITY:
        return 2**20
    return max(1, (allowed - _OWN_DESCRIPTORS) // _DESCRIPTORS_FOR_A_FILE)


class Throttle:
    """`async with` holds one place."""

    def __init__(self, width: int, note: Callable[[str], None]) -> None:
        self._width, self._note = width, note
        self._places = asyncio.Semaphore(width)
        self._surplus = 0  # places that are to be withdrawn as they come free
        self._entries = 0
        self._narrowed_at = 0  # by the count of entries
        self._holders: dict[object, tuple[int, bool]] = {}  # by task: its entry, and whether it came in alone

    async def __aenter__(self) -> None:
        await self._places.acquire()
        while self._surplus:
            self._surplus -= 1
            await self._places.acquire()
        self._entries += 1
        self._holders[asyncio.current_task()] = self._entries, not self._holders

    async def __aexit__(self, *_: object) -> None:
        if self._holders.pop(asyncio.current_task(), None):
            self._places.release()

    def has_company(self) -> bool:
        """Whether another file has been in flight since the caller got its place."""
        entry, came_alone = self._holders.get(asyncio.current_task(), (self._entries, True))
        return not (came_alone and entry == self._entries)

    async def narrow(self, shortage: Exception) -> None:
        """Halve the number, and wait for a new place."""
        entry, _ = self._holders[asyncio.current_task()]
        if entry > self._narrowed_at:  # files that were in flight together halve it once
            width = max(1, min(self._width, len(self._holders)) // 2)
            self._surplus += self._width - width
            self._width, self._narrowed_at = width, self._entries
            self._note(f"going on with {count(width, 'file')} at a time: {describe(shortage)}")
        await self.__aexit__()
        await self.__aenter__()
