"""Calling an addin in a thread of its own, so that one that blocks or hangs holds up nobody else."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.endpoints.closures import Closed, Closure
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.threads import DaemonThread, has_ended
from ferrybus.log_addins.base import Addin, Unavailable

_CLOSE_SECONDS = 2.0

PausedConnections = Callable[[], Awaitable[Mapping[str, Closure]]]


class Overdue(Unavailable):
    def __init__(self, time_limit: float) -> None:
        super().__init__(f"it has not returned within its time_limit of {time_limit:g} s")


class AddinHost:
    """Call `start` first, and `close` even if that fails."""

    _addin: Addin
    batch_size: int
    gather_for: float

    def __init__(self, time_limit: float, paused: PausedConnections | None = None) -> None:
        """The addin gets no events while one of its connections is `paused`."""
        self.time_limit, self._paused = time_limit, paused
        self._connections: list[str] = []
        self._done_late: set[str] = set()  # ids, from a call that succeeded after its time limit
        self._overdue: tuple[Future[Any], set[str]] | None = None  # with the ids of its events
        self._thread = DaemonThread("addin")
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)  # of that thread

    async def start(self, create: Callable[[], Addin]) -> None:
        """The constructor runs in the addin's thread too: it may block, or open what is tied to a thread."""
        await self._call(partial(self._set_up, create))

    def explain(self, error: Exception) -> str:
        """Without the addin's secrets, and never empty."""
        return explain(error, self._addin.settings) or type(error).__name__

    async def handle(self, events: Sequence[Event]) -> None:
        await self._outwait()
        await self._require_no_pause()
        if rest := [event for event in events if event.id not in self._done_late]:
            await self._call(partial(self._addin.handle, rest), {event.id for event in rest})
        self._done_late.difference_update(event.id for event in events)

    async def rewind(self, position: int) -> None:
        await self._outwait()
        self._done_late.clear()
        await self._call(partial(self._addin.rewind, position))

    async def resume_after(self) -> int | None:
        await self._outwait()
        position = await self._call(self._addin.resume_after)
        if not (position is None or isinstance(position, int)):
            raise Unavailable("its resume_after must return a whole number, or None.")
        return position

    async def close(self) -> None:
        closed = self._thread.submit(partial(self._finish, lambda: self._addin.close()))
        self._thread.submit(self._runner.close)
        self._thread.close()
        if self._overdue is None:
            await has_ended(closed, _CLOSE_SECONDS)

    def _set_up(self, create: Callable[[], Addin]) -> None:
        self._addin = addin = create()
        try:
            self.batch_size, self.gather_for = addin.batch_size, addin.gather_for
            self._connections = list(addin.connections().values())
        except Exception as error:
            raise Unavailable(f"cannot set it up: {self.explain(error)}") from error
        if not (isinstance(self.batch_size, int) and self.batch_size >= 1):
            raise Unavailable("its batch_size must be a whole number of at least 1.")
        if not (isinstance(self.gather_for, int | float) and self.gather_for >= 0):
            raise Unavailable("its gather_for must be a number of seconds.")

    async def _require_no_pause(self) -> None:
        try:
            paused = await self._paused() if self._paused and self._connections else {}
        except LogError as error:  # which must not count against the events
            raise Unavailable(str(error)) from error
        if closures := [paused[each] for each in self._connections if each in paused]:
            raise Closed(*closures)

    async def _outwait(self) -> None:
        """A blocking call cannot be broken off, and no other may overtake it."""
        if self._overdue is None:
            return
        call, ids = self._overdue
        if not await has_ended(call, self.time_limit):
            raise Unavailable("an earlier call has still not returned")
        self._overdue = None
        if not call.exception():
            self._done_late |= ids

    async def _call(self, work: Callable[[], Any], ids: set[str] | None = None) -> Any:
        call = self._thread.submit(partial(self._finish, work))
        self._overdue = call, ids or set()
        if not await has_ended(call, self.time_limit):
            raise Overdue(self.time_limit)
        self._overdue = None
        return call.result()

    def _finish(self, work: Callable[[], Any]) -> Any:
        result = work()
        return self._runner.run(self._bounded(result)) if inspect.isawaitable(result) else result

    async def _bounded(self, work: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(self.time_limit) as limit:
                return await work
        except TimeoutError:
            if limit.expired():
                raise Overdue(self.time_limit) from None
            raise
