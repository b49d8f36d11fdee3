"""One version of the configuration at work. It lasts until the last run that began under it has ended."""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import ExitStack, asynccontextmanager

from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import paused
from ferrybus.routines.definition import Assignment, Begin, RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.routines.records import RunRecord, open_runs
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.gateway.assigning import perform_on_gateway, stays_on_node, watch_on_gateway
from ferrybus.service.storage.state_copies import require_own_work
from ferrybus.service.workers.handles import Parent
from ferrybus.service.workers.pool import Restarts, Workers
from ferrybus.transfer.context import Storage
from ferrybus.transfer.report import Observer

_HEAD_START = 0.1  # seconds; a transfer that takes longer is probably waiting for its partner


class Generation:
    def __init__(self, config: Config, storage: Storage, before: "Generation | None") -> None:
        self.config, self.users = config, 0
        same_room = before and before.config.service.tasks_at_once == config.service.tasks_at_once
        room = before.workers.room if before and same_room else None
        self.workers: Workers = Workers(config, storage, Observer(), room=room)


class Generations:
    def __init__(self, config: Config, storage: Storage, capabilities: Collection[str] = ()) -> None:
        self._storage, self._capabilities = storage, frozenset(each.lower() for each in capabilities)
        self.all = [Generation(config, storage, None)]
        # Transfers that are due together set off a few at a time, or they would keep all else from the log.
        self._setting_off = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.drain, self.halt = asyncio.Event(), asyncio.Event()  # as the Executor's `drain` and `stop`
        self.catch_up: Callable[[], Awaitable[None]] | None = None  # with the files on the disk

    @property
    def current(self) -> Generation:
        return self.all[-1]

    @property
    def capabilities(self) -> frozenset[str]:
        return self._capabilities.union(self.current.config.service.capabilities)

    def has_room(self, routine: str) -> bool:
        """Whether a run would start at once."""
        must_wait = routine in self.current.config.transfers and self._setting_off.locked()
        return not (must_wait or self.current.workers.room.locked())

    def advance(self, config: Config, parent: Parent) -> None:
        self.current.workers.standby.dismiss_all()
        self.all.append(Generation(config, self._storage, self.current))
        self.current.workers.start(parent)

    async def close_unused(self, *, current_too: bool = False) -> None:
        for each in self.all[:-1]:
            if not each.users:
                self.all.remove(each)
                await each.workers.close()
        if current_too:
            await self.current.workers.close()

    @asynccontextmanager
    async def _using(self) -> AsyncIterator[Generation]:
        generation = self.current
        generation.users += 1
        try:
            yield generation
        finally:
            generation.users -= 1

    async def dispatch(self, request: RunRequest) -> RunRecord | None:
        """A `Dispatch`. Whoever asks for a run expects it to use the files that they have just saved."""
        if self.catch_up and not self.drain.is_set() and await self._was_asked_for(request):
            await self.catch_up()
        with ExitStack() as turn:
            if request.routine in self.current.config.transfers:
                await self._setting_off.acquire()
                turn.callback(self._setting_off.release)
            async with self._using() as generation:
                config, log, own = generation.config, self._storage.log, self.capabilities

                async def perform(assignment: Assignment, stop: asyncio.Event, begin: Begin) -> TaskResult:
                    async def begin_and_make_way(executor: str) -> None:
                        await begin(executor)
                        asyncio.get_running_loop().call_later(_HEAD_START, turn.close)

                    node = config.routines[assignment.routine].nodes[assignment.task]
                    if (needs := node.needs) <= own or stays_on_node(node):
                        return await generation.workers.perform(assignment, stop, begin_and_make_way)
                    turn.close()  # waiting for a gateway must not hold up the transfers here
                    return await perform_on_gateway(config, self._storage, needs, assignment, stop, begin)

                routine = config.routines.get(request.routine)
                executor = Executor(log, perform, config.origin, drain=self.drain, stop=self.halt)
                return await executor.run(routine, request) if routine else None

    async def _was_asked_for(self, request: RunRequest) -> bool:
        runs = [] if request.due else await open_runs(self._storage.log, request.routine)
        return bool(runs) and not (runs[0].began or await paused(self._storage.log, request.routine))

    async def keep_watching(self, transfer: str, stop: asyncio.Event) -> None:
        restarts = Restarts(self._storage, f"{transfer}: the continuous transfer", {"transfer": transfer})
        while not stop.is_set():
            async with self._using() as generation:
                routine = generation.config.routines.get(transfer)
                if routine is None:  # a reload has removed it
                    return
                if refusal := await self._why_not(generation.config, transfer):
                    cause = refusal
                elif (needs := routine.nodes[transfer].needs) <= self.capabilities:
                    cause = await generation.workers.watch(transfer, stop)
                else:
                    cause = await watch_on_gateway(generation.config, self._storage, needs, transfer, stop)
            if not stop.is_set():
                await wait_for_stop(stop, await restarts.died(cause))

    async def _why_not(self, config: Config, transfer: str) -> str | None:
        try:
            await require_own_work(config, self._storage.log, transfer)
        except FerrybusError as error:
            return str(error)
        return None
