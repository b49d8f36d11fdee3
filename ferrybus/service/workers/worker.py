"""The process that does one task, or one continuous transfer, as the core tells it to."""

import asyncio
import os
import resource
import socket
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.config.model import Config
from ferrybus.foundation.errors import describe
from ferrybus.routines.definition import Assignment
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.workers.channel import Channel
from ferrybus.service.workers.logins import KeptLogins
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.continuous.watching import watch
from ferrybus.transfer.report import Observer

_MOST_IDLE_MEMORY = 200 * 2**20


class _Relay(Observer):
    def __init__(self, core: Channel, *, with_events: bool) -> None:
        self._core, self._with_events = core, with_events

    def event(self, event: Event) -> None:
        if self._with_events:
            self._core.send(event=event.as_json())

    def note(self, text: str) -> None:
        self._core.send(note=text)


def work(config: Config, line: socket.socket) -> None:
    asyncio.run(_work(config, line))


async def _work(config: Config, line: socket.socket) -> None:
    core = await Channel.over(line)
    core.send(pid=os.getpid())
    logins, order = KeptLogins(), await core.receive()
    while order:
        stop = asyncio.Event()
        listening = asyncio.create_task(core.receive())
        listening.add_done_callback(lambda _, stop=stop: stop.set())  # type: ignore[misc]
        relay = _Relay(core, with_events=order["with_events"])
        try:
            result = await _carry_out(config, order, stop, relay, logins if order.get("keep") else None)
        except Exception as error:
            result = TaskResult("failed", describe(_first_of(error)), interrupted=True)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        # After any trouble, the next run gets a new process and a new login.
        if result.state == "failed" or stop.is_set() or _has_grown():
            await logins.close()
        core.send(result=asdict(result), logins=(kept := await logins.take_back()))
        order = None
        if kept and await listening == {"ready": True}:
            core.send(ready=True)
            order = await core.receive()
    await logins.close()
    await core.flush_and_close()
    os._exit(0)  # without waiting for a thread that the task has left behind


def _has_grown() -> bool:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) > _MOST_IDLE_MEMORY


async def _carry_out(
    config: Config, order: dict[str, Any], stop: asyncio.Event, relay: _Relay, logins: KeptLogins | None
) -> TaskResult:
    async def begun(executor: str) -> None:
        """The core has recorded that before it gave the order."""

    if "server" in order:
        from ferrybus.service.workers.remote import RemotePerformer, open_remote

        opening = open_remote(order["server"], config.files[0].parent)
        performer: type[Performer] = RemotePerformer
    else:
        opening, performer = open_storage(config.home, create=True), Performer
    async with opening as storage:
        if "continuous" in order:
            await watch(partial(config.parts, order["continuous"]), storage, stop, relay)
            return TaskResult()
        return await performer(config, storage, relay, logins).perform(
            Assignment(**order["assignment"]), stop, begun
        )


def _first_of(error: BaseException) -> BaseException:
    return _first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
