"""Where a run's new files come from. Recovering and sending them are the same for every run."""

from collections.abc import Awaitable, Callable
from functools import partial

from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.foundation.errors import FerrybusError, Stopped, UsageError
from ferrybus.transfer.closures import against_intake, require_intake
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.dispatch.packing import send_found
from ferrybus.transfer.probing import probe_destination
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.lease import patience_for
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.retries import with_retries
from ferrybus.transfer.source.intake import record_as_sent
from ferrybus.transfer.source.queue import batches, dead_letter_hopeless
from ferrybus.transfer.source.rechecks import finish_rechecks
from ferrybus.transfer.source.survey import Survey, survey


class Feed:
    """The ordinary one: it looks at the source once, or empties the queue."""

    is_baseline = False
    is_lasting = False  # True for a watch: connections stay open, and a stop is its normal end

    def concerns(self, part: Transfer) -> bool:
        """Whether this member of a source group gets a run."""
        return True

    def turn(self, transfer: Transfer) -> tuple[float, Journal | None]:
        """How long to wait for the lease, and the last run's journal if that is at hand."""
        return patience_for(transfer), None

    async def begin(self, run: Run) -> None:
        if not (run.transfer.source.is_queue or run.transfer.settings.on_error == "stop"):
            run.members.put_off_failing(run.journal.ledger.pickups.values())

    async def supply(self, run: Run, result: RunResult, carrier: Carrier) -> None:
        """Give the carrier this run's files."""
        if carrier.halted:
            return
        if run.transfer.source.is_queue:  # a folder's listing says so itself, and what is stored can still go
            require_intake(run.transfer)
        if not isinstance(source := run.transfer.source.connection, QueueConnection):
            await carrier.catch_up_after(self._take_from_folder(run, result, carrier))
        elif not await drain_queue(run, carrier, source):
            await _report_findings(run, Survey(), is_empty=not (result.finished or result.failed))

    def shows_health(self, run: Run, result: RunResult) -> bool:
        """Whether the run's outcome is to be recorded as the transfer's health."""
        return True

    def end(self, run: Run, result: RunResult, failure: FerrybusError | None) -> None:
        pass

    async def _take_from_folder(self, run: Run, result: RunResult, carrier: Carrier) -> None:
        found = await with_retries(
            run, lambda: survey(run, wait=not self.is_baseline, baseline=self.is_baseline)
        )
        result.waiting += found.waiting
        has_news = found.ready or result.finished or result.failed or self.is_baseline
        await _report_findings(run, found, is_empty=not has_news)
        await carrier.resume(found.returned)
        await finish_rechecks(run)  # before a new file can be archived in the place of one of them
        if self.is_baseline:
            await record_as_sent(run, found.ready)
        elif found.ready:
            await send_found(run, carrier, found)


class Baseline(Feed):
    """For `run --baseline`: the source's files are recorded as sent."""

    is_baseline = True

    def turn(self, transfer: Transfer) -> tuple[float, Journal | None]:
        if transfer.source.is_queue:
            raise UsageError("--baseline is for folders: a queue holds only what has not been taken.")
        return super().turn(transfer)


class RecoveryOnly(Feed):
    """The run ends once it has finished what earlier runs left open."""

    def shows_health(self, run: Run, result: RunResult) -> bool:
        return False


async def drain_queue(
    run: Run,
    carrier: Carrier,
    queue: QueueConnection,
    should_end: Callable[[], Awaitable[bool]] | None = None,
) -> bool:
    """Whether any message came."""
    # Each receive counts against a message at the broker, so an outage must not be found out that way twice.
    failed = (each for each in run.journal.ledger.pickups.values() if each.error)
    if any(each.untouched if run.transfer.has_routes else each.needs_source for each in failed):
        await _require_a_destination(run)
    received = False
    async for batch in batches(run, queue):
        received = True
        await carrier.resume(batch.returned)
        await carrier.send(batch.ready, batch.blocked_sessions)
        await dead_letter_hopeless(run, queue)
        if carrier.halted or against_intake(run.transfer) or (should_end and await should_end()):
            break
    return received


async def _require_a_destination(run: Run) -> None:
    """Of routes or a group, one that answers is enough."""
    for number, (member, destination) in enumerate(run.transfer.destinations.items(), start=1):
        try:
            async with run.members.turn(member):
                await with_retries(run, partial(probe_destination, destination))
            return
        except FerrybusError as fault:
            run.members.note_failure(member, fault)
            if isinstance(fault, Stopped) or number == len(run.transfer.destinations):
                raise


async def _report_findings(run: Run, found: Survey, *, is_empty: bool) -> None:
    for problem in found.problems:
        await run.report("folder.failed", problem, "error", error=problem)
    source = run.transfer.source
    absences = [f"{source.connection.show(path)} is missing" for path in found.missing]
    if is_empty and not absences:
        folder = source.connection.show(source.locate(source.settings.path, run.macros))
        absences = [f"no files to transfer in {folder}"]
    for absence in absences:
        if (level := source.settings.if_none) != "ignore":
            await run.report("source.empty", absence, level, error=absence)
        elif found.missing:
            run.observer.note(absence)
