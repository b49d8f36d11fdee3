"""Matching a listing against the log: a file that the log knows is not new."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ferrybus.bus.events import Event
from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.foundation import clock
from ferrybus.processing_steps.base import Checksum
from ferrybus.transfer.context import Run
from ferrybus.transfer.listing import Listing, changes_with_time
from ferrybus.transfer.reading import is_same_file
from ferrybus.transfer.state import NO_ENVELOPE, Envelope, Marker, Pickup, Remembered
from ferrybus.transfer.version import Version

# An empty listing may be a share that is not mounted. A week outlasts any holiday on which nobody notices.
FORGET_AFTER = timedelta(days=7)
EVENTS_AT_ONCE = 1000  # in a commit, for a folder of any size


@dataclass(slots=True)
class Candidate:
    """A file that may have to go."""

    name: str  # with its subfolder
    path: str
    entry: Entry
    refusal: str | None = None  # why its name cannot travel
    stray: bool = False  # it lies under a claim's name
    sent_as: Pickup | Remembered | None = None  # a stray that was sent, and only needs disposing of
    marker: Marker | None = None
    checksum_file: Marker | None = None
    checksum: Checksum | None = None
    seen_at: float | None = None  # since when a watch has seen it as it is, on the monotonic clock
    envelope: Envelope = NO_ENVELOPE
    pickup: Pickup | None = None  # an earlier run found this same file, and nothing of it has gone
    replaces: Pickup | Remembered | None = None  # an older file under this path
    spent_markers: tuple[Version, ...] = ()  # they released older files under this path that are not finished

    @property
    def released_before(self) -> Pickup | None:
        """The record of this very file. Its marker may have gone since, with another file."""
        earlier = self.replaces
        is_released = isinstance(earlier, Pickup) and (earlier.marker or earlier.checksum_file)
        if isinstance(earlier, Pickup) and is_released and earlier.version.looks_like(Version.of(self.entry)):
            return earlier  # only its mode or owner has changed
        return self.pickup


async def recognise(
    run: Run, listing: Listing, candidates: Sequence[Candidate], returned: list[Pickup]
) -> list[Candidate]:
    """The candidates that have yet to go. Brings the log's view of the others up to date."""
    ledger, address = run.journal.ledger, run.transfer.source.connection.address
    known: list[Pickup | Remembered] = [*ledger.remembered.values()]
    known += [
        each
        for each in ledger.pickups.values()
        if each.claim in (None, each.path) and not (each.replays or each.bundle)
    ]
    at_path: dict[str, list[Pickup | Remembered]] = {}
    elsewhere: dict[str, list[Pickup | Remembered]] = {}
    for file in known:
        if _address(file) == address and listing.entry(file.path):
            at_path.setdefault(file.path, []).append(file)
        elif not (isinstance(file, Pickup) and file.needs_source):
            # A host may have been renamed or a folder moved, so these are looked for by name.
            elsewhere.setdefault(file.name, []).append(file)
    being_archived = {each.archive for each in ledger.pickups.values()}
    new, seen, events = [], set(), []
    for candidate in candidates:
        if candidate.path in being_archived:
            continue
        here = at_path.get(candidate.path, [])
        for file in [*here, *(each for each in elsewhere.get(candidate.name, ()) if each.id not in seen)]:
            if isinstance(file, Pickup) and file.needs_source:
                continue
            if await _is_same(run, file, candidate):
                seen.add(file.id)
                events += _note_presence(run, file, candidate, returned)
                break
        else:
            _link_to_earlier(candidate, here)
            seen.update(each.id for each in (candidate.pickup, candidate.replaces) if each)
            new.append(candidate)
    moving = changes_with_time(run.transfer.source)
    for file in known:
        if file.id in seen:
            continue
        if isinstance(file, Pickup) and file.needs_source:
            if moving and (owed := _from_an_earlier_day(run, listing, file)):
                new.append(owed)
            else:
                events += _abandon(run, listing, file)
        else:
            events += await _note_absence(run, listing, file, moving)
    for start in range(0, len(events), EVENTS_AT_ONCE):
        await run.journal.commit(*events[start : start + EVENTS_AT_ONCE])
    return new


def _address(file: Pickup | Remembered) -> str:
    return file.address if isinstance(file, Remembered) else str(file.source["address"])


async def _is_same(run: Run, file: Pickup | Remembered, candidate: Candidate) -> bool:
    source, entry = run.transfer.source.connection, candidate.entry
    in_place = (_address(file), file.path) == (source.address, candidate.path)
    if file.vanished and in_place and Version.of(entry) != file.version:
        return False  # it was seen to be gone, and this is not that file coming back
    if isinstance(file, Remembered):
        sha256, settled = file.sha256, entry.modified_ns is not None or entry.revision is not None
    else:
        sha256, settled = file.reading and file.reading.sha256, bool(file.reading and file.reading.settled)
    try:
        return await is_same_file(
            source, candidate.path, entry, file.version, sha256, settled=settled and in_place
        )
    except (Missing, Denied):
        return True  # it cannot be sent now anyway; the next listing will tell


def _link_to_earlier(candidate: Candidate, here: Sequence[Pickup | Remembered]) -> None:
    for file in here:
        if isinstance(file, Remembered):
            candidate.replaces = file
        elif file.needs_source and file.version == Version.of(candidate.entry):
            candidate.pickup = file
        elif file.needs_source:
            candidate.replaces = file
        elif file.marker:
            candidate.spent_markers += (file.marker.version,)


def _note_presence(
    run: Run, file: Pickup | Remembered, candidate: Candidate, returned: list[Pickup]
) -> list[Event]:
    source, version = run.transfer.source.connection, Version.of(candidate.entry)
    if isinstance(file, Remembered):
        now = file._replace(address=source.address, path=candidate.path, version=version, vanished=None)
        message = "it is the same file as before, and is not sent again"
        return (
            []
            if now == file
            else [run.journal.file_event(file, "file.recognised", message, now.as_data(), effect="snapshot")]
        )
    if file.vanished:
        returned.append(file)
    if (_address(file), file.path) == (source.address, candidate.path) or file.claim:
        return []
    data = {"source": source.record(), "path": candidate.path, "version": version}
    return [
        run.journal.file_event(file, "file.relocated", f"it now lies at {source.show(candidate.path)}", data)
    ]


async def _note_absence(run: Run, listing: Listing, file: Pickup | Remembered, moving: bool) -> list[Event]:
    source = run.transfer.source.connection
    here = _address(file) == source.address
    if here and listing.entry(file.path) and isinstance(file, Remembered):
        return []  # still there, though this source no longer selects it
    if file.vanished:
        since = (
            file.vanished if isinstance(file.vanished, datetime) else datetime.fromisoformat(file.vanished)
        )
        if clock.now() - since <= FORGET_AFTER:
            return []
        # With a path such as in/%Day%, it may only be out of sight until next month.
        if not (here and not listing.covers(file.path) and await source.peek(file.path)):
            return [run.journal.file_event(file, "file.forgotten", "it has long been gone", effect="close")]
    if isinstance(file, Remembered) and (moving or (here and listing.covers(file.path))):
        data = file._replace(vanished=clock.now().isoformat()).as_data()
        return [
            run.journal.file_event(
                file, "file.vanished", "it is out of the source's sight", data, effect="snapshot"
            )
        ]
    return []


def _from_an_earlier_day(run: Run, listing: Listing, pickup: Pickup) -> Candidate | None:
    """A file that failed yesterday is still owed, though today's macros point at other names."""
    source = run.transfer.source.connection
    entry = listing.entry(pickup.path) if _address(pickup) == source.address else None
    if entry is None or entry.kind != "file":
        return None
    candidate = Candidate(pickup.name, pickup.path, entry)
    _link_to_earlier(candidate, [pickup])
    return candidate


def _abandon(run: Run, listing: Listing, pickup: Pickup) -> list[Event]:
    if any(pickup.path.startswith(folder + "/") for folder in listing.problems):
        return []
    if pickup.has_untraceable_upload:
        return []
    message = "not sent: the source no longer offers it"
    return [run.journal.file_event(pickup, "file.abandoned", message, level="warning", effect="close")]
