"""A transfer as a task."""

from collections.abc import Iterable
from datetime import datetime, time

from ferrybus.bus.event_types import FileEvent
from ferrybus.foundation import clock
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import on_cancel, paused
from ferrybus.routines.tasks.base import Reference, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.transfer_replay import replay_once
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.record.lease import TransferBusy
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.run import STOP_GRACE

_BUSY_PAUSE = 0.2


class TransferTaskSettings(Settings):
    transfer: str
    """The name of one of `transfers`."""


class TransferTask(Task):
    """Runs a transfer. It is `empty` if there were no files."""

    settings: TransferTaskSettings
    repeatable = True
    grace = STOP_GRACE + 2

    def references(self) -> Iterable[Reference]:
        return [Reference("transfer", "transfers", self.settings.transfer)]

    async def execute(self, context: TaskContext) -> TaskResult:
        name, log, stop = self.settings.transfer, context.facilities.storage.log, context.cancellation
        async with on_cancel(log, name, None, clock.now(), lambda by: stop.request()):
            while not (pause := await paused(log, name)):  # which may begin while it waits for its turn
                try:
                    if context.replay:
                        return await replay_once(context, context.replay)
                    return await self._run(context)
                except TransferBusy:
                    await wait_for_stop(stop.event, _BUSY_PAUSE)
                    stop.raise_if_requested()
        if name == context.routine and not context.replay:
            return TaskResult("empty", f"not started: {pause.message}", {"not_started": True})
        return TaskResult("failed", f"{pause.message}. `ferrybus resume {name}` lets it go on.")

    async def _run(self, context: TaskContext) -> TaskResult:
        name, facilities = self.settings.transfer, context.facilities
        # Only a poll leaves a failed file until it is due. A routine must not go on as if it had been sent.
        is_poll = context.due is not None and context.routine == name
        parts = await facilities.parts(name)
        if why := parts[0].settings.why_disabled(name):
            if name == context.routine:  # it was queued before
                return TaskResult("empty", f"not started: {why}", {"not_started": True})
            return TaskResult("failed", why)
        result = await run_parts(
            parts,
            facilities.storage,
            observer=facilities.observer,
            stop=context.cancellation.event,
            honour_backoff=is_poll and context.attempt == 1,
        )
        data = result.counts() | {"transfer": name, "run": result.run_id} | _retry_wish(parts[0], result)
        data["waits_for"] = [each["connection"] for each in result.waits_for]
        if result.state == "failed":
            reasons = [*result.errors, *(f"{each['source_name']}: {each['error']}" for each in result.failed)]
            return TaskResult("failed", "; ".join([result.summary(), *reasons[:3]]), data, reported=True)
        if result.waits_for:
            return TaskResult(result.state, result.summary(), data, waits_for=result.waits_for)
        if result.state == "empty" and context.attempt > 1 and await self._did_work_before(context):
            return TaskResult("succeeded", f"{name}: its files went in an earlier attempt", data)
        return TaskResult(result.state, result.summary(), data)

    async def _did_work_before(self, context: TaskContext) -> bool:
        """Else a kill just after the last file would skip the tasks that follow a success."""
        log, types = context.facilities.storage.log, (FileEvent.DELIVERED, FileEvent.SKIPPED)
        async for event in log.read_all(after=context.since, types=types):
            if event.headers.get("transfer") == self.settings.transfer:
                return True
        return False


def _retry_wish(transfer: Transfer, result: RunResult) -> dict[str, str]:
    if result.retry_at is None:
        return {}
    wish, now, cut_off = {"retry_at": result.retry_at}, transfer.now(), transfer.settings.not_after
    if isinstance(cut_off, time):
        wish["not_after"] = datetime.combine(now.date(), cut_off, now.tzinfo).isoformat()
    return wish
