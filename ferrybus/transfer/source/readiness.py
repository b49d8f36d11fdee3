"""A file that stands still may be unfinished all the same."""

import asyncio
from collections.abc import Sequence

from ferrybus.foundation import clock
from ferrybus.transfer.context import Run
from ferrybus.transfer.source.recognition import Candidate

# Azure's SFTP shows an empty file from open to close, however long the upload takes.
EMPTY_FOR = 600.0
_ASKED_AT_ONCE = 256


async def find_unfinished(run: Run, candidates: Sequence[Candidate]) -> set[str]:
    """The paths that are open for writing. Where that cannot be seen, those that are new and empty."""
    source, unfinished = run.transfer.source, set()
    for start in range(0, len(candidates) if source.settings.quiet_for else 0, _ASKED_AT_ONCE):
        some = candidates[start : start + _ASKED_AT_ONCE]
        answers = await asyncio.gather(*(source.connection.is_being_written(each.path) for each in some))
        for each, is_open in zip(some, answers, strict=True):
            if is_open or (is_open is None and each.entry.size == 0 and waited(run, each) < EMPTY_FOR):
                each.is_unfinished = True
                unfinished.add(each.path)
    return unfinished


async def find_open_despite_marker(run: Run, candidates: Sequence[Candidate]) -> set[str]:
    """A marker that seems much newer than an open file may be an old one, from before the clock was set back."""
    source, unfinished = run.transfer.source.connection, set()
    for each in candidates:
        marked, written = each.marker and each.marker.version.modified_ns, each.entry.modified_ns
        is_doubtful = marked and written and (marked - written) / 1e9 > clock.TOLERANCE.total_seconds()
        if is_doubtful and not each.pickup and await source.is_being_written(each.path):
            each.is_unfinished = True
            unfinished.add(each.path)
    return unfinished


def waited(run: Run, candidate: Candidate, *, by_its_time: bool = True) -> float:
    """Seconds since it was written. A server's clock may be ahead, so our own first sight of it counts too."""
    now, modified = clock.now().timestamp(), candidate.entry.modified_ns
    first_seen = run.journal.memory.unready_since.get(candidate.path, now)
    return now - min(first_seen, now if modified is None or not by_its_time else modified / 1e9)
