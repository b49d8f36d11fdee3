"""Waiting for new events. One poll serves all who wait."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from ferrybus.bus.store import LogError, LogStore

# Writers are other processes, which cannot wake us. This is most of the delay from a commit to an addin.
POLL_SECONDS = 0.02
_AFTER_A_WRITE = 0.25  # a commit shows only once it has been synced
_LONGEST_TRUST = 1.0


class Tail:
    def __init__(self, log: LogStore, stamp: Callable[[], object] = object) -> None:
        """`stamp` is far cheaper than a read, and gives another value once the log has been written to."""
        self._log = log
        self._stamp = stamp
        self._waiting = 0
        self._wanted = asyncio.Event()
        self._head = 0
        self._moved = asyncio.Event()

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        seen, written_at, read_at = None, 0.0, 0.0
        while True:
            await self._wanted.wait()
            now = time.monotonic()
            if (stamp := self._stamp()) != seen:
                seen, written_at = stamp, now
            if now - written_at < _AFTER_A_WRITE or now - read_at > _LONGEST_TRUST:
                read_at = now
                await self._read()
            await asyncio.sleep(POLL_SECONDS)

    async def _read(self) -> None:
        with suppress(LogError):  # those who wait find that out for themselves
            for event in await self._log.read(after=self._head, limit=1, from_end=True):
                self._reach(event.position)

    def _reach(self, position: int) -> None:
        if position > self._head:
            self._head = position
            self._moved.set()
            self._moved = asyncio.Event()

    async def wait_past(self, position: int, seconds: float) -> None:
        """Until the log has an event after `position`, or for that long."""
        self._waiting += 1
        self._wanted.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._head <= position:
                        await self._moved.wait()
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._wanted.clear()


async def last_position(log: LogStore) -> int:
    return await log.last_position()
