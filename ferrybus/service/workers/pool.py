"""The workers of one version of the configuration."""

import asyncio
import os
import socket
import time
from collections.abc import Collection, Coroutine
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict
from typing import Any, TypeVar

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogError
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Stopped, describe
from ferrybus.foundation.text import printable
from ferrybus.foundation.waiting import back_off, wait_for_work
from ferrybus.routines.definition import Assignment, Begin
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.workers.guard import over_the_limit
from ferrybus.service.workers.handles import NoWorker, Parent, Worker
from ferrybus.service.workers.setup import Setup
from ferrybus.service.workers.standby import Hired, Servers, Standby, addresses_of, servers_of
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.context import Storage
from ferrybus.transfer.report import Observer
from ferrybus.transfer.run import STOP_GRACE

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0
_SOUND_AFTER = 120.0  # seconds of life, after which a death starts a new count
_TRIES = 3


class Restarts:
    """The pauses before something is started again, and the record of its deaths."""

    def __init__(self, storage: Storage, subject: str, headers: dict[str, str]) -> None:
        self._log, self._subject, self._headers = storage.log, subject, headers
        self._deaths, self._started = 0, time.monotonic()

    async def died(self, cause: str) -> float:
        if time.monotonic() - self._started > _SOUND_AFTER:
            self._deaths = 0
        pause = back_off(self._deaths, _FIRST_PAUSE, _LONGEST_PAUSE)
        level: Level = "warning" if self._deaths else "error"
        self._deaths, self._started = self._deaths + 1, time.monotonic() + pause
        event = Event(
            type="worker.died",
            level=level,
            message=printable(f"{self._subject} is started again in {pause:g} s: {cause}"),
            headers=self._headers,
            data={"error": cause, "deaths": self._deaths},
        )
        with suppress(LogError):  # it must be started again all the same
            await self._log.append([event])
        return pause


class Workers:
    """`perform` is a `Perform`. The parent is started when it is first needed, unless `start` comes before."""

    def __init__(
        self,
        config: Config,
        storage: Storage,
        observer: Observer,
        *,
        only: Collection[str] | None = None,
        room: asyncio.Semaphore | None = None,
    ) -> None:
        self._config, self._storage, self._observer, self._only = config, storage, observer, only
        self.room = room or asyncio.Semaphore(config.service.tasks_at_once)
        # When many are due at once, forking faster than they can begin would only fill the memory.
        self._starting = asyncio.Semaphore(os.cpu_count() or 1)
        self._parent: asyncio.Future[Parent | str] = asyncio.get_running_loop().create_future()
        self._keeping: asyncio.Task[None] | None = None
        self.standby = Standby()
        self._servers: dict[tuple[str, str, str], Servers] = {}
        self.processes: dict[int, dict[str, Any]] = {}  # as in NodeReport.workers

    def start(self, parent: Parent | None = None) -> None:
        """`parent` has loaded this version already."""
        self._keeping = self._keeping or asyncio.create_task(self._keep_parent(parent))

    async def close(self) -> None:
        await self.standby.close()
        if self._keeping:
            self._keeping.cancel()
            await asyncio.wait([self._keeping])

    async def perform(self, assignment: Assignment, stop: asyncio.Event, begin: Begin) -> TaskResult:
        node = self._config.routines[assignment.routine].nodes[assignment.task]
        addresses, keep_open = self._servers_of(assignment)
        if node.settings.in_core:
            await self.standby.make_way(addresses)
            return await Performer(self._config, self._storage, self._observer).perform(
                assignment, stop, begin
            )
        doing = " ".join(
            filter(None, dict.fromkeys((assignment.routine, assignment.task, assignment.member)))
        )
        async with AsyncExitStack() as stack:
            await _unless(stop, stack.enter_async_context(self.room))
            keep = not assignment.replay and self.standby.is_worth_it(keep_open)
            hired = None if assignment.replay else await self.standby.take(keep_open)
            life = await stack.enter_async_context(hired.life if hired else AsyncExitStack())
            if hired:
                self._list(hired.worker.pid, "task", doing)
            await self.standby.make_way(addresses)
            try:
                worker = hired.worker if hired else await _unless(stop, self._new_worker(life, "task", doing))
            except NoWorker as error:
                await begin(self._config.origin["executor"])
                return TaskResult("failed", f"no worker could be started for it: {error}")
            await begin(f"process {worker.pid} on {socket.gethostname()}")
            order, grace = (
                {"assignment": asdict(assignment), "keep": keep or bool(hired)},
                node.instances[assignment.member].grace,
            )
            result = await worker.carry_out(order, stop, grace, self._observer)
            if worker.logins:
                hired = Hired(worker, life.pop_all(), hired.since if hired else time.monotonic())
                self._list(worker.pid, "idle", f"logged in to {', '.join(worker.logins)}")
                self.standby.keep(hired, worker.logins)
        if result.state == "failed" and result.message.startswith(
            "MemoryError"
        ):  # the kernel refused at once
            cause = over_the_limit(self._config.service.memory_limit)
            return TaskResult("failed", f"its worker {cause}", interrupted=True)
        return result

    async def watch(self, transfer: str, stop: asyncio.Event) -> str:
        """Run a continuous transfer. Returns why it ended, which matters unless `stop` is set."""
        await self.standby.make_way(addresses_of(self._config.transfers[transfer].endpoints))
        async with AsyncExitStack() as stack:
            try:
                worker = await _unless(stop, self._new_worker(stack, "continuous", transfer))
            except (NoWorker, Stopped) as error:
                return f"no worker could be started for it: {error}"
            result = await worker.carry_out({"continuous": transfer}, stop, STOP_GRACE + 2, self._observer)
        return result.message or "it ended by itself"

    def _servers_of(self, assignment: Assignment) -> Servers:
        if (key := (assignment.routine, assignment.task, assignment.member)) not in self._servers:
            node = self._config.routines[assignment.routine].nodes[assignment.task]
            task = node.instances[assignment.member]
            self._servers[key] = servers_of(self._config, task, assignment.member or node.settings.connection)
        return self._servers[key]

    async def _new_worker(self, stack: AsyncExitStack, kind: str, doing: str) -> Worker:
        self.start()
        async with self._starting:
            for tries_left in reversed(range(_TRIES)):
                if isinstance(parent := await asyncio.shield(self._parent), str):
                    raise NoWorker(parent)
                try:
                    worker = await stack.enter_async_context(parent.worker())
                    break
                except NoWorker:
                    if not tries_left:
                        raise
                    await asyncio.sleep(_FIRST_PAUSE)  # its parent may just have died
        self._list(worker.pid, kind, doing)
        stack.callback(self.processes.pop, worker.pid, None)
        return worker

    def _list(self, pid: int, kind: str, doing: str) -> None:
        since, version = clock.timestamp(clock.now()), self._config.version
        self.processes[pid] = {
            "pid": pid,
            "kind": kind,
            "doing": doing,
            "since": since,
            "config_version": version,
        }

    async def _keep_parent(self, parent: Parent | None) -> None:
        version = self._config.version
        restarts = Restarts(self._storage, "the parent of the workers", {"config_version": version})
        while True:
            try:
                parent = parent or await Parent.start(Setup(self._config.as_read, only=self._only))
                if parent.answer.mistakes:
                    raise NoWorker(f"version {version} does not load any more: {parent.answer.mistakes[0]}")
                self._parent.set_result(parent)
                self._list(parent.pid, "parent", "")
                cause = f"it {await parent.ended()}"
            except Exception as error:
                cause = describe(error)
                if not self._parent.done():
                    self._parent.set_result(cause)
            finally:
                if parent:
                    parent.close()
                    self.processes.pop(parent.pid, None)
            parent, self._parent = None, asyncio.get_running_loop().create_future()
            await asyncio.sleep(await restarts.died(cause))


async def _unless(stop: asyncio.Event, work: Coroutine[Any, Any, T]) -> T:
    working = asyncio.create_task(work)
    try:
        await wait_for_work(working, stop)
    finally:
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
    if stop.is_set():
        raise Stopped("stopped before it began")
    return working.result()
