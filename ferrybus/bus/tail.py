"""Waiting for new events. One poll serves all who wait."""

import asyncio
from contextlib import suppress

from ferrybus.bus.store import LogError, LogStore

# Writers are other processes, which cannot wake us. This is most of the delay from a commit to an addin.
POLL_SECONDS = 0.02


class Tail:
    def __init__(self, log: LogStore) -> None:
        self._log = log
        self._head = 0
        self._moved = asyncio.Event()

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        while True:
            with suppress(LogError):  # those who wait find that out for themselves
                for event in await self._log.read(after=self._head, limit=1, from_end=True):
                    self._head = event.position
                    self._moved.set()
                    self._moved = asyncio.Event()
            await asyncio.sleep(POLL_SECONDS)

    async def wait_past(self, position: int, seconds: float) -> None:
        """Until the log has an event after `position`, or for that long."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._head <= position:
                    await self._moved.wait()


async def last_position(log: LogStore) -> int:
    return next((event.position for event in await log.read(limit=1, from_end=True)), 0)
