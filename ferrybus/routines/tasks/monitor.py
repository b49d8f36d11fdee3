"""The monitors and deadlines, once, as a task."""

import asyncio
from collections.abc import Iterable

from ferrybus.foundation.errors import Stopped
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.foundation.waiting import wait_for_work
from ferrybus.routines.tasks.base import Reference, Task, TaskContext, TaskResult


class MonitorTaskSettings(Settings):
    monitors: OneOrMany[str] = []  # noqa: RUF012
    """Names from `monitors`. Default: all of them."""


class MonitorTask(Task):
    """Checks the deadlines and runs monitors once. It is `empty` if there was nothing to report."""

    settings: MonitorTaskSettings
    repeatable = True

    def references(self) -> Iterable[Reference]:
        return [Reference("monitors", "monitors", name) for name in self.settings.monitors]

    async def execute(self, context: TaskContext) -> TaskResult:
        work = asyncio.create_task(context.facilities.run_monitors(self.settings.monitors))
        try:
            await wait_for_work(work, context.cancellation.event)
            await asyncio.wait([work], timeout=self.grace / 2)  # a mail that is broken off may go twice
        finally:
            work.cancel()
            await asyncio.wait([work])
        if work.cancelled():
            raise Stopped("stopped on request")
        return work.result()
