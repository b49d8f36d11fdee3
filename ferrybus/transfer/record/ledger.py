"""A transfer's streams in the log, and their present state."""

import hashlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self, get_args

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError, LogStore
from ferrybus.foundation.garbage import fewer_collections
from ferrybus.transfer.record.fold import fold
from ferrybus.transfer.record.state import Pickup, Remembered, Workspace

STREAMS = "transfer/"
_LONG_STREAM = 10  # events. A stream grows with each failure, until a summary takes the place of them
UNREADABLE = (KeyError, TypeError, ValueError)  # what folding a damaged stream raises


Kind = Literal["file", "folder", "run", "sequence", "health", "content", "waiting", "closed"]


def stream_name(transfer_id: str, kind: Kind, key: str = "") -> str:
    return f"{STREAMS}{transfer_id}/{kind}/{key}"


def sequence_stream(transfer_id: str, route: str) -> str:
    """A route's key can hold what a stream's name cannot."""
    return stream_name(transfer_id, "sequence", route and hashlib.sha256(route.encode()).hexdigest()[:16])


def spool_holder(transfer_id: str, pickup_id: str) -> str:
    return f"spool/{transfer_id}/{pickup_id}"


def lease_name(transfer_id: str) -> str:
    return STREAMS + transfer_id


class Sent(NamedTuple):
    pickup: str
    name: str
    time: datetime


class Count(NamedTuple):
    last: int = 0
    places: Mapping[str, int] = {}  # the last number that it gave to each `Destination.place`

    def as_data(self, route: str) -> dict[str, Any]:
        return {"sequence": self.last, "places": self.places} | ({"route": route} if route else {})


@dataclass
class Ledger:
    """What is open of one transfer, kept up to date by its journal."""

    pickups: dict[str, Pickup] = field(default_factory=dict)  # oldest first
    remembered: dict[str, Remembered] = field(default_factory=dict)
    workspaces: dict[str, Workspace] = field(default_factory=dict)
    unfinished_runs: list[str] = field(default_factory=list)
    sent: dict[str, Sent] = field(default_factory=dict)  # by SHA-256, for `duplicates`
    long_streams: dict[str, int] = field(default_factory=dict, compare=False)  # by pickup: events read for it
    counters: dict[str, Count] = field(
        default_factory=dict
    )  # of %Sequence%: by route, and the transfer's under ""
    waiting: Event | None = None  # old files that lack a marker
    closed: Event | None = None  # the connections that its last run had to leave work for
    trouble: Event | None = None  # why the last run failed, if that was not the fault of one file

    @classmethod
    async def load(cls, store: LogStore, transfer_id: str, earlier: "Ledger | None" = None) -> Self:
        """`earlier` is the last writer's ledger, and saves reading the remembered files, which may be many."""
        ledger, prefixes = cls(), [f"{STREAMS}{transfer_id}/"]
        if earlier and len(earlier.remembered) > len(earlier.pickups):
            ledger.remembered = earlier.remembered
            prefixes = [stream_name(transfer_id, kind) for kind in get_args(Kind) if kind != "file"]
            prefixes += [stream_name(transfer_id, "file", each) for each in earlier.pickups]
        pickups: list[Pickup] = []
        streams = (each for prefix in prefixes async for each in store.all_open_streams(prefix))
        with fewer_collections():
            async for stream, events in streams:
                if pickup := ledger._read(stream, events):
                    pickups.append(pickup)
                    if len(events) >= _LONG_STREAM:
                        ledger.long_streams[pickup.id] = len(events)
        ledger.pickups = {pickup.id: pickup for pickup in sorted(pickups, key=lambda each: each.position)}
        return ledger

    @classmethod
    def of_stream(cls, stream: str, events: list[Event]) -> Self:
        ledger = cls()
        if pickup := ledger._read(stream, events):
            ledger.pickups[pickup.id] = pickup
        return ledger

    def _read(self, stream: str, events: list[Event]) -> Pickup | None:
        try:
            return self._take_in(stream, events)
        except UNREADABLE as error:
            raise LogError(
                f"the log's stream {stream} is damaged ({error!r}). Run `ferrybus verify`."
            ) from error

    def _take_in(self, stream: str, events: list[Event]) -> Pickup | None:
        _, _, kind, key = stream.split("/")
        data = events[0].data
        if kind == "file":
            file = fold(events)
            if isinstance(file, Pickup):
                return file
            self.remembered[key] = file
        elif kind == "folder":
            self.workspaces[stream] = Workspace(stream, **data)
        elif kind == "run":
            self.unfinished_runs.append(key)
        elif kind == "sequence":
            self.counters[data.get("route", "")] = Count(data["sequence"], data.get("places", {}))
        elif kind == "content":
            self.sent[key] = Sent(**data, time=events[0].time)
        elif kind == "waiting":
            self.waiting = events[0]
        elif kind == "closed":
            self.closed = events[0]
        elif kind == "health":
            self.trouble = events[0]
        return None


async def open_file(log: LogStore, stream: str) -> Pickup | Remembered | None:
    """None once its stream has ended."""
    events = (await log.open_streams(stream, limit=1)).get(stream)
    return fold(events) if events else None


async def transfers_with_open_streams(store: LogStore, prefix: str = "") -> AsyncIterator[str]:
    after = ""
    while page := await store.open_streams(STREAMS + prefix, after=after, limit=1):
        transfer_id = next(iter(page)).split("/")[1]
        yield transfer_id
        after = f"{STREAMS}{transfer_id}/~"  # past all of its streams
