"""The lease of a source group. It is held while any member runs, as only its holder knows their names in use."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from ferrybus.bus.store import Lease, LogStore
from ferrybus.bus.writer import LEASE_SECONDS
from ferrybus.transfer.definition import Transfer, split_id
from ferrybus.transfer.names_in_use import NamesInUse
from ferrybus.transfer.record.lease import TransferBusy, patience_for, take_turn
from ferrybus.transfer.record.ledger import Ledger, transfers_with_open_streams


class GroupLease:
    """For a source that is no member of a group, it holds nothing and `names` stays None."""

    def __init__(self, log: LogStore, part: Transfer) -> None:
        self.names: NamesInUse | None = None
        self.unsettled: set[str] = set()  # the ids of members that had names in use when those were loaded
        self._log, self._part, self._id = log, part, split_id(part.id)[0]
        self._door, self._stack, self._holders = asyncio.Lock(), AsyncExitStack(), 0
        self._lease: Lease | None = None

    @asynccontextmanager
    async def held(self, patience: float = 0) -> AsyncIterator[None]:
        """The first to enter takes the lease, and the last to leave gives it back. Raises TransferBusy."""
        if not self._part.member:
            yield
            return
        async with self._door:
            if self._holders and self.names and self.names.lost_track:
                raise TransferBusy("the other members must finish first")
            await (self.renew() if self._holders else self._take(patience))
            self._holders += 1
        try:
            yield
        finally:
            async with self._door:
                self._holders -= 1
                if not self._holders:
                    await self._stack.aclose()

    @asynccontextmanager
    async def for_one_run(self) -> AsyncIterator[None]:
        """It waits for a watch to make way, and in the end closes the destinations that the members share."""
        async with self.held(patience_for(self._part)), AsyncExitStack() as stack:
            for destination in self._part.destinations.values() if self.names else ():
                stack.push_async_callback(destination.connection.endpoint.close)
            yield

    async def renew(self) -> None:
        """Before each member's run, so that a holder who has been superseded starts no more."""
        assert self._lease
        await self._log.renew(self._lease, LEASE_SECONDS)

    async def _take(self, patience: float) -> None:
        async with AsyncExitStack() as stack:
            lease = (await stack.enter_async_context(take_turn(self._log, self._id, patience))).lease
            was_ours_last = self._lease and self._lease.epoch + 1 == lease.epoch
            if not (was_ours_last and self.names) or self.names.lost_track:
                await self._load_names()
            self._lease, self._stack = lease, stack.pop_all()

    async def _load_names(self) -> None:
        """Also of members that have left the group."""
        names, users = NamesInUse(), set()
        async for transfer_id in transfers_with_open_streams(self._log):
            if split_id(transfer_id)[0] == self._id:
                for pickup in (await Ledger.load(self._log, transfer_id)).pickups.values():
                    for delivery in pickup.deliveries.values():
                        if delivery.names_in_use:
                            names.note(transfer_id, pickup, delivery)
                            users.add(transfer_id)
        self.names, self.unsettled = names, users
