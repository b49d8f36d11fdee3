"""The events of finding a file, reading it and planning its deliveries, and what each does to its pickup."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_args

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event, Level
from ferrybus.bus.trail.records import PROVENANCE
from ferrybus.foundation.text import byte_size
from ferrybus.processing_steps.base import Checksum
from ferrybus.transfer.record.fact import Fact, SourceRead, data_of
from ferrybus.transfer.record.provenance import receiver_of
from ferrybus.transfer.record.snapshots import as_plain
from ferrybus.transfer.record.state import (
    NO_ENVELOPE,
    Delivery,
    EndpointRecord,
    Envelope,
    Hold,
    Marker,
    Naming,
    Pickup,
    Planned,
)
from ferrybus.transfer.record.version import Version

OPENING_EVENTS = (FileEvent.QUEUED, FileEvent.FOUND)


def file_found(pickup: Pickup, message: str, destination: str | None = None) -> Fact:
    """The pickup as it is given. One that has no naming yet is only queued."""
    data: dict[str, Any] = {
        "source": pickup.source,
        "path": pickup.path,
        "version": pickup.version,
        "marker": pickup.marker,
        "naming": pickup.naming and pickup.naming._asdict(),
    }
    if destination is not None:
        data["destination"] = destination
    if pickup.checksum_file:
        data |= {"checksum_file": pickup.checksum_file, "checksum": pickup.checksum}
    if any(pickup.envelope):
        data["envelope"] = pickup.envelope._asdict()
    if pickup.numbers:
        data["numbers"] = pickup.numbers
    if pickup.bundle:
        data |= {"bundle": pickup.bundle, "failures": pickup.failures}
    return Fact(pickup, FileEvent.FOUND if pickup.naming else FileEvent.QUEUED, message, data)


def file_relocated(pickup: Pickup, message: str, source: EndpointRecord, path: str, version: Version) -> Fact:
    return Fact(pickup, FileEvent.RELOCATED, message, {"source": source, "path": path, "version": version})


def file_progressed(pickup: Pickup, offset: int, sha256_so_far: str) -> Fact:
    data = {"offset": offset, "sha256_so_far": sha256_so_far}
    return Fact(pickup, FileEvent.PROGRESSED, f"{byte_size(offset)} read", data)


def file_spooled(pickup: Pickup, read: SourceRead) -> Fact:
    return Fact(pickup, FileEvent.SPOOLED, "stored a copy", data_of(read) | {"sha256": read.reading.sha256})


def file_planned(
    pickup: Pickup,
    message: str,
    plan: Mapping[str, Planned],
    read: SourceRead | None = None,
    *,
    parts: Sequence[str] = (),
    waived: Collection[Hold] = (),
    numbers: Mapping[str, Sequence[int]] = {},
) -> Fact:
    """`parts` and `waived` are a bundle's."""
    data = _plan(plan, numbers) | data_of(read)
    if parts:
        data |= {"parts": parts, "waived": sorted(waived)}
    return Fact(pickup, FileEvent.PLANNED, message, data)


def file_prepared(
    pickup: Pickup,
    message: str,
    route: str,
    plan: Mapping[str, Planned],
    numbers: Mapping[str, Sequence[int]],
) -> Fact:
    """What a route's steps have made takes the place of all that was planned for that destination."""
    return Fact(pickup, FileEvent.PREPARED, message, {"route": route} | _plan(plan, numbers))


def _plan(plan: Mapping[str, Planned], numbers: Mapping[str, Sequence[int]]) -> dict[str, Any]:
    return {"plan": {key: each._asdict() for key, each in plan.items()}} | (
        {"numbers": numbers} if numbers else {}
    )


def file_bundled(pickup: Pickup, read: SourceRead, bundle: Pickup, deliveries: Sequence[str]) -> Fact:
    data = data_of(read) | {"bundle_id": bundle.id, "deliveries": deliveries, "sha256": read.reading.sha256}
    return Fact(
        pickup, FileEvent.BUNDLED, f"it goes in the {bundle.bundle} {bundle.name} ({bundle.id})", data
    )


def file_carried(pickup: Pickup, message: str, bundle: Pickup, paths: Sequence[str]) -> Fact:
    data = {"bundle_id": bundle.id, "paths": paths}
    receiver = {"receiver": receiver_of(bundle, bundle.deliveries.values())}
    return Fact(pickup, FileEvent.CARRIED, message, data | {PROVENANCE: receiver})


def file_replayed(pickup: Pickup, of: str, by: str, reason: str) -> Fact:
    return Fact(
        pickup, FileEvent.REPLAYED, f"{by} replays it: {reason}", {"of": of, "by": by, "reason": reason}
    )


def file_abandoned(pickup: Pickup, message: str, level: Level = "info", *, may_return: bool = False) -> Fact:
    return Fact(pickup, FileEvent.ABANDONED, message, level=level, effect="add" if may_return else "close")


def file_returned(pickup: Pickup) -> Fact:
    return Fact(pickup, FileEvent.RETURNED, "the source offers it again")


def file_summarised(pickup: Pickup) -> Fact:
    data = {"summary": as_plain(pickup)}
    return Fact(pickup, FileEvent.SUMMARISED, "its state so far is summarised", data, effect="snapshot")


def apply(pickup: Pickup, event: Event) -> None:
    data = event.data
    if "numbers" in data:
        pickup.numbers = {**pickup.numbers, **data["numbers"]}
    match event.type:
        case FileEvent.QUEUED | FileEvent.FOUND:
            _locate(pickup, data)
            pickup.marker = data["marker"] and Marker(data["marker"][0], Version(*data["marker"][1]))
            pickup.naming = data["naming"] and Naming(**data["naming"])
            pickup.envelope = Envelope(**data["envelope"]) if "envelope" in data else NO_ENVELOPE
            pickup.bundle, pickup.failures = data.get("bundle", ""), data.get("failures", pickup.failures)
            pickup.destination = data.get("destination")
            if beside := data.get("checksum_file"):
                pickup.checksum_file = Marker(beside[0], Version(*beside[1]))
                pickup.checksum = Checksum(*data["checksum"])
        case FileEvent.RELOCATED:
            pickup.first_modified_ns = pickup.first_modified_ns or pickup.version.modified_ns
            _locate(pickup, data)
        case FileEvent.PROGRESSED:
            pickup.checkpoints.append((data["offset"], data["sha256_so_far"]))
        case FileEvent.SPOOLED:
            pickup.spooled = True
        case FileEvent.PLANNED:
            pickup.planned, pickup.deliveries = True, _deliveries(data)
            if "parts" in data:
                pickup.parts, pickup.plan_is_final = data["parts"], True
                pickup.waived = frozenset(data.get("waived", ()))
        case FileEvent.PREPARED:
            others = {key: each for key, each in pickup.deliveries.items() if each.member != data["route"]}
            pickup.deliveries = others | _deliveries(data)
        case FileEvent.BUNDLED:
            pickup.bundled_in, pickup.bundled_as = data["bundle_id"], data["deliveries"]
            pickup.planned, pickup.deliveries = False, {}
            pickup.clear_failures()
        case FileEvent.CARRIED:
            pickup.planned, pickup.carried = True, bool(data["paths"])
        case FileEvent.REPLAYED:
            pickup.replays, pickup.plan_is_final = data["of"], True
            pickup.waived = frozenset(get_args(Hold))
        case FileEvent.ABANDONED:
            pickup.vanished, pickup.planned, pickup.deliveries = event.time, False, {}
        case FileEvent.RETURNED:
            pickup.vanished = None


def _deliveries(data: Mapping[str, Any]) -> dict[str, Delivery]:
    return {key: Delivery(key, planned=Planned(**each)) for key, each in data["plan"].items()}


def _locate(pickup: Pickup, data: Mapping[str, Any]) -> None:
    pickup.source, pickup.version = data["source"], Version(*data["version"])
    pickup.path = data["path"].removeprefix("./")  # as a listing has it; before format 3, claims had that
