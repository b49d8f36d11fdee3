"""Writing to the log under a lease."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogError, LogStore
from ferrybus.foundation.grouping import Grouper
from ferrybus.foundation.users import this_process

# How long a frozen process keeps others out. Safety does not rest on it: the store refuses its commits.
LEASE_SECONDS = 30.0


class Writer:
    """Commits made at about the same time share one transaction, and so one sync."""

    def __init__(self, store: LogStore, lease: Lease) -> None:
        self._store = store
        self.lease = lease
        self._commits = Grouper(self._append)
        self._failure: LogError | None = None

    async def commit(self, *events: Event) -> None:
        """Returns once the events are durable. They are committed together, and in the order of the calls."""
        await self._commits.submit(events)

    async def _append(self, groups: list[Sequence[Event]]) -> None:
        # After a failed commit nobody knows what the log holds, so nothing may be built on it.
        if self._failure:
            raise self._failure
        try:
            await self._store.append([event for group in groups for event in group], lease=self.lease)
        except LogError as error:
            self._failure = error
            raise


@asynccontextmanager
async def exclusive_writer(store: LogStore, name: str) -> AsyncIterator[Writer]:
    """Hold the lease `name`, and keep it fresh. Raises LeaseHeld if another process has it."""
    lease = await store.acquire(name, this_process(), LEASE_SECONDS)

    async def keep_fresh() -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS / 3)
            with suppress(LogError):  # the next commit reports it
                await store.renew(lease, LEASE_SECONDS)

    renewal = asyncio.create_task(keep_fresh())
    try:
        yield Writer(store, lease)
    finally:
        renewal.cancel()
        with suppress(LogError):  # then it runs out by itself
            await store.release(lease)
