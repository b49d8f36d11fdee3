"""Starting, continuing and ending the runs of a routine. One process at a time does that, under its lease."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from datetime import datetime

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import Lease, LeaseHeld, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Busy
from ferrybus.routines import controls
from ferrybus.routines.definition import Perform, Routine, RunRequest
from ferrybus.routines.graph import Walk
from ferrybus.routines.names import present_name
from ferrybus.routines.openings import note_awaited
from ferrybus.routines.progress import Progress
from ferrybus.routines.records import OUTCOMES, SCHEDULES, RunRecord, lease_name, open_runs, progress_of
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.transfer.report import Observer


class RoutineBusy(Busy):
    pass


@dataclass(frozen=True)
class Executor:
    log: LogStore
    perform: Perform
    origin: Mapping[str, str]  # for the record of each run: `config_version` and `executor`
    observer: Observer = field(default_factory=Observer)
    drain: asyncio.Event = field(default_factory=asyncio.Event)  # no more tasks start, and the run stays open
    stop: asyncio.Event = field(default_factory=asyncio.Event)  # those at work are stopped too
    waits: bool = True  # for closed connections. Else the run stays open, with the tasks that need them

    async def run(self, routine: Routine, request: RunRequest) -> RunRecord | None:
        """Do one run: the one that is open, if any, and else the one requested. None if there was none to do.

        The run's `state` is None if it is still open. Raises RoutineBusy.
        """
        async with AsyncExitStack() as stack:
            try:
                writer = await stack.enter_async_context(exclusive_writer(self.log, lease_name(routine.name)))
            except LeaseHeld as held:
                raise RoutineBusy.running(routine.name, held.holder) from None
            if (successor := await present_name(self.log, routine.name)) != routine.name:
                raise RoutineBusy(f"{routine.name} has been renamed to {successor}.")
            # What is queued or unfinished waits for `resume`. Whoever runs it by hand has asked about the pause.
            waiting = await open_runs(self.log, routine.name)
            if waiting and (request.by or not await controls.paused(self.log, routine.name)):
                return await self._carry_out(routine, waiting[0], writer.lease)
            if request.due:
                return await self._fire(routine, request, writer.lease)
            if request.by:
                record = RunRecord(routine.name, request.new_run_id(), by=request.by)
                return await self._carry_out(routine, record, writer.lease)
            return None

    async def _fire(self, routine: Routine, request: RunRequest, lease: Lease) -> RunRecord | None:
        """The mark moves in the commit that starts the run, so a due time fires once, whoever asks."""
        due = request.due
        assert due
        progress = await progress_of(self.log, routine.name)
        if progress and due <= progress.until:
            return None
        if (progress and progress.is_void(due)) or await controls.passes_over(self.log, routine.name, due):
            await self.log.append([], lease=lease, marks=await self._fired(routine, due))
            return None
        run_id = request.new_run_id(progress.setbacks if progress else 0)
        return await self._carry_out(
            routine, RunRecord(routine.name, run_id, due=due.isoformat()), lease, due
        )

    async def _fired(self, routine: Routine, due: datetime | None) -> dict[str, Mark]:
        """From the mark as it is now: a reload may have given it other rules during a poll."""
        if due is None:
            return {}
        progress, schedule = await progress_of(self.log, routine.name) or Progress(due), routine.schedule
        is_set_time = bool(schedule and not routine.is_repeatable and schedule.is_set_time(due))
        return {SCHEDULES + routine.name: progress.passed(due, is_set_time=is_set_time).as_mark()}

    async def _polled(self, routine: Routine, record: RunRecord, due: datetime | None) -> dict[str, Mark]:
        """At a run's end: a poll's due time is dealt with, and a transfer that has left work gets a retry."""
        before, schedule = await progress_of(self.log, routine.name), routine.schedule
        if not (before and schedule and routine.is_transfer and not record.replay):
            return await self._fired(routine, due)
        progress, result = before.passed(due) if due else before, record.results.get(routine.name)
        if result is None or "not_started" in result.data:
            pass
        elif not (wish := _retry_wish(result)):
            progress = progress.settled()
        elif due:
            earliest, not_after = wish
            latest = (due == before.retry_at and before.retry_until) or schedule.window_end(due)
            progress = progress.with_retry(schedule, earliest, min(filter(None, (latest, not_after))))
        return {SCHEDULES + routine.name: progress.as_mark()} if progress != before else {}

    async def _carry_out(
        self, routine: Routine, record: RunRecord, lease: Lease, due: datetime | None = None
    ) -> RunRecord:
        # The mark of a poll can wait until the end, and no event is needed.
        is_poll = routine.is_repeatable and due is not None

        async def commit(event: Event, marks: Mapping[str, Mark | None] | None = None) -> None:
            events = [event]
            if is_poll:
                is_news = event.type == "task.failed" and event.level == "error"
                events = [replace(event, stream=None)] if is_news else []
            if events or marks:
                await self.log.append(events, lease=lease, marks=marks)
            record.apply(event)
            for each in events:
                self.observer.event(each)

        if self.drain.is_set() or self.stop.is_set():
            return record
        if record.replay and not routine.is_transfer:
            finished = _conclusion(record, ("failed", "not replayed, because it is no longer a transfer"))
            await commit(finished, await _closing_marks(self.log, record, finished))
            return record
        if record.began:
            message = "an earlier run did not finish; it goes on, without the tasks that have"
            await commit(record.event("routine.continued", message, self.origin, level="warning"))
        else:
            graph = {name: node.settings.after for name, node in routine.nodes.items()}
            data = {**self.origin, "due": record.due, "by": record.by, "tasks": graph}
            started = record.event("routine.started", f"started by {record.by or 'its schedule'}", data)
            fired = None if is_poll else await self._fired(routine, due)
            await commit(replace(started, id=f"started:{record.id}"), fired)
        walk = Walk(routine, record, commit, self.perform, self.log, waits=self.waits)
        if await walk.to_the_end(self.drain, self.stop):
            finished = _conclusion(record, walk.ended_early)
            marks = await _closing_marks(self.log, record, finished, is_transfer=routine.is_transfer)
            result = record.results.get(routine.name) if routine.is_transfer else None
            if result and (awaited := result.data.get("waits_for")) is not None:
                marks |= await note_awaited(self.log, routine.name, awaited, is_replay=bool(record.replay))
            await commit(finished, marks | await self._polled(routine, record, due if is_poll else None))
        return record


def _retry_wish(result: TaskResult) -> tuple[datetime, datetime | None] | None:
    """From when another run of a transfer could get further, and its `not_after`."""
    if "retry_at" in result.data:
        not_after = result.data.get("not_after")
        return datetime.fromisoformat(result.data["retry_at"]), not_after and datetime.fromisoformat(
            not_after
        )
    has_crashed = result.state == "failed" and not result.reported and not result.data
    return (clock.now(), None) if has_crashed else None


async def abandon(log: LogStore, record: RunRecord, state: str, why: str) -> None:
    """End an open run that nobody is at work on. Raises LeaseHeld if somebody is."""
    async with exclusive_writer(log, lease_name(record.routine)) as writer:
        for current in await open_runs(log, record.routine):
            if current.id == record.id:
                finished = _conclusion(current, (state, why))
                marks = await _closing_marks(log, current, finished)
                await log.append([finished], lease=writer.lease, marks=marks)


async def _closing_marks(
    log: LogStore, record: RunRecord, finished: Event, *, is_transfer: bool = False
) -> dict[str, Mark | None]:
    outcome = {"run": record.id, "time": clock.timestamp(finished.time), "message": finished.message}
    # A transfer's own streams say what is wrong with it, and when that has passed. They know nothing of a crash.
    is_told = is_transfer and all(each.reported for each in record.results.values())
    needs_attention = finished.data["state"] == "failed" and not is_told
    mark: Mark = {**finished.data, **outcome, "needs_attention": needs_attention}
    if finished.data["state"] == "cancelled":  # which does not show that an earlier failure is over
        before = await log.mark(OUTCOMES + record.routine)
        mark = before if before and before["needs_attention"] else mark
    return {OUTCOMES + record.routine: mark, controls.cancel_mark(record.routine, record.id): None}


def _conclusion(record: RunRecord, ended_early: tuple[str, str] | None) -> Event:
    failed = [name for name, state in record.states.items() if state == "failed"]
    level: Level = "warning"
    if ended_early:
        state, message = ended_early
        level = "error" if state == "failed" else level
    elif failed:
        # Only a warning, because each has logged its own error.
        state, message = "failed", f"failed at {', '.join(failed)}: {record.results[failed[0]].message[:500]}"
    elif "succeeded" in record.states.values():
        state, message, level = "succeeded", "succeeded", "info"
    else:
        state, message, level = "empty", "nothing to do", "info"
    seconds = (clock.now() - record.began).total_seconds() if record.began else 0
    data = {"state": state, "tasks": dict(record.states), "seconds": round(seconds, 3)}
    return record.event("routine.finished", message, data, level=level, effect="close")
