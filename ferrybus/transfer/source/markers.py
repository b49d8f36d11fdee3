"""Which files a marker has released."""

import posixpath
from collections.abc import Sequence

from ferrybus.endpoints import Entry
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Marker
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.listing import Listing, join, marker_name
from ferrybus.transfer.source.recognition import Candidate
from ferrybus.transfer.source.selection import marker_selector


def marker_path(run: Run, name: str, path: str) -> str:
    pattern = run.transfer.source.settings.marker
    assert pattern
    return join(folder_of(path), marker_name(pattern, posixpath.basename(name), run.macros))


def markers_in(listing: Listing) -> set[Marker]:
    pattern = listing.source.settings.marker
    is_marker = marker_selector(pattern) if pattern else None
    entries = listing.entries() if is_marker else ()
    return {
        Marker(join(at, each.name), Version.of(each))
        for at, each in entries
        if is_marker and is_marker(each.name)
    }


def spent_markers(run: Run) -> set[tuple[str, Version]]:
    """Those that have released a file, each with its folder."""
    ledger = run.journal.ledger
    spent = {(folder_of(each.path), each.marker) for each in ledger.remembered.values() if each.marker}
    return spent | {(each.folder, each.marker.version) for each in ledger.pickups.values() if each.marker}


def find_markers(run: Run, listing: Listing, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Give each candidate its marker, and return those that still lack one."""
    if not candidates:
        return []
    spent = spent_markers(run)
    any_case = {join(folder, entry.name).casefold(): (folder, entry) for folder, entry in listing.entries()}
    names_with_a_claim = {
        each.name for each in candidates if each.stray and not (each.pickup or each.sent_as)
    }
    unreleased = []
    for each in candidates:
        if each.refusal or each.sent_as or each.holds:
            continue
        if earlier := each.released_before:
            each.marker = earlier.marker
            continue
        path = marker_path(run, each.name, each.path)
        folder, entry = (folder_of(path), listing.entry(path))
        if entry is None:
            folder, entry = any_case.get(path.casefold(), (folder, None))
        contested = each.name in names_with_a_claim and not each.stray
        if entry is None or entry.kind != "file" or join(folder, entry.name) in listing.new_markers:
            unreleased.append(each)
            continue
        is_spent = (folder, Version.of(entry)) in spent
        seems_stale = _came_after(each, entry, is_spent) or (contested and _is_older(entry, each.entry))
        if seems_stale and not _is_written_anew(run, each, entry):
            each.marker_is_stale = True
            unreleased.append(each)
        else:
            each.marker, each.is_vouched_for = (
                Marker(join(folder, entry.name), Version.of(entry)),
                not is_spent,
            )
    return unreleased


def _came_after(file: Candidate, marker: Entry, is_spent: bool) -> bool:
    """A marker proves nothing for such a file, which may be half written, or one of many that are yet to come."""
    written, marked = _times(file.entry), _times(marker)
    if not (written and marked):
        return False
    # A copy can bring its time along, and a new mode moves the change time. So one time alone is no proof,
    # except that a marker which has done its work gets no benefit of the doubt.
    return (max if is_spent and not file.stray else min)(written) > max(marked)


def _is_written_anew(run: Run, file: Candidate, marker: Entry) -> bool:
    """Whether it has changed since a run saw this very file beside it. Times can be ahead, but that order is sure."""
    now = (str(Version.of(file.entry)), str(Version.of(marker)))
    first = run.journal.memory.stale_markers.get(file.path)
    file.first_versions = (first[0], first[1]) if first and first[0] == now[0] else now
    return file.first_versions != now


def _times(entry: Entry) -> list[int]:
    return [each for each in (entry.modified_ns, entry.changed_ns) if each is not None]


def _is_older(marker: Entry, file: Entry) -> bool:
    """Then, of two files of one name, the marker is the earlier one's."""
    return (marker.modified_ns or 0) < (file.modified_ns or 0)
