"""A replay as a queued run. However often the run is cut off and continued, the file goes once."""

from collections.abc import Mapping

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.store import LogStore
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.transfer.actions.replay import Record, Replay, open_replay, prepare_replay
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.feeds import RecoveryOnly
from ferrybus.transfer.group_lease import GroupLease
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.lease import TransferBusy, patience_for
from ferrybus.transfer.record.ledger import open_file
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.run import run_transfer

_BUSY_PAUSE = 0.5


async def read_record(log: LogStore, stream: str) -> Record:
    if events := [event async for event in log.read_all(stream=stream)]:
        return Record(events)
    raise UsageError("the log no longer has this file, nor a copy of it.")


def still_configured(prepared: Replay, transfer: Transfer) -> tuple[Replay, list[str]]:
    """Only to those destinations. With the names of the others."""
    plan = prepared.plan
    gone = sorted({each.destination for each in plan.values()} - set(transfer.destinations))
    plan = {key: each for key, each in plan.items() if each.destination in transfer.destinations}
    if not plan:
        raise UsageError(f"no destination that got {prepared.record.name} is still configured. Put it back.")
    return prepared._replace(plan=plan), gone


async def replay_once(context: TaskContext, order: Mapping[str, str]) -> TaskResult:
    if not order["id"]:
        return await _finish_replays(context)
    log = context.facilities.storage.log
    record = await read_record(log, order["stream"])
    while True:
        parts = [
            each for each in await context.facilities.parts(context.routine) if each.id == record.transfer_id
        ]
        if not parts:
            raise UsageError(f"its transfer '{record.transfer_id}' is no longer configured.")
        if why := parts[0].settings.why_disabled(context.routine):
            raise UsageError(why)
        try:
            stream = await _put_on_record(context, parts[0], record, order)
            await _send(context, parts[0])
            break
        except TransferBusy:
            await wait_for_stop(context.cancellation.event, _BUSY_PAUSE)
            context.cancellation.raise_if_requested()
    replayed = await read_record(log, stream)
    data: dict[str, object] = {"transfer": context.routine, "file": replayed.id}
    if replayed.events[-1].effect == "close":
        return TaskResult("succeeded", f"the replay of {record.name} is through", data)
    if isinstance(file := await open_file(log, stream), Pickup) and file.waits_for:
        data["waits_for"] = list(file.waits_for)
        return TaskResult("empty", f"the replay of {record.name} waits for {', '.join(file.waits_for)}", data)
    message = f"the replay of {record.name} is unfinished: {replayed.events[-1].message}"
    return TaskResult("failed", message, data, reported=True)


async def _finish_replays(context: TaskContext) -> TaskResult:
    """Those that have waited for a connection. Raises TransferBusy."""
    parts = await context.facilities.parts(context.routine)
    if why := parts[0].settings.why_disabled(context.routine):
        return TaskResult("empty", f"not started: {why}")
    results = [await _send(context, each) for each in parts]
    data = {"waits_for": sorted({each["connection"] for result in results for each in result.waits_for})}
    telling = max(results, key=lambda each: ("empty", "succeeded", "failed").index(each.state))
    return TaskResult(telling.state, telling.summary(), data, reported=True)


async def _put_on_record(
    context: TaskContext, part: Transfer, record: Record, order: Mapping[str, str]
) -> str:
    """Returns the stream of the replay's own pickup, which any run of the transfer will finish.

    The look for an earlier attempt's is under the transfer's lease, so not even one that still lives can add a second.
    """
    storage = context.facilities.storage
    headers = {"transfer": part.name, "request": context.run_id, "by": order["by"]}
    headers |= {"member": part.member} if part.member else {}
    async with open_journal(storage.log, part.id, headers, patience=patience_for(part)) as journal:
        if stream := await _on_record(context):
            return stream
        prepared = await prepare_replay(storage, record, order["reason"], order["by"], order.get("member"))
        prepared, gone = still_configured(prepared, part)
        if gone:
            await context.log_async(f"not replayed to {', '.join(gone)}: no longer configured", "warning")
        context.cancellation.raise_if_requested()
        await open_replay(
            Run(context.run_id, part, storage, journal, context.facilities.observer, None), prepared
        )
        return await _on_record(context)


async def _on_record(context: TaskContext) -> str:
    async for event in context.facilities.storage.log.read_all(
        after=context.since, types=[FileEvent.REPLAYED]
    ):
        if event.stream and event.headers.get("request") == context.run_id:
            return event.stream
    return ""


async def _send(context: TaskContext, part: Transfer) -> RunResult:
    """It takes no new files from the source: they may not be due for hours."""
    facilities = context.facilities
    group = GroupLease(facilities.storage.log, part)
    async with group.for_one_run():
        return await run_transfer(
            part,
            facilities.storage,
            observer=facilities.observer,
            stop=context.cancellation.event,
            names=group.names,
            feed=RecoveryOnly(),
        )
