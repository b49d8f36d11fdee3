"""From a file's events to its state. All of it is pure."""

import sys
from collections.abc import Sequence

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.transfer.record import (
    approval_events,
    delivery_events,
    disposal_events,
    intake_events,
    trouble_events,
)
from ferrybus.transfer.record.snapshots import from_plain
from ferrybus.transfer.record.state import Pickup, Recheck, Remembered
from ferrybus.transfer.record.version import Reading, Version


def fold(events: Sequence[Event]) -> Pickup | Remembered:
    first, data = events[0], events[0].data
    if first.type == FileEvent.SUMMARISED:
        pickup: Pickup = from_plain(Pickup, data["summary"])
    elif first.effect == "snapshot":
        return _remembered(first)
    else:
        pickup = Pickup(
            first.headers["pickup"], data["source_name"], data["source"], data["path"], Version(0, 0)
        )
        pickup.found_at, pickup.position = first.time, first.position
    for event in events:
        apply(pickup, event)
    return pickup


def apply(pickup: Pickup, event: Event) -> None:
    if event.type == FileEvent.SUMMARISED:
        return
    data, pickup.last_seen = event.data, event.time
    if "reading" in data:
        pickup.reading, pickup.after = Reading(**data["reading"]), data["after"]
        pickup.mode = data.get("mode", pickup.mode)
    for family in (intake_events, delivery_events, disposal_events, trouble_events, approval_events):
        family.apply(pickup, event)
    if pickup.lone_tries and _has_survived_its_steps(pickup, event):
        pickup.lone_tries = 0


def _has_survived_its_steps(pickup: Pickup, event: Event) -> bool:
    if "reading" in event.data or event.type in (FileEvent.PREPARED, FileEvent.STAGED):
        return not any(each.awaits_steps for each in pickup.deliveries.values())
    return event.type == "step.failed"


def _remembered(snapshot: Event) -> Remembered:
    facts = snapshot.data["remember"]
    versions = {key: Version(*facts[key]) for key in ("version", "marker", "checksum_file") if facts.get(key)}
    alike = {key: sys.intern(facts[key]) for key in ("address", "why")}  # there may be 100,000 of them
    recheck = {"recheck": Recheck(*facts["recheck"])} if facts.get("recheck") else {}
    return Remembered(**facts | versions | alike | recheck)
