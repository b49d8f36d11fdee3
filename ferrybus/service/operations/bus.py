"""`ferrybus.Bus` and `ferrybus.AsyncBus`.

Each call has a thread and an event loop of its own. So it blocks no loop of the caller's, and needs none.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path
from typing import Generic, TypeVar

from ferrybus.config.checks.connecting import try_connections
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation.environment import chosen_environment, in_environment
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.threads import DaemonThread, has_ended
from ferrybus.service.operations.checking import CheckResult, examine
from ferrybus.service.operations.results import RoutineResult
from ferrybus.service.operations.running import Caller, RunOptions, load_for_run, run_now
from ferrybus.service.operations.status import Status, find_status
from ferrybus.transfer.report import RunResult

T = TypeVar("T")
R = TypeVar("R", RunResult, RoutineResult)

_TO_STOP = 15.0  # seconds; a plug-in's thread cannot be interrupted
_logger = logging.getLogger("ferrybus.run")
_logger.addHandler(logging.NullHandler())  # or Python would print its warnings


class _Program(Caller):
    def warn(self, text: str) -> None:
        _logger.warning("%s", text)


class _Call(Generic[T]):
    """It starts at once. If its caller is interrupted, it is stopped as Ctrl-C stops a command."""

    def __init__(self, env: str | None, work: Callable[[asyncio.Event], Awaitable[T]]) -> None:
        self._stop, self._is_stopped = asyncio.Event(), threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        with closing(DaemonThread("ferrybus")) as thread, in_environment(env):
            self._outcome: Future[T] = thread.submit(
                partial(copy_context().run, lambda: asyncio.run(self._do(work)))
            )

    def result(self) -> T:
        try:
            return self._outcome.result()
        finally:
            self._request_stop()
            wait([self._outcome], _TO_STOP)

    async def awaited(self) -> T:
        try:
            return await asyncio.wrap_future(self._outcome)
        finally:
            self._request_stop()
            await has_ended(self._outcome, _TO_STOP)

    async def _do(self, work: Callable[[asyncio.Event], Awaitable[T]]) -> T:
        self._loop = asyncio.get_running_loop()
        if self._is_stopped.is_set():  # before there was a loop to tell
            self._stop.set()
        return await work(self._stop)

    def _request_stop(self) -> None:
        self._is_stopped.set()
        if self._loop:
            with suppress(RuntimeError):  # it has ended
                self._loop.call_soon_threadsafe(self._stop.set)


class _Calls:
    def __init__(self, config: str | os.PathLike[str] = "ferrybus.yaml", *, env: str | None = None) -> None:
        """`config` is read anew at each call. `env` is one of its `environments`, by default $FERRYBUS_ENV."""
        self.config = Path(config).expanduser().absolute()
        self.env = env or chosen_environment()

    def _run(self, kind: type[R], name: str, options: RunOptions) -> _Call[R]:
        async def run(stop: asyncio.Event) -> R:
            config = load_for_run(self.config, name)
            if (name in config.transfers) != issubclass(kind, RunResult):
                what, call = ("transfer", "run") if name in config.transfers else ("routine", "run_routine")
                raise UsageError(f"'{name}' is a {what}. Call {call}() for it.")
            result = await run_now(config, name, options, _Program(stop))
            assert isinstance(result, kind)
            return result

        return _Call(self.env, run)

    def _check(self, connect: bool) -> _Call[CheckResult]:
        async def check(stop: asyncio.Event) -> CheckResult:
            result = await examine(config := load_config(self.config), with_servers=connect)
            if connect:
                result.connections = [each async for each in try_connections(config, result.paused)]
            return result

        return _Call(self.env, check)

    def _status(self) -> _Call[Status]:
        return _Call(self.env, lambda stop: find_status(self.config))


class Bus(_Calls):
    """The commands `run`, `check` and `status` for one configuration. It holds nothing open, and suits any thread."""

    def run(self, name: str, *, backoff: bool = False, even_if_paused: bool = False) -> RunResult:
        """Run a transfer now. A file that fails raises nothing, so look at the result's `state`.

        Raises FerrybusError if it cannot start: it is running already, paused or disabled.
        """
        return self._run(RunResult, name, RunOptions(backoff=backoff, even_if_paused=even_if_paused)).result()

    def run_routine(self, name: str, *, even_if_paused: bool = False) -> RoutineResult:
        """The same for a routine. A task that fails raises nothing."""
        return self._run(RoutineResult, name, RunOptions(even_if_paused=even_if_paused)).result()

    def check(self, *, connect: bool = False) -> CheckResult:
        """Raises ConfigError with all mistakes. With `connect`, it also logs in to each system."""
        return self._check(connect).result()

    def status(self) -> Status:
        """What needs attention."""
        return self._status().result()


class AsyncBus(_Calls):
    """`Bus` for asyncio. Cancelling a run stops it cleanly."""

    async def run(self, name: str, *, backoff: bool = False, even_if_paused: bool = False) -> RunResult:
        options = RunOptions(backoff=backoff, even_if_paused=even_if_paused)
        return await self._run(RunResult, name, options).awaited()

    async def run_routine(self, name: str, *, even_if_paused: bool = False) -> RoutineResult:
        return await self._run(RoutineResult, name, RunOptions(even_if_paused=even_if_paused)).awaited()

    async def check(self, *, connect: bool = False) -> CheckResult:
        return await self._check(connect).awaited()

    async def status(self) -> Status:
        return await self._status().awaited()
