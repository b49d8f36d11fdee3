"""One version of the configuration at work. It lasts until the last run that began under it has ended."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.definition import Assignment, Begin, RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.config import Config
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
    def __init__(self, config: Config, storage: Storage) -> None:
        self._storage = storage
        self.all = [Generation(config, storage, None)]
        # Transfers that are due together set off a few at a time, or they would keep all else from the log.
        self._setting_off = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.drain, self.halt = asyncio.Event(), asyncio.Event()  # as the Executor's `drain` and `stop`

    @property
    def current(self) -> Generation:
        return self.all[-1]

    def advance(self, config: Config, parent: Parent) -> None:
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

    async def dispatch(self, request: RunRequest) -> None:
        """A `Dispatch`."""
        with ExitStack() as turn:
            if request.routine in self.current.config.transfers:
                await self._setting_off.acquire()
                turn.callback(self._setting_off.release)
            async with self._using() as generation:

                async def perform(assignment: Assignment, stop: asyncio.Event, begin: Begin) -> TaskResult:
                    async def begin_and_make_way(executor: str) -> None:
                        await begin(executor)
                        asyncio.get_running_loop().call_later(_HEAD_START, turn.close)

                    return await generation.workers.perform(assignment, stop, begin_and_make_way)

                config, log = generation.config, self._storage.log
                if routine := config.routines.get(request.routine):
                    await Executor(log, perform, config.origin, drain=self.drain, stop=self.halt).run(
                        routine, request
                    )

    async def keep_watching(self, transfer: str, stop: asyncio.Event) -> None:
        restarts = Restarts(self._storage, f"{transfer}: the continuous transfer", {"transfer": transfer})
        while not stop.is_set():
            async with self._using() as generation:
                cause = await generation.workers.watch(transfer, stop)
            if not stop.is_set():
                await wait_for_stop(stop, await restarts.died(cause))
