"""Step 1: which files in the source are new, and which of those are ready."""

import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

from ferrybus.endpoints import Entry
from ferrybus.foundation import clock
from ferrybus.foundation.garbage import fewer_collections
from ferrybus.foundation.names import folder_of, why_unsafe
from ferrybus.foundation.text import count
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination.leftovers import describe_foreign
from ferrybus.transfer.record.state import Hold, Pickup
from ferrybus.transfer.source.checksum_files import find_checksum_files, read_checksum_file
from ferrybus.transfer.source.dates import earlier_dates, note_dates
from ferrybus.transfer.source.intake import queue_together
from ferrybus.transfer.source.listing import (
    Listing,
    changes_with_time,
    join,
    list_source,
    look_also_at,
    respell_archives,
)
from ferrybus.transfer.source.markers import find_markers, marker_path, markers_in, spent_markers
from ferrybus.transfer.source.readiness import find_open_despite_marker, find_unfinished
from ferrybus.transfer.source.rechecks import find_late_writes, pending_rechecks
from ferrybus.transfer.source.recognition import Candidate, is_followed, recognise
from ferrybus.transfer.source.selection import marker_selector
from ferrybus.transfer.source.sets import FileSet, describe_wait, find_sets
from ferrybus.transfer.source.stray_claims import stray_claim
from ferrybus.transfer.source.waiting import report_waiting

AFTER_RESTORE: dict[Hold, str] = {
    "unknown": "it was in the source when the log was restored, and may have been sent or discarded before"
}


@dataclass
class Survey:
    """What a look at the source has found to do."""

    ready: list[Candidate] = field(default_factory=list)  # in the order in which they go
    waiting: int = 0
    missing: list[str] = field(default_factory=list)  # of `files`
    returned: list[Pickup] = field(default_factory=list)  # delivered, vanished, and now back
    blocked_sessions: set[str] = field(default_factory=set)  # an earlier message of each is unsettled
    problems: list[str] = field(default_factory=list)
    foreign: list[Candidate] = field(default_factory=list)  # the claims of other logs and transfers

    sets: list[FileSet] = field(default_factory=list)  # whole; their files are in `ready` too

    def shared_markers(self) -> list[Candidate]:
        """Files that have a marker or a checksum file in common."""
        marked = [file for file in self.ready if file.marker or file.checksum_file]
        needs = [{each.path for each in (file.marker, file.checksum_file) if each} for file in marked]
        users = Counter(path for paths in needs for path in paths)
        return [
            file for file, paths in zip(marked, needs, strict=True) if any(users[each] > 1 for each in paths)
        ]


class Look(NamedTuple):
    """One listing of the source, as far as it is judged."""

    began: float  # on the monotonic clock
    listing: Listing
    candidates: list[Candidate]
    unproved: list[Candidate]  # nothing vouches for these
    unmarked: set[str]  # the paths that lack a marker or a checksum file
    lacks_checksum_files: bool


class Stillness:
    """Tells which files have not stood still for `quiet_for`. This one waits, and looks again."""

    sees_checksum_files = True

    async def find_restless(self, run: Run, look: Look) -> set[str]:
        """Only our own clock is used, so the server's may be wrong."""
        files = [each for each in look.unproved if each.path not in look.unmarked]
        quiet_for = run.transfer.source.settings.quiet_for
        if not (files and quiet_for):
            return set()
        if quiet_for >= 1:
            run.observer.note(
                f"waiting {quiet_for:g} s to see that {count(len(files), 'file')} will not change"
            )
        await run.pause_until_listed_for(quiet_for)
        again = await _look(run)
        return {each.path for each in files if again.entry(each.path) != each.entry}

    def note_unfinished(self, paths: set[str]) -> None:
        """These stand still, but their producers are not done."""


async def survey(
    run: Run, *, wait: bool = True, baseline: bool = False, stillness: Stillness | None = None
) -> Survey:
    began = time.monotonic()
    with fewer_collections():
        listing, candidates = await _find_new(run, result := Survey())
    _sort(run, candidates)
    unmarked, restless = await _find_unready(
        run, listing, candidates, began, stillness or Stillness(), wait=wait, baseline=baseline
    )
    whole = [each for each in candidates if each.path not in unmarked and each.path not in restless]
    if baseline:
        run.journal.memory.restored_at = None
    elif run.journal.memory.restored_at and candidates:
        _hold_after_restore(run, listing, candidates, whole)
    await _put_on_record(run, [] if baseline else whole)
    settings, has_sets = run.transfer.settings, run.transfer.source.settings.set and not baseline
    for each in candidates:
        if each.path not in unmarked and each.path not in restless:
            result.ready.append(each)
        elif not (baseline or has_sets) and (
            settings.on_error == "stop" or (settings.order != "any" and each.path in restless)
        ):
            break  # the files after it must not overtake it
    details = await _keep_whole_sets(run, listing, candidates, result) if has_sets else []
    if has_sets:
        unmarked = {each.path for each in candidates} - {each.path for each in result.ready} - restless
    left = [[each for each in candidates if each.path in paths] for paths in (unmarked, restless)]
    await report_waiting(run, left[0], left[1], result.foreign, details)
    note_dates(run, listing, candidates, left[0] + left[1])
    await run.journal.save_memory()
    result.waiting = len(candidates) - len(result.ready)
    return result


async def _find_unready(
    run: Run,
    listing: Listing,
    candidates: list[Candidate],
    began: float,
    stillness: Stillness,
    *,
    wait: bool,
    baseline: bool,
) -> tuple[set[str], set[str]]:
    """The paths that lack a marker or a checksum file, and those that may still be being written."""
    source = run.transfer.source
    unreleased = find_markers(run, listing, candidates) if source.settings.marker else []
    unread, lacking = find_checksum_files(run, listing, candidates) if source.checksum_file else ({}, [])
    unmarked = {each.path for each in unreleased + lacking}
    unproved = [each for each in candidates if not (each.pickup or each.refusal or each.is_vouched_for)]
    if stillness.sees_checksum_files:
        # One that is not the marker too must stand still, or half of it could condemn a good file.
        markers = {each.marker.path for each in candidates if each.marker}
        unproved += [each for each in unread.values() if each.path not in markers]
    look = Look(began, listing, candidates, unproved, unmarked, bool(lacking))
    restless = await stillness.find_restless(run, look) if wait else set()
    still = [each for each in unproved if not (baseline or each.path in unmarked or each.path in restless)]
    unfinished = await find_unfinished(run, still)
    unfinished |= set() if baseline else await find_open_despite_marker(run, candidates)
    restless |= unfinished
    stillness.note_unfinished(unfinished)
    restless |= {path for path, beside in unread.items() if beside.path in restless}
    restless -= {beside.path for beside in unread.values()}
    for each in candidates if wait else ():
        is_due = each.path in unread and each.path not in unmarked and each.path not in restless
        if is_due and not await read_checksum_file(run, each, unread[each.path]):
            unmarked.add(each.path)
    return unmarked, restless


async def _find_new(run: Run, result: Survey) -> tuple[Listing, list[Candidate]]:
    """The files that have yet to go. Those that are to be held at once are on record."""
    source = run.transfer.source
    listing = await _look_after_markers(run)
    has_files = any(each.kind == "file" for _, each in listing.entries())
    if has_files and await respell_archives(source):
        listing = await _look_after_markers(run)
    run.times.listed_at = time.monotonic()
    result.problems = list(listing.problems.values())
    result.missing = [path for path in listing.scopes[0].named if listing.entry(path) is None]
    await queue_together(run, await find_late_writes(run, listing), "it has grown since it was read")
    candidates = await recognise(run, listing, await _candidates(run, listing, result), result.returned)
    await queue_together(run, [each for each in candidates if each.holds], "it lies under a claim's name")
    return listing, candidates


def _hold_after_restore(
    run: Run, listing: Listing, candidates: list[Candidate], whole: list[Candidate]
) -> None:
    """Each older file is held once it is ready, which for a watch is never at its first look."""
    older, ready = older_than_restore(run, candidates), {each.path for each in whole}
    for each in older:
        if each.path in ready:
            each.holds = AFTER_RESTORE
    if all(each.holds for each in older) and not listing.problems:
        run.journal.memory.restored_at = None


def older_than_restore(run: Run, candidates: list[Candidate]) -> list[Candidate]:
    """Those that the log does not know. A time in the future does not show a file to be new."""
    if not (restored_at := run.journal.memory.restored_at):
        return []
    latest = (clock.now() + clock.TOLERANCE).timestamp()

    def is_new(entry: Entry) -> bool:
        # Both times: copying a source folder to the new machine renews the one, and keeps the other.
        times = (entry.modified_ns or 0, entry.changed_ns or entry.modified_ns or 0)
        return all(restored_at < each / 1e9 <= latest for each in times)

    return [each for each in candidates if not (each.sent_as or each.pickup or is_new(each.entry))]


async def _put_on_record(run: Run, whole: list[Candidate]) -> None:
    """Where it matters that a file was seen, whether or not this run comes to it."""
    new = [each for each in whole if not (each.sent_as or each.pickup)]
    is_due = run.transfer.settings.not_after is not None or changes_with_time(run.transfer.source)
    await queue_together(run, [each for each in new if is_due or each.holds], "it waits for its turn")


async def _keep_whole_sets(
    run: Run, listing: Listing, candidates: list[Candidate], result: Survey
) -> list[str]:
    """Returns what the other sets wait for."""
    sets = await find_sets(run, listing, candidates, result.ready)
    in_turn = run.transfer.settings.on_error == "stop"
    result.sets = list((takewhile if in_turn else filter)(lambda each: not each.lacking, sets))
    alone = [each for each in result.ready if each.refusal or each.sent_as]
    result.ready = alone + [file for each in result.sets for file in each.files]
    return [describe_wait(each) for each in sets if each.lacking]


async def _look_after_markers(run: Run) -> Listing:
    """A listing takes time. Only one that began after a marker was seen is sure to show all of its files."""
    listing = await _look(run)
    if run.transfer.source.settings.marker and (first := markers_in(listing)):
        spent = spent_markers(run)
        if any((folder_of(each.path), each.version) not in spent for each in first):
            listing = await _look(run)
            listing.new_markers = {each.path for each in markers_in(listing) - first}
    return listing


async def _look(run: Run) -> Listing:
    source = run.transfer.source
    owed = [
        each
        for each in run.journal.ledger.pickups.values()
        if each.needs_source and each.source["address"] == source.connection.address
    ]
    paths = [each.path for each in owed] + [each.path for each in pending_rechecks(run)]
    listing = await list_source(source, run.macros, paths, earlier_dates(run))
    unlisted = [each for each in owed if not listing.covers(each.path)]
    await look_also_at(listing, [each.path for each in unlisted if is_followed(run, each)])
    if source.settings.marker and (source.settings.files or changes_with_time(source)):
        await look_also_at(
            listing,
            [marker_path(run, each.name, each.path) for each in owed if not why_unsafe(each.file_name)],
        )
    return listing


async def _candidates(run: Run, listing: Listing, result: Survey) -> list[Candidate]:
    source, named = run.transfer.source, set(listing.scopes[0].named)
    is_checksum_file = marker_selector(source.checksum_file) if source.checksum_file else lambda name: False
    candidates: list[Candidate] = []
    foreign: dict[str, list[str]] = {}
    for folder, entry in listing.entries():
        path = join(folder, entry.name)
        hidden = hidden_names.parse(entry.name)
        if hidden and hidden.kind == "claim":
            if run.hidden.is_ours(hidden):
                subfolder = listing.subfolders.get(folder, "")
                candidates += await stray_claim(run, hidden, subfolder, path, entry, result.returned)
                continue
            result.foreign.append(Candidate(hidden.label or entry.name, path, entry))
            if hidden.log != run.hidden.log:
                foreign.setdefault(folder, []).append(entry.name)
        elif is_checksum_file(entry.name) and not source.is_manifest(entry.name, run.macros):
            continue
        elif entry.kind != "folder" and listing.takes(folder, entry.name):
            if entry.kind == "file":
                name = join(listing.subfolders[folder] or ".", entry.name)
                candidates.append(Candidate(name, path, entry, refusal=why_unsafe(entry.name)))
            else:
                run.observer.note(f"{path} is passed over: it is a link or a special file")
        elif path in named:
            result.problems.append(f"{source.connection.show(path)} is in 'files', but is a folder.")
    for folder, names in foreign.items():
        run.observer.note(describe_foreign(source.connection, folder, names))
    return candidates


def _sort(run: Run, candidates: list[Candidate]) -> None:
    order, named = run.transfer.settings.order, run.transfer.source.settings.files
    if order != "any" or not named:
        candidates.sort(key=lambda each: (each.name, not each.stray))
    if order in ("oldest", "newest"):
        candidates.sort(key=lambda each: each.entry.modified_ns or 0, reverse=order == "newest")
