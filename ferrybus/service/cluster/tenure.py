"""A lease whose holder knows by its own clock when it can no longer count on it."""

import asyncio
import math
import time
from contextlib import suppress

from ferrybus.bus.store import Lease, LogError, LogStore, Superseded

_RENEWALS = 5  # within the time for which it lasts


class Tenure:
    def __init__(self, log: LogStore, name: str, holder: str, seconds: float) -> None:
        self._log, self._name, self._holder, self._seconds = log, name, holder, seconds
        self.lease: Lease | None = None
        self._confirmed_at = -math.inf

    @property
    def is_held(self) -> bool:
        """False after a freeze or an outage, before the log has been asked."""
        return self.lease is not None and time.monotonic() - self._confirmed_at < self._seconds

    async def take(self) -> None:
        """Raises LeaseHeld."""
        asked_at = time.monotonic()
        self.lease = await self._log.acquire(self._name, self._holder, self._seconds)
        self._confirmed_at = asked_at

    async def keep(self) -> None:
        """Renews it if that is due. Afterwards `lease` is None if another has it."""
        asked_at = time.monotonic()
        if self.lease and asked_at - self._confirmed_at >= self._seconds / _RENEWALS:
            try:
                await self._log.renew(self.lease, self._seconds)
                self._confirmed_at = asked_at
            except Superseded:
                self.lease = None

    async def give_up(self) -> None:
        lease, self.lease = self.lease, None
        if lease:
            with suppress(LogError, TimeoutError):  # then it runs out by itself
                async with asyncio.timeout(self._seconds):
                    await self._log.release(lease)
