"""Blocking work under asyncio."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Generic, TypeVar

from ferrybus.foundation.waiting import shielded

T = TypeVar("T")

WORTH_A_THREAD = 256 * 1024
"""Bytes. Copying or hashing fewer takes less time than handing them over."""


async def in_thread(work: Callable[[], T], executor: Executor | None = None) -> T:
    """Run `work` in a thread. If cancelled, wait for it first, so that clean-up cannot overtake it."""
    future = asyncio.get_running_loop().run_in_executor(executor, work)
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
