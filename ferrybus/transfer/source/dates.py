"""A source such as `in/%Date%` moves on. Each date gets a last look, and more while files wait there."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from ferrybus.foundation.macros import MacroValues
from ferrybus.transfer.context import Run
from ferrybus.transfer.source.listing import Listing, changes_with_time, expansion
from ferrybus.transfer.source.recognition import FORGET_AFTER, FORGET_UNSEEN_AFTER, Candidate


async def note_present_date(run: Run) -> None:
    """Before anything can fail. Its files are owed even if no run reaches the source while the date lasts."""
    source, dates = run.transfer.source, run.journal.memory.dates
    if changes_with_time(source) and expansion(source, run.macros) not in _dates_by_place(run):
        dates[run.macros.time.isoformat()] = False
        await run.journal.save_memory()


def _dates_by_place(run: Run) -> dict[tuple[str, ...], MacroValues]:
    times = (replace(run.macros, time=datetime.fromisoformat(each)) for each in run.journal.memory.dates)
    return {expansion(run.transfer.source, each): each for each in times}


def earlier_dates(run: Run) -> list[MacroValues]:
    source = run.transfer.source
    if not changes_with_time(source):
        return []
    by_place = _dates_by_place(run)
    by_place.pop(expansion(source, run.macros), None)
    return list(by_place.values())


def note_dates(run: Run, listing: Listing, found: Sequence[Candidate], left: Sequence[Candidate]) -> None:
    """`left` are those of `found` that are not ready. The others are on record, and are followed up one by one."""
    source, memory = run.transfer.source, run.journal.memory
    if not changes_with_time(source):
        memory.dates = {}
        return
    if source.settings.claim_first:  # after a kill, only a listing of its folder shows a file's claim
        left = found
    today, *earlier = listing.scopes
    before = {
        expansion(source, replace(run.macros, time=datetime.fromisoformat(time))): (time, had_files)
        for time, had_files in memory.dates.items()
    }
    memory.dates = {}
    for scope in (*earlier, today):
        time, had_files = before.get(expansion(source, scope.macros), (scope.macros.time.isoformat(), False))
        # Where files were waiting and none is to be seen, the storage may be away.
        is_hidden = had_files and not any(scope.takes(each.path) for each in found)
        is_hidden &= abs(run.macros.time - scope.macros.time) < (
            FORGET_AFTER if found else FORGET_UNSEEN_AFTER
        )
        has_files = is_hidden or bool(listing.problems) or any(scope.takes(each.path) for each in left)
        if has_files or scope is today:
            memory.dates[time] = has_files
