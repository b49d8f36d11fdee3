"""Which files a marker has released."""

import posixpath
from collections.abc import Sequence

from ferrybus.endpoints import Entry
from ferrybus.foundation import clock
from ferrybus.foundation.names import folder_of
from ferrybus.foundation.text import count
from ferrybus.transfer.context import Run
from ferrybus.transfer.ledger import stream_name
from ferrybus.transfer.listing import Listing, join, marker_name
from ferrybus.transfer.recognition import Candidate
from ferrybus.transfer.state import Marker, Remembered
from ferrybus.transfer.version import Version

# A file that has lacked its marker for this many seconds is worth a line in `status`.
_LONG_WAIT = 3600
_NAMES_ON_RECORD = 100


def marker_path(run: Run, name: str, path: str) -> str:
    pattern = run.transfer.source.settings.marker
    assert pattern
    return join(folder_of(path), marker_name(pattern, posixpath.basename(name), run.macros))


def find_markers(run: Run, listing: Listing, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Give each candidate its marker, and return those that still lack one."""
    if run.transfer.source.settings.marker is None:
        return []
    any_case = {join(folder, entry.name).casefold(): (folder, entry) for folder, entry in listing.entries()}
    names_with_a_claim = {
        each.name for each in candidates if each.stray and not (each.pickup or each.sent_as)
    }
    unreleased = []
    for each in candidates:
        if each.refusal or each.sent_as:
            continue
        if earlier := each.released_before:
            each.marker = earlier.marker
            continue
        path = marker_path(run, each.name, each.path)
        folder, entry = (folder_of(path), listing.entry(path))
        if entry is None:
            folder, entry = any_case.get(path.casefold(), (folder, None))
        contested = each.name in names_with_a_claim and not each.stray
        if entry and entry.kind == "file" and not (contested and _is_older(entry, each.entry)):
            each.marker = Marker(join(folder, entry.name), Version.of(entry))
        else:
            unreleased.append(each)
    return unreleased


def marker_is_proof(candidate: Candidate) -> bool:
    """A marker that released an earlier version says nothing of this one."""
    earlier = candidate.replaces
    if isinstance(earlier, Remembered):
        used = earlier.marker
    else:
        used = earlier.marker.version if earlier and earlier.marker else None
    return candidate.marker is not None and candidate.marker.version not in (used, *candidate.spent_markers)


def awaited(run: Run) -> str:
    source = run.transfer.source
    needs = {
        "marker": source.settings.marker,
        "checksum file": source.checksum_file,
        "whole set": source.settings.set,
    }
    return " or ".join(name for name, needed in needs.items() if needed)


async def report_long_waits(run: Run, unreleased: Sequence[Candidate], details: Sequence[str] = ()) -> None:
    """Only changes are recorded, so polls that find the same files write nothing."""
    since = (clock.now().timestamp() - _LONG_WAIT) * 1e9
    names = sorted(each.name for each in unreleased if (each.entry.modified_ns or since) < since)
    journal, stream = run.journal, stream_name(run.transfer.id, "waiting")
    before = journal.ledger.waiting.data if journal.ledger.waiting else None
    data = {"names": names[:_NAMES_ON_RECORD], "count": len(names)}
    if names and data != before:
        files = f"{count(len(names), 'file')} over an hour old, such as {names[0]}"
        message = "; ".join([f"no {awaited(run)} has come for {files}", *details[:3]])
        await journal.commit(
            journal.event("marker.awaited", message, data, level="warning", stream=stream, effect="snapshot")
        )
    elif before and not names:
        await journal.commit(
            journal.event("marker.settled", "no old file lacks its marker", stream=stream, effect="close")
        )


def _is_older(marker: Entry, file: Entry) -> bool:
    """Then, of two files of one name, the marker is the earlier one's."""
    return (marker.modified_ns or 0) < (file.modified_ns or 0)
