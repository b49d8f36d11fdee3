"""Opening a stream for a file that the survey found."""

from collections.abc import Mapping
from dataclasses import replace

from ferrybus.bus.events import Event
from ferrybus.endpoints import Entry
from ferrybus.transfer.content.sequences import take_sequence_numbers
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import file_claimed, file_forgotten, file_kept
from ferrybus.transfer.record.fact import Fact, SourceRead
from ferrybus.transfer.record.intake_events import file_abandoned, file_found
from ferrybus.transfer.record.state import EndpointRecord, Hold, Naming, Pickup, Remembered
from ferrybus.transfer.record.trouble_events import file_held
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.recognition import EVENTS_AT_ONCE, Candidate


def find(run: Run, candidate: Candidate, *, with_sequence: bool) -> tuple[Pickup, list[Event | Fact]]:
    """The candidate's pickup, and what must be committed at once to name it."""
    pickup = candidate.pickup
    if pickup and pickup.naming:
        return pickup, []
    earlier = candidate.replaces
    naming = earlier.naming if isinstance(earlier, Pickup) else None
    advance: list[Event] = []
    if naming is None:
        (number,), advance = (
            take_sequence_numbers(run, 1) if with_sequence and not candidate.sent_as else ([0], [])
        )
        naming = run.new_naming(number)
    elif earlier and not earlier.version.looks_like(Version.of(candidate.entry)):
        naming = run.new_naming(naming.sequence)  # a new file, but the old one's number was never used
    pickup = pickup or _pickup_for(run, candidate)
    if isinstance(earlier, Pickup):
        pickup.numbers = earlier.numbers
    place = run.transfer.source.connection.show(candidate.path)
    facts = _opening(run, candidate, pickup, f"found {place}", naming)
    if isinstance(sent := candidate.sent_as, Pickup) and sent.reading:
        message = f"it was delivered before ({sent.id}); only its removal was lost"
        read = SourceRead(sent.reading, sent.after, sent.mode)
        facts.append(file_claimed(pickup, candidate.path, sent.archive, message, read))
    return pickup, [*advance, *facts]


def as_listed(run: Run, pickup: Pickup, candidate: Candidate) -> Pickup:
    """The pickup as the ledger has it now, with what only the listing knows."""
    pickup = run.journal.ledger.pickups.get(pickup.id, pickup)
    pickup.mode = candidate.entry.mode
    if candidate.seen_at:
        run.times.seen_at[pickup.id] = candidate.seen_at
    return pickup


async def queue_together(
    run: Run, candidates: list[Candidate], message: str = "released by a marker that it shares"
) -> None:
    """Files that share a marker are all on record before the first one takes the marker away."""
    new = [(each, _pickup_for(run, each)) for each in candidates if each.pickup is None]
    await run.journal.commit(*(e for each, pickup in new for e in _opening(run, each, pickup, message)))
    for candidate, pickup in new:
        candidate.pickup, candidate.replaces = run.journal.ledger.pickups[pickup.id], None


def caught(run: Run, earlier: Pickup, path: str, holds: Mapping[Hold, str]) -> list[Fact]:
    """Opens a stream for a newer file that was met in step 6. Its version is unknown, so it is yet to be watched."""
    pickup = Pickup(next(run.pickup_ids), earlier.name, earlier.source, path, Version(None, None))
    candidate = Candidate(pickup.name, path, Entry(pickup.file_name), holds=holds)
    message = f"it arrived during a claim, and lies at {path}"
    return _opening(run, candidate, pickup, message, source=earlier.source)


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
        events += [*_closing_earlier(each), file_kept(file, "recorded as already sent")]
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
    message: str,
    naming: Naming | None = None,
    *,
    source: EndpointRecord | None = None,
) -> list[Fact]:
    found = replace(
        pickup,
        source=source or run.transfer.source.connection.record(),
        path=candidate.path,
        version=Version.of(candidate.entry),
        marker=candidate.marker,
        naming=naming,
        checksum_file=candidate.checksum_file,
        checksum=candidate.checksum,
        envelope=candidate.envelope,
        destination=run.transfer.destination_label,
    )
    facts = [
        *_closing_earlier(candidate),
        file_found(found, message, found.destination),
    ]
    if candidate.holds:
        facts.append(file_held(found, candidate.holds))
        candidate.holds = {}
    return facts


def _closing_earlier(candidate: Candidate) -> list[Fact]:
    earlier, message = candidate.replaces, "a newer version has taken its place"
    if isinstance(earlier, Remembered):
        return [file_forgotten(earlier, message)]
    return [file_abandoned(earlier, message)] if earlier and not earlier.has_untraceable_upload else []
