"""What the parts of one run share."""

import asyncio
import posixpath
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ferrybus.bus.content import ContentStore
from ferrybus.bus.events import Level
from ferrybus.bus.store import LogError, LogStore
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.mounts import ExpectedMounts
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.grouping import in_background
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import numbered, search_free_number
from ferrybus.foundation.randomness import clustered_ids, random_hex
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.hidden_names import HiddenNames
from ferrybus.transfer.members import Members
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.ledger import spool_holder, stream_name
from ferrybus.transfer.record.state import Delivery, EndpointRecord, Naming, Pickup
from ferrybus.transfer.record.version import Reading
from ferrybus.transfer.report import Observer

T = TypeVar("T")


class LookAgain(FerrybusError):
    """Someone changed a folder under us. Nothing is wrong, but this try was planned on old facts."""


class FileFault(FerrybusError):
    """The trouble is with this file's content or size, and not with a system."""


class Unfit(FileFault):
    """The content is wrong, and no later try can change that."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.files: list[tuple[Pickup, Reading]] = []  # those that `reject_to` would take

    def add(self, pickup: Pickup, reading: Reading | None) -> None:
        assert reading, "the source has been read to its end"
        self.files.append((pickup, reading))


class NameTaken(LookAgain):
    """The name was free when we looked. The next try applies `if_exists` to what is there now."""


@dataclass(frozen=True)
class Storage:
    """Where a run keeps what it must not lose."""

    log: LogStore
    content: ContentStore
    scratch: Path  # for nameless files, which no kill can leave behind


class Names:
    """Who is at work on which path. The runs that collect from one group share this."""

    def __init__(self) -> None:
        self.locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
        self.users: dict[tuple[str, str], tuple[Pickup, Delivery]] = {}
        self._owners: dict[tuple[str, str], str] = {}
        self.lost_track: FerrybusError | None = None  # why the log may reserve a name that is not here

    def note(self, transfer_id: str, pickup: Pickup, delivery: Delivery) -> None:
        for address, path in delivery.names_in_use:
            self.users[address, path.casefold()] = pickup, delivery
            self._owners[address, path.casefold()] = transfer_id

    def renew(self, transfer_id: str, pickups: Iterable[Pickup]) -> None:
        """Replace all that is noted for one transfer by what its ledger says."""
        for key in [key for key, owner in self._owners.items() if owner == transfer_id]:
            del self.users[key], self._owners[key]
        for pickup in pickups:
            for delivery in pickup.deliveries.values():
                self.note(transfer_id, pickup, delivery)


class Run:
    def __init__(
        self,
        id: str,
        transfer: Transfer,
        storage: Storage,
        journal: Journal,
        observer: Observer,
        names: Names | None = None,
    ) -> None:
        self.id = id
        self.transfer = transfer
        self.storage = storage
        self.journal = journal
        self.observer = observer
        self.stop = asyncio.Event()
        self.out_of_time = False  # the stop is the time limit's
        self.on_their_way = {  # by content, for `duplicates`
            each.reading.sha256: each
            for each in journal.ledger.pickups.values()
            if each.reading and not (each.needs_source or each.held)
        }
        self.stored_versions: dict[str, list[Pickup]] = {}  # by name, oldest first
        for pickup in journal.ledger.pickups.values():
            if not pickup.bundled_in:
                self.stored_versions.setdefault(pickup.name, []).append(pickup)
        self.to_clear_away: list[Pickup] = []  # rejected, or freed by their bundle
        self.hidden = HiddenNames(storage.log.log_id, transfer.id, id)
        self.pickup_ids = clustered_ids()
        self.macros = transfer.macros(self.new_naming(0))  # as at the start of the run
        # These four are on the monotonic clock.
        self.listed_at = 0.0
        self.seen_at: dict[str, float] = {}  # by pickup, where a watch saw it apart from the run's listing
        self.read_at: dict[str, float] = {}  # by pickup
        # By folder: the server's clock is at least this far ahead.
        self.server_clock: dict[str, asyncio.Task[float]] = {}
        self._on_the_side: set[asyncio.Task[Any]] = set()
        self._other_connections: dict[str, Connection] = {}
        self._names = names or Names()
        self._names.renew(transfer.id, journal.ledger.pickups.values())
        self.is_repeat: Callable[[str], bool] = lambda error: False  # then it is not recorded again
        self.members = Members(transfer)
        self.appended_to: dict[str, int] = {}  # by path: the length that this run's last append left
        self.witness_times: dict[str, int] = {}  # by path, where `keep_modified` has set them back
        self.mounts: ExpectedMounts | None = None

    @property
    def stream(self) -> str:
        return stream_name(self.transfer.id, "run", self.id)

    async def report(self, type: str, message: str, level: Level, **data: object) -> None:
        """Record something that concerns the run and no one file."""
        if level == "error" and self.is_repeat(message):
            return
        await self.journal.commit(self.journal.event(type, message, data, level=level, stream=self.stream))

    def source_of(self, pickup: Pickup) -> Connection:
        source = self.transfer.source.connection
        return source if source.address == pickup.source["address"] else self._former(pickup.source)

    def destination_at(self, record: EndpointRecord) -> Connection:
        member = self.transfer.destinations.get(record["connection"])  # several may be on one server
        if member and member.connection.address == record["address"]:
            return member.connection
        for destination in self.transfer.destinations.values():
            if destination.connection.address == record["address"]:
                return destination.connection
        return self._former(record)

    def _former(self, record: EndpointRecord) -> Connection:
        if record["address"] not in self._other_connections:
            connection = self._other_connections[record["address"]] = self.transfer.reconnect(record)
            connection.expect_mounts(self.transfer.id, self.mounts)
        return self._other_connections[record["address"]]

    def on_the_side(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For a question to a server whose answer may never be awaited. It ends with the run."""
        self._on_the_side.add(task := in_background(work))
        task.add_done_callback(self._on_the_side.remove)
        return task

    async def close_connections(self, *, keep_own: bool = False) -> None:
        for task in (*self._on_the_side, *self.server_clock.values()):
            task.cancel()  # or it would connect again
        # The members of a source group share the destination's, which outlasts each of their runs.
        own = [self.transfer.source.connection] if self.transfer.member else self.transfer.connections
        connections = [*(() if keep_own else own), *self._other_connections.values()]
        await asyncio.gather(*(each.endpoint.close() for each in connections), return_exceptions=True)

    def spool_of(self, pickup_id: str = "") -> str:
        return spool_holder(self.transfer.id, pickup_id)

    def new_naming(self, sequence: int) -> Naming:
        return Naming(
            self.transfer.now().isoformat(), self.id, str(uuid.UUID(random_hex(), version=4)), sequence
        )

    def macros_for(self, pickup: Pickup) -> MacroValues:
        assert pickup.naming, "a pickup is named before any work on it"
        return self.transfer.macros(pickup.naming, pickup.file_name)

    def after_for(self, pickup: Pickup) -> dict[str, str]:
        if not self.transfer.source.archives:
            return {"action": self.transfer.source.settings.after.action}
        subfolder = posixpath.dirname(pickup.name)
        values = self.transfer.macros(pickup.naming or self.new_naming(0), pickup.file_name)
        return self.transfer.source.resolve_after(values, pickup.folder, subfolder)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped("the run was stopped")

    async def pause(self, seconds: float) -> None:
        await wait_for_stop(self.stop, seconds)
        self.check_stop()

    def listed(self, pickup: Pickup | None) -> float:
        """When it is known to have been as it is now."""
        return self.seen_at.get(pickup.id, self.listed_at) if pickup else self.listed_at

    async def pause_until_listed_for(self, seconds: float, pickup: Pickup | None = None) -> None:
        if (remaining := self.listed(pickup) + seconds - time.monotonic()) > 0:
            await self.pause(remaining)

    def lock_for(self, address: str, path: str) -> asyncio.Lock:
        """Letter case is ignored, because the server may ignore it."""
        return self._names.locks.setdefault((address, path.casefold()), asyncio.Lock())

    @asynccontextmanager
    async def turn_for(
        self, pickup: Pickup, delivery: Delivery, address: str, path: str
    ) -> AsyncIterator[None]:
        """Files for one name go one by one, and not before an earlier one is settled."""
        async with self.lock_for(address, path):
            if self._names.lost_track and self.transfer.member:
                raise self._names.lost_track
            earlier = self.user_of(address, path)
            if earlier and earlier[1] is not delivery:
                raise FerrybusError(
                    f"{path} is still in use by {earlier[0].name} ({earlier[0].id}), which must be settled "
                    "first. See `ferrybus status`."
                )
            try:
                yield
            except LogError as error:  # the commit may have happened all the same
                self._names.lost_track = error
                raise
            except asyncio.CancelledError:
                self._names.lost_track = Stopped("the run was stopped")
                raise
            finally:
                self.note_names_in_use(pickup, delivery)

    def note_names_in_use(self, pickup: Pickup, delivery: Delivery) -> None:
        self._names.note(self.transfer.id, pickup, delivery)

    def user_of(self, address: str, path: str) -> tuple[Pickup, Delivery] | None:
        user = self._names.users.get((address, path.casefold()))
        return user if user and user[1].names_in_use else None


async def free_path(path: str, is_taken: Callable[[str], Awaitable[object]]) -> str:
    """`path` itself, or the same with a number."""
    folder, name = posixpath.split(path)
    search = search_free_number()
    number = next(search)
    while True:
        taken = bool(await is_taken(posixpath.join(folder, numbered(name, number))))
        try:
            number = search.send(taken)
        except StopIteration as found:
            return posixpath.join(folder, numbered(name, found.value))
