"""Checking that the log tells a story which the protocol allows."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from ferrybus.bus.content import ContentError
from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.transfer.context import Storage
from ferrybus.transfer.record.fold import apply, fold
from ferrybus.transfer.record.intake_events import OPENING_EVENTS
from ferrybus.transfer.record.ledger import STREAMS, UNREADABLE, spool_holder
from ferrybus.transfer.record.state import Pickup

# The states that a delivery may be in when each of these events comes.
_ALLOWED = {
    FileEvent.UPLOADING: {"pending"},
    FileEvent.STAGED: {"pending", "staged"},
    FileEvent.SKIPPED: {"pending"},
    FileEvent.DELIVERED: {"staged"},
    FileEvent.WITHDRAWING: {"staged"},
    FileEvent.WITHDRAWN: {"pending", "staged", "withdrawing"},
    FileEvent.IN_DOUBT: {"staged", "withdrawing"},
    FileEvent.RESOLVED: {"staged", "withdrawing", "in_doubt"},
}
_ONLY_WHEN_COMPLETE = {
    FileEvent.CLAIMING,
    FileEvent.CLAIMED,
    FileEvent.ARCHIVING,
    FileEvent.DISPOSED,
    FileEvent.VANISHED,
}


@dataclass
class Verdict:
    events: int = 0
    files: int = 0
    violations: list[str] = field(default_factory=list)


async def verify(storage: Storage) -> Verdict:
    verdict = Verdict(violations=await storage.log.find_damage())
    pickups: dict[str, Pickup | None] = {}  # by open stream; None for a remembered file
    running: dict[str, str] = {}  # the latest run of each transfer
    superseded: set[tuple[str, str]] = set()  # not all other runs: pruning may have taken a later run's start
    async for event in storage.log.read_all():
        verdict.events += 1
        if not (event.stream and event.stream.startswith(STREAMS)):
            continue
        run_id, problem = event.headers.get("run"), None
        try:
            _, transfer_id, kind, _ = event.stream.split("/")
            if event.type == "run.started" and run_id:
                superseded.add((transfer_id, running.get(transfer_id, "")))
                superseded.discard((transfer_id, run_id))
                running[transfer_id] = run_id
            elif kind == "file":
                verdict.files += event.stream not in pickups
                problem = _follow(pickups, event.stream, event)
                if event.type in (*_ALLOWED, FileEvent.PREPARED) and (transfer_id, run_id) in superseded:
                    problem = "it comes from a run that had been superseded"
        except UNREADABLE as error:
            problem = f"it is damaged ({error!r})"
        if problem:
            verdict.violations.append(f"event {event.position} ({event.type}, {event.stream}): {problem}")
    for stream, pickup in pickups.items():
        if pickup and not (pickup.complete or pickup.vanished):
            verdict.violations += [each async for each in _missing_content(storage, stream, pickup)]
    return verdict


def _follow(pickups: dict[str, Pickup | None], stream: str, event: Event) -> str | None:
    pickup, problem = pickups.get(stream), None
    if pickup:
        problem = _objection(pickup, event)
        apply(pickup, event)
    elif event.type in (*OPENING_EVENTS, FileEvent.SUMMARISED) and stream not in pickups:
        opened = fold([event])
        pickups[stream] = opened if isinstance(opened, Pickup) else None
    elif event.effect == "add" or (stream not in pickups and event.effect == "close"):
        problem = "its file is not on its way"
    if event.effect == "snapshot":
        fold([event])
        pickups[stream] = pickups.get(stream) if event.type == FileEvent.SUMMARISED else None
    elif event.effect == "close":
        pickups.pop(stream, None)
    return problem


def _objection(pickup: Pickup, event: Event) -> str | None:
    data = event.data
    if event.type in _ALLOWED:
        delivery = pickup.delivery(data["delivery"])
        given_up = data.get("decision") == "discard" and not delivery.done
        if delivery.state not in _ALLOWED[event.type] and not given_up:
            return f"the delivery was {delivery.state}"
        staged = delivery.staged
        if (
            staged
            and "attempt" in data
            and (data["attempt"], data["sha256"]) != (staged.attempt, staged.sha256)
        ):
            return "it is not the file that was staged"
    if event.type == FileEvent.PREPARED:
        replaced = [each for each in pickup.deliveries.values() if each.member == data["route"]]
        if not (replaced and all(each.awaits_steps for each in replaced)):
            return "that route did not await its steps"
    resumes_disposal = event.type == FileEvent.CLAIMED and "reading" in data and not pickup.deliveries
    if event.type in _ONLY_WHEN_COMPLETE and not (pickup.complete or resumes_disposal):
        return "the file had not been delivered"
    if (
        event.type == FileEvent.DISPOSED
        and data["action"] in ("deleted", "archived", "rejected")
        and not pickup.claim
    ):
        return "the source had not been claimed"
    if event.type in (FileEvent.ABANDONED, FileEvent.BUNDLED, FileEvent.REJECTED) and not pickup.untouched:
        return "a delivery was under way"
    if event.type == FileEvent.CARRIED and data["bundle_id"] != pickup.bundled_in:
        return "it was not in that batch or set"
    return None


async def _missing_content(storage: Storage, stream: str, pickup: Pickup) -> AsyncIterator[str]:
    needed = {each.planned.sha256 for each in pickup.deliveries.values() if each.planned and not each.done}
    if pickup.spooled and pickup.reading:
        needed.add(pickup.reading.sha256)
    for sha256 in needed:
        try:
            async for _ in storage.content.read(spool_holder(stream.split("/")[1], pickup.id), sha256):
                pass
        except ContentError as error:
            if await storage.log.open_streams(stream):  # else a run has finished the file meanwhile
                yield f"{pickup.name} ({stream}): {error}"
