"""What the parts of one run share."""

import asyncio
import posixpath
import time
import uuid
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ferrybus.bus.content import ContentStore
from ferrybus.bus.events import Level
from ferrybus.bus.store import LogStore
from ferrybus.endpoints.closures import Closure
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.mounts import ExpectedMounts
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.grouping import in_background
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.randomness import clustered_ids, random_hex
from ferrybus.foundation.values import NEVER_EXTRACTED
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer.concurrency import files_in_flight, small_files_in_flight
from ferrybus.transfer.definition import Destination, Transfer
from ferrybus.transfer.hidden_names import HiddenNames
from ferrybus.transfer.members import Members
from ferrybus.transfer.names_in_use import NamesInUse
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.ledger import spool_holder, stream_name
from ferrybus.transfer.record.state import Delivery, EndpointRecord, Naming, Pickup, option_for
from ferrybus.transfer.report import Observer
from ferrybus.transfer.step_room import StepRoom

T = TypeVar("T")


@dataclass(frozen=True)
class Storage:
    """Where a run keeps what it must not lose."""

    log: LogStore
    content: ContentStore
    scratch: Path  # for nameless files, which no kill can leave behind


@dataclass
class SourceTimes:
    """When this run saw and read its source's files, on the monotonic clock."""

    listed_at: float = 0.0
    seen_at: dict[str, float] = field(default_factory=dict)  # by pickup, if that was apart from the listing
    read_at: dict[str, float] = field(default_factory=dict)  # by pickup
    # By folder: the server's clock is at least this far ahead.
    server_clock: dict[str, asyncio.Task[float]] = field(default_factory=dict)

    def listed(self, pickup: Pickup | None) -> float:
        """When it is known to have been as it is now."""
        return self.seen_at.get(pickup.id, self.listed_at) if pickup else self.listed_at


class Run:
    def __init__(
        self,
        id: str,
        transfer: Transfer,
        storage: Storage,
        journal: Journal,
        observer: Observer,
        names: NamesInUse | None = None,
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
        self.times = SourceTimes()
        self._on_the_side: set[asyncio.Task[Any]] = set()
        self._other_connections: dict[str, Connection] = {}
        self._named_connections = {
            (each.connection.name, each.connection.address): each.connection
            for each in transfer.destinations.values()
        }
        self.names = names or NamesInUse()
        self.names.renew(transfer.id, journal.ledger.pickups.values())
        self.is_repeat: Callable[[str], bool] = lambda error: False  # then it is not recorded again
        self.members = Members(transfer)
        self.pauses: Mapping[str, Closure] = {}  # of all connections, as at its start
        self.appended_to: dict[str, int] = {}  # by path: the length that this run's last append left
        self.witness_times: dict[str, int] = {}  # by path, where `keep_modified` has set them back
        self.mounts: ExpectedMounts | None = None
        self.step_room = StepRoom(
            files_in_flight=files_in_flight(transfer), small_files_in_flight=small_files_in_flight(transfer)
        )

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

    def destination_of(self, pickup: Pickup, delivery: Delivery) -> Destination:
        if destination := self.transfer.destinations.get(delivery.member):
            return destination
        what = f"'{delivery.member}'" if delivery.member else "its destination"
        option = f" {option_for(delivery)}" if delivery.member else ""
        raise FerrybusError(
            f"it is owed to {what}, which is no longer configured. Put it back, or give it up: "
            f"ferrybus resolve {pickup.id} --discard{option}"
        )

    def destination_at(self, record: EndpointRecord) -> Connection:
        if named := self._named_connections.get((record["connection"], record["address"])):
            return named  # several may be on one server
        for destination in self.transfer.destinations.values():
            if destination.connection.address == record["address"]:
                return destination.connection
        return self._former(record)

    @property
    def connections(self) -> list[Connection]:
        """With those that only the log still names."""
        return [*self.transfer.connections, *self._other_connections.values()]

    def _former(self, record: EndpointRecord) -> Connection:
        if record["address"] not in self._other_connections:
            connection = self._other_connections[record["address"]] = self.transfer.reconnect(record)
            connection.expect_mounts(self.transfer.id, self.mounts)
            connection.pause = self.pauses.get(connection.name)
        return self._other_connections[record["address"]]

    def on_the_side(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """For a question to a server whose answer may never be awaited. It ends with the run."""
        self._on_the_side.add(task := in_background(work))
        task.add_done_callback(self._on_the_side.remove)
        return task

    async def close_connections(self, *, keep_own: bool = False) -> None:
        for task in (*self._on_the_side, *self.times.server_clock.values()):
            task.cancel()  # or it would connect again
        # The members of a source group share the destination's, which outlasts each of their runs.
        own = [self.transfer.source.connection] if self.transfer.member else self.transfer.connections
        own = [each for each in own if not (keep_own or each.stays_open)]
        connections = [*own, *self._other_connections.values()]
        await asyncio.gather(*(each.endpoint.close() for each in connections), return_exceptions=True)
        await self.step_room.close()

    def spool_of(self, pickup_id: str = "") -> str:
        return spool_holder(self.transfer.id, pickup_id)

    def new_naming(self, sequence: int) -> Naming:
        return Naming(
            self.transfer.now().isoformat(), self.id, str(uuid.UUID(random_hex(), version=4)), sequence
        )

    def macros_for(self, pickup: Pickup) -> MacroValues:
        assert pickup.naming, "a pickup is named before any work on it"
        return self.transfer.macros(pickup.naming, pickup.file_name)

    def after_for(self, pickup: Pickup, values: Mapping[str, str] = NEVER_EXTRACTED) -> dict[str, str]:
        if not self.transfer.source.archives:
            return {"action": self.transfer.source.settings.after.action}
        subfolder = posixpath.dirname(pickup.name)
        macros = self.transfer.macros(pickup.naming or self.new_naming(0), pickup.file_name, values)
        return self.transfer.source.resolve_after(macros, pickup.folder, subfolder)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Stopped("the run was stopped")

    async def pause(self, seconds: float) -> None:
        await wait_for_stop(self.stop, seconds)
        self.check_stop()

    async def pause_until_listed_for(self, seconds: float, pickup: Pickup | None = None) -> None:
        if (remaining := self.times.listed(pickup) + seconds - time.monotonic()) > 0:
            await self.pause(remaining)

    def turn_for(
        self, pickup: Pickup, delivery: Delivery, address: str, path: str
    ) -> AbstractAsyncContextManager[None]:
        return self.names.turn_for(self.transfer.id, pickup, delivery, address, path)
