"""Which file is at work on which path. The runs that collect from one group share this."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.state import Delivery, Pickup


class NamesInUse:
    """Letter case is ignored, because the server may ignore it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self._users: dict[tuple[str, str], tuple[str, Pickup, Delivery]] = {}  # with its transfer's id
        self.lost_track: FerrybusError | None = None  # why the log may reserve a name that is not here

    def note(self, transfer_id: str, pickup: Pickup, delivery: Delivery) -> None:
        for address, path in delivery.names_in_use:
            self._users[address, path.casefold()] = transfer_id, pickup, delivery

    def renew(self, transfer_id: str, pickups: Iterable[Pickup]) -> None:
        """Replace all that is noted for one transfer by what its ledger says."""
        self._users = {key: user for key, user in self._users.items() if user[0] != transfer_id}
        for pickup in pickups:
            for delivery in pickup.deliveries.values():
                self.note(transfer_id, pickup, delivery)

    def user_of(self, address: str, path: str) -> tuple[Pickup, Delivery] | None:
        user = self._users.get((address, path.casefold()))
        return user[1:] if user and user[2].names_in_use else None

    def lock_for(self, address: str, path: str) -> asyncio.Lock:
        return self._locks.setdefault((address, path.casefold()), asyncio.Lock())

    @asynccontextmanager
    async def turn_for(
        self, transfer_id: str, pickup: Pickup, delivery: Delivery, address: str, path: str
    ) -> AsyncIterator[None]:
        """Files for one name go one by one, and not before an earlier one is settled."""
        async with self.lock_for(address, path):
            if self.lost_track and split_id(transfer_id)[1]:
                raise self.lost_track
            earlier = self.user_of(address, path)
            if earlier and earlier[1] is not delivery:
                raise FerrybusError(
                    f"{path} is still in use by {earlier[0].name} ({earlier[0].id}), which must be settled "
                    "first. See `ferrybus status`."
                )
            try:
                yield
            except LogError as error:  # the commit may have happened all the same
                self.lost_track = error
                raise
            except asyncio.CancelledError:
                self.lost_track = Stopped("the run was stopped")
                raise
            finally:
                self.note(transfer_id, pickup, delivery)
