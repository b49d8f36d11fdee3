"""Matching a listing against the log: a file that the log knows is not new."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.foundation import clock
from ferrybus.foundation.names import folder_of
from ferrybus.processing_steps.base import Checksum
from ferrybus.transfer import hidden_names
from ferrybus.transfer.content.reading import is_same_file
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import file_forgotten, file_recognised, file_vanished
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.intake_events import file_abandoned, file_relocated, file_returned
from ferrybus.transfer.record.state import NO_ENVELOPE, Envelope, Hold, Marker, Pickup, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.listing import Listing, changes_with_time

# A file that has left may come back. While its folder shows no other file, the storage itself may be away.
FORGET_AFTER = timedelta(days=7)
FORGET_UNSEEN_AFTER = timedelta(days=400)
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
    is_vouched_for: bool = False  # by a marker that has released no earlier file
    marker_is_stale: bool = False  # there is one, but the file was written after it
    first_versions: tuple[str, str] | None = None  # its own and its marker's, when that first seemed stale
    is_unfinished: bool = False  # it stands still, but its producer is not done
    holds: Mapping[Hold, str] = field(default_factory=dict)  # it goes on record as held

    @property
    def released_before(self) -> Pickup | None:
        """The record of this very file. Its marker may have gone since, with another file."""
        earlier = self.replaces
        if not (isinstance(earlier, Pickup) and earlier.path == self.path):
            return self.pickup
        is_same = earlier.version.looks_like(Version.of(self.entry))  # only its mode or owner has changed
        return earlier if is_same and (earlier.marker or earlier.checksum_file) else self.pickup


async def recognise(
    run: Run, listing: Listing, candidates: Sequence[Candidate], returned: list[Pickup]
) -> list[Candidate]:
    """The candidates that have yet to go. Brings the log's view of the others up to date."""
    ledger, address = run.journal.ledger, run.transfer.source.connection.address
    known: list[Pickup | Remembered] = [
        each for each in ledger.remembered.values() if not each.recheck or _is_listed(run, listing, each)
    ]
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
        else:  # a host may have been renamed or a folder moved, so these are looked for by name
            elsewhere.setdefault(file.name, []).append(file)
    being_archived = {each.archive for each in ledger.pickups.values()}
    new, seen, events = [], set(), []
    for candidate in candidates:
        if candidate.path in being_archived:
            continue
        here = at_path.get(candidate.path, [])
        moved = [each for each in elsewhere.get(candidate.name, ()) if each.id not in seen]
        for file in [*here, *moved]:
            if not _is_owed(file) and await _is_same(run, file, candidate):
                seen.add(file.id)
                events += _note_presence(run, file, candidate, returned)
                break
        else:
            version = Version.of(candidate.entry)
            events += _link_to_earlier(
                run,
                candidate,
                here or [each for each in moved if _is_owed(each) and each.version.looks_like(version)],
            )
            seen.update(
                each.id for each in (*filter(_is_owed, here), candidate.pickup, candidate.replaces) if each
            )
            new.append(candidate)
    moving, in_use = changes_with_time(run.transfer.source), _folders_in_use(candidates)
    for file in known:
        if file.id in seen:
            continue
        if isinstance(file, Pickup) and file.needs_source and (owed := _out_of_sight(run, listing, file)):
            events += _link_to_earlier(run, owed, [file])
            new.append(owed)
        elif file.vanished:
            events += await _forget_if_long_gone(run, listing, file, in_use)
        elif isinstance(file, Remembered):
            events += _note_absence(run, listing, file, moving)
        elif file.needs_source:
            events += _abandon(listing, file)
    for start in range(0, len(events), EVENTS_AT_ONCE):
        await run.journal.commit(*events[start : start + EVENTS_AT_ONCE])
    return new


def is_followed(run: Run, pickup: Pickup) -> bool:
    """Whether it is still owed when the source no longer shows it: its date has passed, or we put it where it is."""
    is_ours = hidden_names.parse(posixpath.basename(pickup.path)) or pickup.is_partial
    return bool(is_ours) or changes_with_time(run.transfer.source)


def _is_owed(file: Pickup | Remembered) -> bool:
    return isinstance(file, Pickup) and file.needs_source


def _is_listed(run: Run, listing: Listing, file: Pickup | Remembered) -> bool:
    return _address(file) == run.transfer.source.connection.address and listing.entry(file.path) is not None


def _address(file: Pickup | Remembered) -> str:
    return file.address if isinstance(file, Remembered) else str(file.source["address"])


async def _is_same(run: Run, file: Pickup | Remembered, candidate: Candidate) -> bool:
    source, entry = run.transfer.source.connection, candidate.entry
    in_place = (_address(file), file.path) == (source.address, candidate.path)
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


def _link_to_earlier(run: Run, candidate: Candidate, earlier: Sequence[Pickup | Remembered]) -> list[Fact]:
    """A file that comes back is in the state in which it left."""
    version, events = Version.of(candidate.entry), []
    for file in earlier:
        if isinstance(file, Remembered):
            candidate.replaces = file
        elif not file.needs_source:
            continue
        elif file.vanished and not (file.version.looks_like(version) or file.is_partial):
            events.append(file_forgotten(file, "another file has taken its place"))
        else:
            if file.vanished:
                events.append(file_returned(file))
            in_place = (_address(file), file.path) == (run.transfer.source.connection.address, candidate.path)
            if in_place and file.version == version:
                candidate.pickup = file
            else:
                candidate.replaces = file
    return events


def _note_presence(
    run: Run, file: Pickup | Remembered, candidate: Candidate, returned: list[Pickup]
) -> list[Fact]:
    source, version = run.transfer.source.connection, Version.of(candidate.entry)
    if isinstance(file, Remembered):
        now = file._replace(address=source.address, path=candidate.path, version=version, vanished=None)
        message = "it is the same file as before, and is not sent again"
        return [] if now == file else [file_recognised(now, message)]
    if file.vanished:
        returned.append(file)
    if (_address(file), file.path) == (source.address, candidate.path) or file.claim:
        return []
    message = f"it now lies at {source.show(candidate.path)}"
    return [file_relocated(file, message, source.record(), candidate.path, version)]


def _note_absence(run: Run, listing: Listing, file: Remembered, moving: bool) -> list[Fact]:
    here = _address(file) == run.transfer.source.connection.address
    if _is_listed(run, listing, file) or not (moving or (here and listing.covers(file.path))):
        return []  # it may be there, though this source no longer selects it
    return [file_vanished(file._replace(vanished=clock.now().isoformat()), "it is out of the source's sight")]


def _folders_in_use(candidates: Sequence[Candidate]) -> set[str]:
    """Those that show a file, or hold a folder that does."""
    folders = {folder_of(each.path) for each in candidates}
    above = folders
    while above := {folder_of(each) for each in above} - folders:
        folders |= above
    return folders


async def _forget_if_long_gone(
    run: Run, listing: Listing, file: Pickup | Remembered, in_use: set[str]
) -> list[Fact]:
    assert file.vanished
    since = file.vanished if isinstance(file.vanished, datetime) else datetime.fromisoformat(file.vanished)
    folder = folder_of(file.path)
    while folder not in listing.folders and folder != folder_of(folder):
        folder = folder_of(folder)
    is_there = not listing.failed_at(file.path) and (
        folder in in_use if folder in listing.folders else in_use
    )
    if clock.now() - since <= (FORGET_AFTER if is_there else FORGET_UNSEEN_AFTER):
        return []
    source = run.transfer.source.connection
    # With a path such as in/%Day%, it may only be out of sight until next month.
    is_here = not _is_owed(file) and _address(file) == source.address
    if is_here and (
        listing.entry(file.path) or (not listing.covers(file.path) and await source.peek(file.path))
    ):
        return []
    return [file_forgotten(file, "it has long been gone")]


def _out_of_sight(run: Run, listing: Listing, pickup: Pickup) -> Candidate | None:
    entry = listing.entry(pickup.path) if _is_listed(run, listing, pickup) else None
    if entry is None or entry.kind != "file" or not is_followed(run, pickup):
        return None
    if run.transfer.source.excluder(run.macros)(pickup.file_name):
        return None
    return Candidate(pickup.name, pickup.path, entry)


def _abandon(listing: Listing, pickup: Pickup) -> list[Fact]:
    """Its stream stays open: a server whose disk is not mounted looks just the same."""
    if listing.failed_at(pickup.path) or pickup.has_untraceable_upload:
        return []
    return [file_abandoned(pickup, "not sent: the source no longer offers it", "warning", may_return=True)]
