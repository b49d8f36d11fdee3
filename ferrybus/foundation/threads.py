"""Blocking work under asyncio."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.waiting import shielded

T = TypeVar("T")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

WORTH_A_THREAD = 256 * 1024
"""Bytes. Copying or hashing fewer takes less time than handing them over."""


async def in_thread(work: Callable[[], T], executor: Executor | None = None) -> T:
    """Run `work` in a thread. If cancelled, wait for it first, so that clean-up cannot overtake it."""
    future = asyncio.get_running_loop().run_in_executor(executor, copy_context().run, work)
    try:
        return await shielded(future)
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise


class Meanwhile(Generic[T]):
    """A blocking call that goes on in a thread while its caller does the next thing."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._future = asyncio.get_running_loop().run_in_executor(None, work)

    async def result(self) -> T:
        await self.ended()
        return self._future.result()

    async def ended(self) -> None:
        """Waits however often it is cancelled, so that the caller may then close what the call uses."""
        cancellation = None
        while not self._future.done():
            try:
                await asyncio.wait([self._future])
            except asyncio.CancelledError as error:
                cancellation = error
        self._future.exception()  # or asyncio would log one that nobody wants any more
        if cancellation:
            raise cancellation


class DaemonThread:
    """Makes calls one after another. Unlike a pool's thread, one that hangs does not keep the process from ending."""

    def __init__(self, name: str) -> None:
        self._jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """The call cannot be cancelled."""
        call = Future[T]()
        call.set_running_or_notify_cancel()
        self._jobs.put((work, call))
        return call

    def close(self) -> None:
        """The thread ends after the calls that it has been given."""
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            try:
                job[1].set_result(job[0]())
            except BaseException as error:
                # Such as sys.exit() in a plug-in. asyncio would take these for its own.
                is_signal = isinstance(error, StopIteration | CancelledError) or not isinstance(
                    error, Exception
                )
                job[1].set_exception(FerrybusError(f"it raised {error!r}") if is_signal else error)
            del job  # which may hold a whole document


def in_daemon_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """For a call that may never return. If its caller is cancelled, it is left behind."""
    with closing(DaemonThread("call")) as thread:
        return asyncio.wrap_future(thread.submit(partial(copy_context().run, work)))


async def has_ended(call: Future[Any], within: float) -> bool:
    with suppress(Exception):
        async with asyncio.timeout(within):
            await asyncio.wrap_future(call)
    return call.done()
