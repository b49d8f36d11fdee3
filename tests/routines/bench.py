"""Routines of scripted tasks, run by the real executor on a real log."""

import asyncio
from contextlib import asynccontextmanager
from textwrap import dedent, indent

from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.workers.task_runner import Performer

PLUGIN = """
import asyncio
from pathlib import Path

from ferrybus.foundation.settings import Settings
from ferrybus.routines.tasks import Task, TaskResult


class Script(Settings):
    ends: list[str] = ["succeeded"]  # by attempt; the last one holds from then on
    waits_for: str = ""  # a line of the file `acts` to wait for


class Act(Task):
    settings: Script
    grace = 0.2

    async def execute(self, context):
        acts = self.settings.config_folder / "acts"
        with acts.open("a") as file:
            print(context.task + context.member, file=file)
        while self.settings.waits_for and self.settings.waits_for not in acts.read_text().split():
            context.cancellation.raise_if_requested()
            await asyncio.sleep(0.01)
        end = self.settings.ends[min(context.attempt, len(self.settings.ends)) - 1]
        if end == "raise":
            raise ValueError("no luck")
        if end == "hang":
            await asyncio.Event().wait()
        return TaskResult(end, data={"saw": sorted(context.results)})
"""


def write_routine(project, tasks, *, extra="", top=""):
    project.write("plugins/scripted.py", PLUGIN)
    tasks = indent(dedent(tasks).strip("\n").replace("{act", '{type: "scripted:Act"'), " " * 6)
    return f"routines:\n  r:\n    tasks:\n{tasks}\n    {extra}\n{dedent(top)}"


def acts(project):
    return (project / "acts").read_text().split() if (project / "acts").exists() else []


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


class Bench:
    def __init__(self, config, storage):
        self.config, self.storage, self.log = config, storage, storage.log

    def executor(self, log=None):
        return Executor(log or self.log, Performer(self.config, self.storage).perform, self.config.origin)

    async def run(self, name="r", executor=None, **request):
        return await (executor or self.executor()).run(
            self.config.routines[name], RunRequest(name, **(request or {"by": "tester"}))
        )

    async def events(self, *types):
        return await self.log.read(types=types)


@asynccontextmanager
async def bench(project, text):
    config = project.load(text)
    async with open_storage(config.home, create=True) as storage:
        yield Bench(config, storage)
