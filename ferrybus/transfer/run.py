"""One run of a transfer: recover, survey, carry, tidy."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogError, Superseded
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.errors import connection_at_fault
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer.closures import against_intake, awaited, record_awaited
from ferrybus.transfer.content.retaining import release_expired
from ferrybus.transfer.context import Run, Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.feeds import Feed, RecoveryOnly
from ferrybus.transfer.holds import forget_old_content
from ferrybus.transfer.mounts import expect_mounts
from ferrybus.transfer.names_in_use import NamesInUse
from ferrybus.transfer.notes import keep_notes, recall_notes
from ferrybus.transfer.pauses import following_pauses
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.report import Observer, RunResult
from ferrybus.transfer.retries import next_useful_run
from ferrybus.transfer.source.dates import note_present_date

# How long a stopped run may take to finish what is staged. After that it is cut off, which is as safe as a kill.
STOP_GRACE = 10.0


async def run_transfer(
    transfer: Transfer,
    storage: Storage,
    *,
    observer: Observer | None = None,
    stop: asyncio.Event | None = None,
    feed: Feed | None = None,
    honour_backoff: bool = False,
    names: NamesInUse | None = None,
) -> RunResult:
    """Raises TransferBusy if another run is at work, and LogError if decisions cannot be recorded."""
    feed = feed or Feed()
    run_id, started = str(uuid.uuid4()), time.monotonic()
    result = RunResult(transfer.label, run_id)
    headers = {"transfer": transfer.name, "run": run_id} | (
        {"member": transfer.member} if transfer.member else {}
    )
    patience, previous = feed.turn(transfer)
    async with open_journal(
        storage.log, transfer.id, headers, patience=patience, previous=previous
    ) as journal:
        run = Run(run_id, transfer, storage, journal, observer or Observer(), names)
        _prepare_journal(run, result)
        recall_notes(run)
        failure, why_stopped = None, ""
        await feed.begin(run)
        try:
            async with (
                following_pauses(storage.log, lambda: run.connections) as run.pauses,
                _stoppable(run, stop or asyncio.Event()) as stopped,
            ):
                if journal.ledger.unfinished_runs:
                    await journal.commit(journal.preface.pop())
                await _work(run, result, feed, honour_backoff=honour_backoff)
            why_stopped = stopped()
        except LogError:
            raise
        except FerrybusError as error:
            failure = error
            run.members.note_failure("", error)
            await run.report(
                "run.failed", str(error), "error", error=str(error), connection=connection_at_fault(error)
            )
        finally:
            await run.close_connections(keep_own=feed.is_lasting)
        if why_stopped and (run.out_of_time or not feed.is_lasting):
            await run.report(
                "run.stopped", f"{why_stopped}; the rest goes with the next run", "error", error=why_stopped
            )
        elif not why_stopped and feed.shows_health(run, result):
            await _record_health(run, result)
        closures = awaited(run)
        result.waits_for = [each.as_data() for each in closures]
        if closures or not why_stopped:
            await record_awaited(run, closures, saw_source=not isinstance(feed, RecoveryOnly))
        await keep_notes(run)
        result.seconds = time.monotonic() - started
        await _conclude(run, result)
        feed.end(run, result, failure)
    if isinstance(failure, UsageError) and not feed.is_lasting:
        raise failure
    return result


async def _work(run: Run, result: RunResult, feed: Feed, *, honour_backoff: bool) -> None:
    folders = Folders(run)
    carrier = Carrier(run, folders, result, honour_backoff=honour_backoff)
    await note_present_date(run)
    await expect_mounts(run)
    try:
        await carrier.resume(unfinished(run))
        await folders.tidy()
        if isinstance(feed, RecoveryOnly):  # a replay may follow, and need a copy that is due to expire
            return
        await feed.supply(run, result, carrier)
    except Stopped:
        pass
    except Closed as closed:
        run.members.note_failure("", closed)
    except Superseded:
        await folders.retreat()
        raise
    except FerrybusError as error:
        if not isinstance(error, LogError):
            await folders.tidy()
        raise
    await folders.tidy()
    await forget_old_content(run)
    await release_expired(run)
    await _release_unused_copies(run)


def unfinished(run: Run) -> list[Pickup]:
    """Pickups with something to do that no survey is needed for."""
    return [
        pickup
        for pickup in run.journal.ledger.pickups.values()
        if not pickup.vanished
        and pickup.phase != "bundled"
        and (not pickup.needs_source or any(each.upload for each in pickup.deliveries.values()))
    ]


async def _record_health(run: Run, result: RunResult) -> None:
    """Only changes are recorded: an idle run writes nothing, yet `status` must know that a fault has passed."""
    journal, stream = run.journal, stream_name(run.transfer.id, "health")
    before = journal.ledger.trouble.data["error"] if journal.ledger.trouble else None
    if result.errors and result.errors[0] != before:
        data = {"error": result.errors[0]}
        await journal.commit(
            journal.event("transfer.failing", result.errors[0], data, stream=stream, effect="snapshot")
        )
    elif before and not (result.errors or against_intake(run.transfer)):  # which would leave it untried
        await journal.commit(
            journal.event("transfer.recovered", f"cleared: {before}", stream=stream, effect="close")
        )


async def _conclude(run: Run, result: RunResult) -> None:
    journal = run.journal
    result.in_doubt = [
        {"id": pickup.id, "source_name": pickup.name, "reason": pickup.in_doubt[0].reason}
        for pickup in journal.ledger.pickups.values()
        if pickup.in_doubt
    ]
    result.held = [
        {"id": pickup.id, "source_name": pickup.name, "reason": pickup.held}
        for pickup in journal.ledger.pickups.values()
        if pickup.holds and not pickup.vanished
    ]
    result.awaiting_approval = [
        {"id": pickup.id, "source_name": pickup.name, "reason": pickup.request.why}
        for pickup in journal.ledger.pickups.values()
        if pickup.request and pickup.missing_approvals and not pickup.vanished
    ]
    result.retry_at = clock.timestamp(due) if (due := next_useful_run(run, result)) else None
    reached = sorted({each.label for each in run.transfer.connections if each.has_answered})
    for each in run.transfer.connections:
        each.has_answered = False
    if journal.used:
        level: Level = "warning" if result.state == "failed" else "info"
        await journal.commit(
            journal.event(
                "run.finished",
                result.summary(),
                result.counts() | {"reached": reached},
                level=level,
                stream=run.stream,
                effect="close",
            )
        )


async def _release_unused_copies(run: Run) -> None:
    content = run.storage.content
    pickups = run.journal.ledger.pickups.values()
    # A file that comes back is not read again before its approvers have seen it.
    needed = {pickup.id for pickup in pickups if pickup.missing_approvals or not pickup.vanished}
    if unused := sorted(set(await content.holders(run.spool_of())) - needed):
        # The commit stops a superseded run, to which its successor's copies would look unused.
        await run.report(
            "content.released", "removing stored copies that nothing needs", "info", pickups=unused
        )
        for pickup_id in unused:
            await content.release(run.spool_of(pickup_id))


def _prepare_journal(run: Run, result: RunResult) -> None:
    journal, name = run.journal, run.transfer.label
    journal.preface = [
        journal.event(
            "run.interrupted",
            f"{name}: an earlier run did not finish; this one takes up its work",
            {"interrupted_run": run_id},
            level="warning",
            stream=stream_name(run.transfer.id, "run", run_id),
            effect="close",
        )
        for run_id in journal.ledger.unfinished_runs
    ]
    journal.preface.append(
        journal.event("run.started", f"{name}: started", run.transfer.origin, stream=run.stream)
    )

    def listen(event: Event) -> None:
        result.count(event)
        run.observer.event(event)

    journal.listener = listen


@asynccontextmanager
async def _stoppable(run: Run, stop: asyncio.Event) -> AsyncIterator[Callable[[], str]]:
    """Pass a stop or the time limit on to the run, and cut it off if it lingers. Yields why it stopped."""
    limit, why = run.transfer.settings.time_limit, ""

    async def watch(cutoff: asyncio.Timeout) -> None:
        nonlocal why
        await wait_for_stop(stop, limit)
        why = "stopped on request" if stop.is_set() else f"stopped at its time_limit of {limit:g} s"
        run.out_of_time = not stop.is_set()
        run.stop.set()
        cutoff.reschedule(asyncio.get_running_loop().time() + STOP_GRACE)

    try:
        async with asyncio.timeout(None) as cutoff:
            watcher = asyncio.create_task(watch(cutoff))
            try:
                yield lambda: why
            finally:
                watcher.cancel()
    except TimeoutError:
        if not cutoff.expired():
            raise
