"""One version of the configuration at work. It lasts until the last run that began under it has ended."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.service.config import Config
from ferrybus.service.workers.handles import Parent
from ferrybus.service.workers.pool import Restarts, Workers
from ferrybus.transfer.context import Storage
from ferrybus.transfer.report import Observer


class Generation:
    def __init__(self, config: Config, storage: Storage, before: "Generation | None") -> None:
        self.config, self.users = config, 0
        self.polls = asyncio.Semaphore(config.service.tasks_at_once)
        room = None
        if before and before.config.service.tasks_at_once == config.service.tasks_at_once:
            room, self.polls = before.workers.room, before.polls
        self.workers: Workers = Workers(config, storage, Observer(), room=room)


class Generations:
    def __init__(self, config: Config, storage: Storage) -> None:
        self._storage = storage
        self.all = [Generation(config, storage, None)]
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
        async with AsyncExitStack() as stack:
            # Transfers queue here and not for a worker: that is cheaper, and no routine waits behind all of them.
            if request.routine in self.current.config.transfers:
                await stack.enter_async_context(self.current.polls)
            generation = await stack.enter_async_context(self._using())
            config, perform = generation.config, generation.workers.perform
            if routine := config.routines.get(request.routine):
                executor = Executor(
                    self._storage.log, perform, config.origin, drain=self.drain, stop=self.halt
                )
                await executor.run(routine, request)

    async def keep_watching(self, transfer: str, stop: asyncio.Event) -> None:
        restarts = Restarts(self._storage, f"{transfer}: the continuous transfer", {"transfer": transfer})
        while not stop.is_set():
            async with self._using() as generation:
                cause = await generation.workers.watch(transfer, stop)
            if not stop.is_set():
                await wait_for_stop(stop, await restarts.died(cause))
