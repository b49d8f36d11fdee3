"""Counts that only ever rise. They are marks, so they outlive restarts and pruning, and all nodes agree."""

from typing import Any

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import PAGE, LogStore, Mark
from ferrybus.bus.tail import last_position
from ferrybus.service.housekeeping.reading import own_turn, place

_PLACE = "totals-place"  # also the name of the lease
_TOTALS = "totals/"  # then the name of a transfer or routine
_FAILURES = (FileEvent.FAILED, FileEvent.IN_DOUBT, "run.failed")
_TYPES = (FileEvent.DELIVERED, FileEvent.RESOLVED, "run.finished", "routine.finished", *_FAILURES)
NOTHING: Mark = {"files": 0, "bytes": 0, "failures": 0, "delivered_at": 0, "succeeded_at": 0}


async def totals(log: LogStore) -> dict[str, Mark]:
    """By name, after counting what is new."""
    if await log.read(after=await place(log, _PLACE), types=_TYPES, limit=1):
        await _count(log)
    return {name.removeprefix(_TOTALS): mark for name, mark in (await log.marks(_TOTALS)).items()}


async def _count(log: LogStore) -> None:
    async with own_turn(log, _PLACE) as lease:
        done, end = await place(log, _PLACE), await last_position(log) + 1
        known = {name: dict(mark) for name, mark in (await log.marks(_TOTALS)).items()}
        while events := await log.read(after=done, before=end, types=_TYPES, limit=PAGE):
            done = events[-1].position
            changed: dict[str, Mark] = {_PLACE: {"position": done}}
            for event in events:
                name = _TOTALS + (event.headers.get("transfer") or event.headers["routine"])
                changed[name] = known.setdefault(name, dict(NOTHING))
                _add(known[name], event)
            await log.append([], lease=lease, marks=changed)


def _add(total: dict[str, Any], event: Event) -> None:
    if event.type in _FAILURES:
        total["failures"] += 1
    elif event.type == FileEvent.DELIVERED or event.data.get("decision") == "delivered":
        total["files"] += 1
        total["bytes"] += event.data["size"] or 0
        total["delivered_at"] = event.time.timestamp()
    elif event.data.get("state") in ("succeeded", "empty"):
        total["succeeded_at"] = event.time.timestamp()
