"""Calling an addin in a thread of its own, so that one that blocks or hangs holds up nobody else."""

import asyncio
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.log_addins.base import Addin, Unavailable

_CLOSE_SECONDS = 2.0
_Job = tuple[Callable[[], Any], Future[Any]]


class AddinHost:
    def __init__(self, addin: Addin, time_limit: float) -> None:
        self.addin = addin
        self._time_limit = time_limit
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._overdue: tuple[Future[Any], set[str]] | None = None  # with the ids of its events
        # A daemon, because a call that never returns must not keep the process from ending.
        threading.Thread(target=self._serve, name="addin", daemon=True).start()

    async def handle(self, events: Sequence[Event]) -> None:
        done = await self._outwait()
        if rest := [event for event in events if event.id not in done]:
            await self._call(partial(self.addin.handle, rest), {event.id for event in rest})

    async def rewind(self, position: int) -> None:
        await self._outwait()
        await self._call(partial(self.addin.rewind, position))

    async def resume_after(self) -> int | None:
        await self._outwait()
        position: int | None = await self._call(self.addin.resume_after)
        return position

    async def close(self) -> None:
        closed: Future[Any] = Future()
        self._jobs.put((self.addin.close, closed))
        self._jobs.put(None)
        if self._overdue is None:
            await _has_ended(closed, _CLOSE_SECONDS)

    async def _outwait(self) -> set[str]:
        """A blocking call cannot be broken off, and no other may overtake it. Returns what it got done."""
        if self._overdue is None:
            return set()
        call, ids = self._overdue
        if not await _has_ended(call, self._time_limit):
            raise Unavailable("an earlier call has still not returned")
        self._overdue = None
        return set() if call.exception() else ids

    async def _call(self, work: Callable[[], Any], ids: set[str] | None = None) -> Any:
        call: Future[Any] = Future()
        self._overdue = call, ids or set()
        self._jobs.put((work, call))
        if not await _has_ended(call, self._time_limit):
            raise Unavailable(f"it has not returned within its time_limit of {self._time_limit:g} s")
        self._overdue = None
        return call.result()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            while job := self._jobs.get():
                work, call = job
                try:
                    result = work()
                    call.set_result(
                        runner.run(self._bounded(result)) if inspect.isawaitable(result) else result
                    )
                except Exception as error:
                    call.set_exception(error)
                except BaseException as error:  # such as sys.exit() in an addin
                    call.set_exception(RuntimeError(f"it raised {type(error).__name__}"))

    async def _bounded(self, work: Awaitable[Any]) -> Any:
        async with asyncio.timeout(self._time_limit):
            return await work


async def _has_ended(call: Future[Any], seconds: float) -> bool:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # the loop has closed since
            loop.call_soon_threadsafe(ended.set)

    call.add_done_callback(wake)
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await ended.wait()
    return call.done()
