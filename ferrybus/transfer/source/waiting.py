"""Files that a survey leaves for later. None may wait for long without a line in `status`."""

from collections.abc import Sequence

from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.transfer import hidden_names
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.ledger import Ledger, stream_name, transfers_with_open_streams
from ferrybus.transfer.source.checksum_files import checksum_kind
from ferrybus.transfer.source.readiness import waited
from ferrybus.transfer.source.recognition import Candidate

_LONG_WAIT = 3600
_STRANDED_AFTER = 2 * 86400  # its owner may run only once a day
_NAMES_ON_RECORD = 100
_MOST_TIMED = 1000


async def report_waiting(
    run: Run,
    unmarked: Sequence[Candidate],
    unfinished: Sequence[Candidate],
    foreign: Sequence[Candidate],
    details: Sequence[str],
) -> None:
    """`foreign` are the claims of others, and `details` say what sets wait for."""
    memory, now = run.journal.memory, clock.now().timestamp()
    memory.unready_since = {
        each.path: min(now, memory.unready_since.get(each.path, now))
        for each in [*unfinished, *unmarked, *foreign][:_MOST_TIMED]
    }
    doubted = [(each.path, list(each.first_versions)) for each in unmarked if each.first_versions]
    memory.stale_markers = dict(doubted[:_MOST_TIMED])
    if stale := [each.name for each in unmarked if each.marker_is_stale]:
        details = [f"{min(stale)} was written after its marker, which must be written anew", *details]
    for files, why in ((unmarked, f"for a {_awaited(run)}"), (unfinished, "to stop changing")):
        if files:
            run.observer.note(
                f"{count(len(files), 'file')} waiting {why}, such as {min(each.path for each in files)}"
            )
    for detail in details:
        run.observer.note(detail)
    lacking = sorted(each.name for each in unmarked if waited(run, each) > _LONG_WAIT)
    # One that has just changed may have brought an old time along.
    open_files = sorted(
        each.name for each in unfinished if waited(run, each, by_its_time=each.is_unfinished) > _LONG_WAIT
    )
    clauses = []
    if lacking:
        old = f"{count(len(lacking), 'file')} over an hour old, such as {lacking[0]}"
        clauses += [f"no {_awaited(run)} has come for {old}", *details[:3]]
    if open_files:
        old = f"{count(len(open_files), 'file')} for over an hour, such as {open_files[0]}"
        clauses.append(f"a producer has been writing {old}")
    old_claims = [each for each in foreign if waited(run, each, by_its_time=False) > _STRANDED_AFTER]
    stranded = sorted(await _without_delivered(run, old_claims))
    if stranded:
        claims = f"{count(len(stranded), 'hidden file')} of another transfer or log, such as {stranded[0]}"
        clauses.append(
            f"for two days, nothing has cleared away {claims}. If the receiver lacks one, give it its own name back"
        )
    await _record(run, lacking + open_files + stranded, "; ".join(clauses))


async def _without_delivered(run: Run, claims: Sequence[Candidate]) -> set[str]:
    """Their paths. One that has gone may wait for its recheck until its owner runs again, even for a month."""
    sizes = {each.path: each.entry.size for each in claims}
    names = filter(None, (hidden_names.parse(each.entry.name) for each in claims))
    if owners := {each.owner for each in names if each.log == run.hidden.log}:
        async for transfer_id in transfers_with_open_streams(run.storage.log):
            if hidden_names.owner_for(transfer_id) in owners:
                for file in (await Ledger.load(run.storage.log, transfer_id)).remembered.values():
                    if file.recheck and sizes.get(file.path) == file.version.size:
                        sizes.pop(file.path, None)
    return set(sizes)


async def _record(run: Run, names: list[str], message: str) -> None:
    """Only changes, so polls that find the same files write nothing."""
    journal, stream = run.journal, stream_name(run.transfer.id, "waiting")
    before = journal.ledger.waiting.data if journal.ledger.waiting else None
    data = {"names": names[:_NAMES_ON_RECORD], "count": len(names)}
    if names and data != before:
        event = journal.event(
            "marker.awaited", message, data, level="warning", stream=stream, effect="snapshot"
        )
    elif before and not names:
        event = journal.event("marker.settled", "no old file is waiting", stream=stream, effect="close")
    else:
        return
    await journal.commit(event)
    journal.ledger.waiting = event if names else None


def _awaited(run: Run) -> str:
    source = run.transfer.source
    needs = {
        "marker": source.settings.marker,
        f"{checksum_kind(run)} file": source.checksum_file,
        "whole set": source.settings.set,
    }
    return " or ".join(name for name, needed in needs.items() if needed)
