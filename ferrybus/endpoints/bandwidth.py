"""A connection's `bandwidth`, shared by all processes that use one state folder.

A small file holds the time up to which the link is booked. Whoever has bytes to move books the next turn under a
lock, and sleeps until it is over. A turn is short and a process books one at a time, so processes share evenly,
and one that is killed leaves almost nothing booked.
"""

import asyncio
import fcntl
import os
import struct
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, describe

_TURN = 0.02  # seconds
_CREDIT = 0.2  # seconds of idleness that may be made up for, or every late wake-up would lower the rate
_LONGEST_BOOKING = 30.0  # one that reaches further ahead is from before the machine was restarted
_TIME = struct.Struct("d")


class Bandwidth:
    def __init__(self, rate: int, bookings: Path) -> None:
        self.rate = rate  # bytes a second
        self._bookings = bookings
        self._piece = max(1, min(int(rate * _TURN), 2**20))
        self._turns = asyncio.Lock()

    async def take(self, size: int) -> None:
        """Wait for as long as so many bytes take."""
        for start in range(0, size, self._piece):
            async with self._turns:
                while (wait := self._book(min(self._piece, size - start) / self.rate)) is None:
                    # Waiting in `flock` would stall the loop behind a frozen process.
                    await asyncio.sleep(0.001)
                await asyncio.sleep(wait)

    async def paced(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
        """In small pieces, so that neither side of a slow transfer is silent for long enough to time out."""
        async for chunk in chunks:
            for start in range(0, len(chunk), self._piece):
                piece = chunk[start : start + self._piece]
                await self.take(len(piece))
                yield piece

    def _book(self, seconds: float) -> float | None:
        """Returns how long to wait, or None if another process is booking just now."""
        try:
            self._bookings.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            descriptor = os.open(self._bookings, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                return _extend(descriptor, seconds)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise FerrybusError(f"cannot keep track of 'bandwidth': {describe(error)}") from error


def _extend(descriptor: int, seconds: float) -> float | None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    now = clock.uptime()
    (booked,) = _TIME.unpack(os.pread(descriptor, _TIME.size, 0).ljust(_TIME.size, b"\0"))
    end = (booked if now - _CREDIT < booked < now + _LONGEST_BOOKING else now - _CREDIT) + seconds
    os.pwrite(descriptor, _TIME.pack(end), 0)
    return end - now
