"""One run of a transfer: recover, survey, carry, tidy."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogError, Superseded
from ferrybus.endpoints.errors import EndpointError, connection_at_fault
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.transfer.content.retaining import release_expired
from ferrybus.transfer.context import Names, Run, Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.holds import forget_old_content
from ferrybus.transfer.mounts import expect_mounts
from ferrybus.transfer.probing import probe_destination
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.lease import patience_for
from ferrybus.transfer.record.ledger import stream_name
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.report import Observer, RunResult
from ferrybus.transfer.retries import next_useful_run, with_retries
from ferrybus.transfer.source.dates import note_present_date
from ferrybus.transfer.source.intake import record_as_sent
from ferrybus.transfer.source.queue import batches, dead_letter_hopeless
from ferrybus.transfer.source.rechecks import finish_rechecks
from ferrybus.transfer.source.survey import Survey, survey

if TYPE_CHECKING:
    from ferrybus.transfer.actions.replay import Replay
    from ferrybus.transfer.continuous.watch_state import Vigil

# How long a stopped run may take to finish what is staged. After that it is cut off, which is as safe as a kill.
STOP_GRACE = 10.0


async def run_transfer(
    transfer: Transfer,
    storage: Storage,
    *,
    observer: Observer | None = None,
    stop: asyncio.Event | None = None,
    baseline: bool = False,
    honour_backoff: bool = False,
    replay: Replay | None = None,
    names: Names | None = None,
    recover_only: bool = False,
    vigil: Vigil | None = None,
) -> RunResult:
    """With `replay`, it sends that in place of the source's files. `names` and `recover_only` are for `run_parts`.

    With a `vigil`, it is one run of a watch, and leaves the connections open.
    Raises TransferBusy if another run is at work, and LogError if decisions cannot be recorded.
    """
    if baseline and transfer.source.is_queue:
        raise UsageError("--baseline is for folders: a queue holds only what has not been taken.")
    run_id, started = str(uuid.uuid4()), time.monotonic()
    result = RunResult(transfer.label, run_id)
    headers = {"transfer": transfer.name, "run": run_id} | (
        {"member": transfer.member} if transfer.member else {}
    )
    patience, previous = (0, vigil.hand_over()) if vigil else (patience_for(transfer), None)
    async with open_journal(
        storage.log, transfer.id, headers, patience=patience, previous=previous
    ) as journal:
        run = Run(run_id, transfer, storage, journal, observer or Observer(), names)
        _prepare_journal(run, result)
        mistake, why_stopped = None, ""
        if vigil:
            await vigil.begin(run)
        try:
            async with _stoppable(run, stop or asyncio.Event()) as stopped:
                if journal.ledger.unfinished_runs:
                    await journal.commit(journal.preface.pop())
                await _work(
                    run,
                    result,
                    baseline=baseline,
                    honour_backoff=honour_backoff,
                    replay=replay,
                    recover_only=recover_only,
                    vigil=vigil,
                )
            why_stopped = stopped()
        except LogError:
            raise
        except FerrybusError as error:
            mistake = error if isinstance(error, UsageError) and not vigil else None
            run.members.note_failure("", error)
            if vigil:
                vigil.broke = True
            await run.report(
                "run.failed", str(error), "error", error=str(error), connection=connection_at_fault(error)
            )
        finally:
            await run.close_connections(keep_own=vigil is not None)
        if vigil and why_stopped and not run.out_of_time:
            pass  # that is how every watch ends
        elif why_stopped:
            await run.report(
                "run.stopped", f"{why_stopped}; the rest goes with the next run", "error", error=why_stopped
            )
        elif replay is None and not recover_only and (not vigil or vigil.health_is_news(run, result)):
            await _record_health(run, result)
        result.seconds = time.monotonic() - started
        await _conclude(run, result)
        if vigil:
            vigil.end(run, result)
    if mistake:
        raise mistake
    return result


async def _record_health(run: Run, result: RunResult) -> None:
    """Only changes are recorded: an idle run writes nothing, yet `status` must know that a fault has passed."""
    journal, stream = run.journal, stream_name(run.transfer.id, "health")
    before = journal.ledger.trouble.data["error"] if journal.ledger.trouble else None
    if result.errors and result.errors[0] != before:
        data = {"error": result.errors[0]}
        await journal.commit(
            journal.event("transfer.failing", result.errors[0], data, stream=stream, effect="snapshot")
        )
    elif before and not result.errors:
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
        if pickup.held and not pickup.vanished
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


async def _work(
    run: Run,
    result: RunResult,
    *,
    baseline: bool,
    honour_backoff: bool,
    replay: Replay | None,
    recover_only: bool,
    vigil: Vigil | None,
) -> None:
    folders = Folders(run)
    carrier = Carrier(run, folders, result, honour_backoff=honour_backoff)
    if not (replay or run.transfer.source.is_queue or run.transfer.settings.on_error == "stop"):
        run.members.put_off_failing(run.journal.ledger.pickups.values())
    await note_present_date(run)
    await expect_mounts(run)
    try:
        await carrier.resume(unfinished(run))
        await folders.tidy()
        source = run.transfer.source.connection
        if recover_only:
            return
        if replay and carrier.halted:
            raise FerrybusError(
                "not replayed: 'on_error: stop' lets nothing overtake a file that has not gone."
            )
        if carrier.halted:
            pass
        elif replay:
            from ferrybus.transfer.actions.replay import open_replay

            await carrier.resume([await open_replay(run, replay)])
        elif isinstance(source, QueueConnection):
            await _drain_queue(run, result, carrier, source, vigil)
        elif vigil and vigil.lookout:
            from ferrybus.transfer.continuous.new_arrivals import take_as_they_come

            await take_as_they_come(run, result, carrier, vigil, vigil.lookout)
        else:
            try:
                await _take_from_folder(run, result, carrier, baseline=baseline)
            except EndpointError:  # what is stored can go without the source
                await carrier.catch_up()
                raise
            await carrier.catch_up()
    except Stopped:
        pass
    except Superseded:
        await folders.retreat()
        raise
    except FerrybusError as error:
        if not isinstance(error, LogError):
            await folders.tidy()
        raise
    if vigil:
        vigil.halted = carrier.halted
    await folders.tidy()
    await forget_old_content(run)
    await release_expired(run)
    await _release_unused_copies(run)


async def _take_from_folder(run: Run, result: RunResult, carrier: Carrier, *, baseline: bool) -> None:
    found = await with_retries(run, lambda: survey(run, wait=not baseline, baseline=baseline))
    result.waiting += found.waiting
    await _report_findings(run, result, found, baseline)
    await carrier.resume(found.returned)
    await finish_rechecks(run)  # before a new file can be archived in the place of one of them
    if baseline:
        await record_as_sent(run, found.ready)
    elif found.ready:
        from ferrybus.transfer.dispatch.packing import send_found  # most polls find nothing

        await send_found(run, carrier, found)


async def _drain_queue(
    run: Run, result: RunResult, carrier: Carrier, queue: QueueConnection, vigil: Vigil | None
) -> None:
    if vigil and vigil.fault and not queue.held:
        raise vigil.fault
    # Each receive counts against a message at the broker, so an outage must not be found out that way twice.
    if any(pickup.error and pickup.needs_source for pickup in run.journal.ledger.pickups.values()):
        await _require_a_destination(run)
    received = False
    async for batch in batches(run, queue):
        received = True
        await carrier.resume(batch.returned)
        await carrier.send(batch.ready, batch.blocked_sessions)
        await dead_letter_hopeless(run, queue)
        if carrier.halted or (vigil and await vigil.should_end(run, result)):
            break
    if not (received or vigil):
        await _report_findings(run, result, Survey(), baseline=False)


async def _require_a_destination(run: Run) -> None:
    """Of a group, one member that answers is enough."""
    for number, (member, destination) in enumerate(run.transfer.destinations.items(), start=1):
        try:
            async with run.members.turn(member):
                await with_retries(run, partial(probe_destination, destination))
            return
        except FerrybusError as fault:
            run.members.note_failure(member, fault)
            if isinstance(fault, Stopped) or number == len(run.transfer.destinations):
                raise


async def _release_unused_copies(run: Run) -> None:
    content = run.storage.content
    needed = {pickup.id for pickup in run.journal.ledger.pickups.values() if not pickup.vanished}
    if unused := sorted(set(await content.holders(run.spool_of())) - needed):
        # The commit stops a superseded run, to which its successor's copies would look unused.
        await run.report(
            "content.released", "removing stored copies that nothing needs", "info", pickups=unused
        )
        for pickup_id in unused:
            await content.release(run.spool_of(pickup_id))


def unfinished(run: Run) -> list[Pickup]:
    """Pickups with something to do that no survey is needed for."""
    return [
        pickup
        for pickup in run.journal.ledger.pickups.values()
        if not pickup.vanished
        and (pickup.complete or not pickup.bundled_in)
        and (not pickup.needs_source or any(each.upload for each in pickup.deliveries.values()))
    ]


async def _report_findings(run: Run, result: RunResult, found: Survey, baseline: bool) -> None:
    for problem in found.problems:
        await run.report("folder.failed", problem, "error", error=problem)
    source = run.transfer.source
    absences = [f"{source.connection.show(path)} is missing" for path in found.missing]
    if not (absences or found.ready or result.finished or result.failed or baseline):
        folder = source.connection.show(source.locate(source.settings.path, run.macros))
        absences = [f"no files to transfer in {folder}"]
    for absence in absences:
        if (level := source.settings.if_none) != "ignore":
            await run.report("source.empty", absence, level, error=absence)
        elif found.missing:
            run.observer.note(absence)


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
