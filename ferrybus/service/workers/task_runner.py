"""Carrying out a task in this process. A worker does so, and the service itself for `in_core` tasks."""

import asyncio
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, get_args
from zoneinfo import ZoneInfo

from ferrybus.config.model import Config
from ferrybus.endpoints.closures import Closed, Closure
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.config_bytes import as_they_were
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.redaction import explain, redact
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.threads import in_daemon_thread
from ferrybus.foundation.waiting import wait_for_work
from ferrybus.routines.definition import Assignment, Begin
from ferrybus.routines.tasks.base import Cancellation, EndState, Task, TaskContext, TaskResult
from ferrybus.routines.tasks.transfer import TransferTask
from ferrybus.service.pausing import closures_in_force
from ferrybus.service.storage.opening import admit_transfer
from ferrybus.service.workers.logins import KeptLogins
from ferrybus.service.workers.monitor_task import run_monitors
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.report import Observer

MOST_DATA = 64 * 2**10
_LONGEST_MESSAGE = 10_000


@dataclass
class Performer:
    """`perform` is a `Perform`, and the rest are a task's `Facilities`."""

    config: Config
    storage: Storage
    observer: Observer = field(default_factory=Observer)
    logins: KeptLogins | None = None
    closures: Mapping[str, Closure] = field(default_factory=dict)  # as at the start of the task

    async def perform(self, assignment: Assignment, stop: asyncio.Event, begin: Begin) -> TaskResult:
        if stop.is_set():
            raise Stopped("stopped before it began")
        task = self.config.routines[assignment.routine].nodes[assignment.task].instances[assignment.member]
        context = self._context(assignment, task)
        await begin(self.config.origin["executor"])
        if not isinstance(task, TransferTask):  # which sees to that for each of its routes
            closures = await closures_in_force(self.config, self.storage.log)
            used = [
                context.member,
                *(each.name for each in task.references() if each.section == "connections"),
            ]
            if closed := [closures[name] for name in used if name in closures]:
                return _waiting(Closed(*closed))
            context = replace(context, facilities=replace(self, closures=closures))
        with as_they_were(
            self.config.as_read.contents
        ):  # a run finishes with its version's SQL and templates
            working = asyncio.create_task(_execute(task, context))
        try:
            await wait_for_work(working, stop)
            if not working.done():
                context.cancellation.request()
                await asyncio.wait([working], timeout=task.grace)
            if working.done():
                return working.result()
            return TaskResult("failed", "it did not stop when asked", interrupted=True)
        finally:
            context.cancellation.request()
            working.cancel()

    def _context(self, assignment: Assignment, task: Task) -> TaskContext:
        routine = self.config.routines[assignment.routine]
        zone = ZoneInfo(routine.settings.timezone) if routine.settings.timezone else None
        connection = assignment.member or routine.nodes[assignment.task].settings.connection or ""
        began = datetime.fromisoformat(assignment.began).astimezone(zone)
        return TaskContext(
            routine=routine.name,
            task=assignment.task,
            run_id=assignment.run_id,
            member=connection,
            attempt=assignment.attempt,
            due=datetime.fromisoformat(assignment.due) if assignment.due else None,
            results={name: TaskResult(**fields) for name, fields in assignment.results.items()},
            macros=MacroValues(
                began,
                routine.name,
                run_id=assignment.run_id,
                source_connection=connection,
                timezone=routine.settings.timezone,
                is_holiday=self.config.holidays(routine.settings.calendar),
            ),
            cancellation=Cancellation(),
            facilities=self,
            settings=task.settings,
            since=assignment.since,
            loop=asyncio.get_running_loop(),
            replay=assignment.replay,
        )

    @property
    def mail_sender(self) -> str:
        if not self.config.smtp:
            raise FerrybusError("there is no usable 'smtp' section. `ferrybus check` says why.")
        return self.config.smtp.settings.sender

    async def parts(self, transfer: str) -> Sequence[Transfer]:
        await admit_transfer(self.config, self.storage.log, transfer)
        parts = self.config.parts(transfer)
        if self.logins:
            await self.logins.lend_to(parts)
        return parts

    def connect(self, name: str) -> tuple[Connection, str]:
        """A task cannot be broken off safely, so what was open when it began stays open to it."""
        if name in self.closures:
            raise Closed(self.closures[name])
        connection, base = self.config.connect(name)
        connection.closed_times = None
        return connection, base

    async def run_monitors(self, names: Sequence[str]) -> TaskResult:
        return await run_monitors(self.config, self.storage, names)


async def _execute(task: Task, context: TaskContext) -> TaskResult:
    try:
        if inspect.iscoroutinefunction(task.execute):
            returned = await task.execute(context)
        else:
            returned = await in_daemon_thread(lambda: task.execute(context))
        return _checked(returned, task)
    except (Exception, SystemExit) as error:
        if isinstance(error, Closed) and task.repeatable:
            return _waiting(error)
        return TaskResult("failed", explain(error, task.settings), interrupted=isinstance(error, Stopped))


def _waiting(closed: Closed) -> TaskResult:
    return TaskResult("empty", str(closed), waits_for=[each.as_data() for each in closed.closures])


def _checked(returned: object, task: Task) -> TaskResult:
    if returned is None:
        return TaskResult()
    if not (isinstance(returned, TaskResult) and returned.state in get_args(EndState)):
        raise FerrybusError("execute must return None, or a TaskResult that is succeeded, empty or failed.")
    data = json.dumps(dict(returned.data), allow_nan=False)
    if len(data) > MOST_DATA:
        raise FerrybusError(f"its result holds {len(data):,} bytes of data, and the limit is {MOST_DATA:,}.")
    message = redact(str(returned.message), task.settings)[:_LONGEST_MESSAGE]
    return replace(returned, message=message, data=_without_secrets(json.loads(data), task.settings))


def _without_secrets(value: Any, settings: Settings) -> Any:
    if isinstance(value, dict):
        return {redact(key, settings): _without_secrets(each, settings) for key, each in value.items()}
    if isinstance(value, list):
        return [_without_secrets(each, settings) for each in value]
    return redact(value, settings) if isinstance(value, str) else value
