"""Opening a stream for a file that the survey found."""

from collections.abc import Mapping, Sequence
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.endpoints import Entry
from ferrybus.transfer.content.plans import take_sequence_numbers
from ferrybus.transfer.context import Run
from ferrybus.transfer.holds import held_event
from ferrybus.transfer.record.state import EndpointRecord, Hold, Naming, Pickup, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.recognition import EVENTS_AT_ONCE, Candidate


async def take_in(run: Run, candidate: Candidate) -> Pickup:
    """The candidate's pickup, named and on record."""
    return (await take_in_together(run, [candidate], with_sequence=True))[0]


async def take_in_together(run: Run, candidates: Sequence[Candidate], *, with_sequence: bool) -> list[Pickup]:
    taken = [_taking_in(run, each, with_sequence) for each in candidates]
    await run.journal.commit(*(event for _, events in taken for event in events))
    pickups = [run.journal.ledger.pickups.get(pickup.id, pickup) for pickup, _ in taken]
    for candidate, pickup in zip(candidates, pickups, strict=True):
        pickup.mode = candidate.entry.mode
        if candidate.seen_at:
            run.seen_at[pickup.id] = candidate.seen_at
    return pickups


def _taking_in(run: Run, candidate: Candidate, with_sequence: bool) -> tuple[Pickup, list[Event]]:
    pickup = candidate.pickup
    if pickup and pickup.naming:
        return pickup, []
    earlier = candidate.replaces
    naming = earlier.naming if isinstance(earlier, Pickup) else None
    events: list[Event] = []
    if naming is None:
        (number,), events = (
            take_sequence_numbers(run, 1) if with_sequence and not candidate.sent_as else ([0], [])
        )
        naming = run.new_naming(number)
    elif earlier and not earlier.version.looks_like(Version.of(candidate.entry)):
        naming = run.new_naming(naming.sequence)  # a new file, but the old one's number was never used
    pickup = pickup or _pickup_for(run, candidate)
    place = run.transfer.source.connection.show(candidate.path)
    events += _opening(run, candidate, pickup, "file.found", f"found {place}", naming)
    if isinstance(sent := candidate.sent_as, Pickup) and sent.reading:
        facts = {"claim": candidate.path, "archive": sent.archive, "after": sent.after}
        message = f"it was delivered before ({sent.id}); only its removal was lost"
        events.append(
            run.journal.file_event(
                pickup, "file.claimed", message, facts | {"reading": sent.reading._asdict()}
            )
        )
    return pickup, events


async def queue_together(
    run: Run, candidates: list[Candidate], message: str = "released by a marker that it shares"
) -> None:
    """Files that share a marker are all on record before the first one takes the marker away."""
    new = [(each, _pickup_for(run, each)) for each in candidates if each.pickup is None]
    await run.journal.commit(
        *(e for each, pickup in new for e in _opening(run, each, pickup, "file.queued", message))
    )
    for candidate, pickup in new:
        candidate.pickup, candidate.replaces = run.journal.ledger.pickups[pickup.id], None


def caught(run: Run, earlier: Pickup, path: str, holds: Mapping[Hold, str]) -> list[Event]:
    """Opens a stream for a newer file that was met in step 6. Its version is unknown, so it is yet to be watched."""
    pickup = Pickup(next(run.pickup_ids), earlier.name, earlier.source, path, Version(None, None))
    candidate = Candidate(pickup.name, path, Entry(pickup.file_name), holds=holds)
    message = f"it arrived during a claim, and lies at {path}"
    return _opening(run, candidate, pickup, "file.queued", message, source=earlier.source)


async def record_as_sent(run: Run, candidates: list[Candidate]) -> None:
    """For `run --baseline`."""
    events = []
    for each in candidates:
        file = Remembered(
            id=each.pickup.id if each.pickup else next(run.pickup_ids),
            name=each.name,
            address=run.transfer.source.connection.address,
            path=each.path,
            version=Version.of(each.entry),
            sha256=None,
            why="baseline",
            marker=each.marker and each.marker.version,
        )
        message = "recorded as already sent"
        events += _closing_earlier(run, each)
        events.append(run.journal.file_event(file, "file.kept", message, file.as_data(), effect="snapshot"))
        if len(events) >= EVENTS_AT_ONCE:
            await run.journal.commit(*events)
            events = []
    await run.journal.commit(*events)


def _pickup_for(run: Run, candidate: Candidate) -> Pickup:
    """A new mode, owner or inode must not free a file of its hold, or of the day on which it was found."""
    earlier = candidate.replaces
    is_same = isinstance(earlier, Pickup) and (
        earlier.version.looks_like(Version.of(candidate.entry)) and (earlier.held or not earlier.naming)
    )
    if isinstance(earlier, Pickup) and (is_same or earlier.is_partial):
        candidate.replaces = None
        return earlier
    source = run.transfer.source.connection.record()
    return Pickup(next(run.pickup_ids), candidate.name, source, candidate.path, Version.of(candidate.entry))


def _opening(
    run: Run,
    candidate: Candidate,
    pickup: Pickup,
    type: str,
    message: str,
    naming: Naming | None = None,
    *,
    source: EndpointRecord | None = None,
) -> list[Event]:
    data: dict[str, Any] = {
        "source": source or run.transfer.source.connection.record(),
        "path": candidate.path,
        "version": Version.of(candidate.entry),
    }
    data |= {"marker": candidate.marker, "naming": naming and naming._asdict()}
    if only := run.transfer.destinations.get(""):
        data["destination"] = only.connection.label
    if candidate.checksum_file:
        data |= {"checksum_file": candidate.checksum_file, "checksum": candidate.checksum}
    if any(candidate.envelope):
        data["envelope"] = candidate.envelope._asdict()
    events = [*_closing_earlier(run, candidate), run.journal.file_event(pickup, type, message, data)]
    if candidate.holds:
        events.append(held_event(run.journal, pickup, candidate.holds))
        candidate.holds = {}
    return events


def _closing_earlier(run: Run, candidate: Candidate) -> list[Event]:
    earlier = candidate.replaces
    if earlier is None or (isinstance(earlier, Pickup) and earlier.has_untraceable_upload):
        return []
    type = "file.forgotten" if isinstance(earlier, Remembered) else "file.abandoned"
    return [run.journal.file_event(earlier, type, "a newer version has taken its place", effect="close")]
