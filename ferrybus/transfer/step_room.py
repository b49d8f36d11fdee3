"""What the steps of one run share: threads, room for large outputs, and whatever they set up for themselves."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TypeVar

from ferrybus.foundation.errands import Errands, Pace
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps import File, Step
from ferrybus.processing_steps.shared import Shared
from ferrybus.transfer.concurrency import SMALL_FILE

T = TypeVar("T")

# Apart from the threads that move bytes, so that slow steps cannot stall those. A thread starts only when
# needed, and each file in flight can have one, so that no file waits for another's step.
_THREADS = ThreadPoolExecutor(4096, thread_name_prefix="step")
_BRIEF_STEPS = Pace(brisk=10, most_threads=32, executor=_THREADS)  # each thread holds buffers


async def in_step_thread(work: Callable[[], T]) -> T:
    return await in_thread(work, _THREADS)


class StepRoom:
    def __init__(self, *, files_in_flight: int, small_files_in_flight: int) -> None:
        self.shared = Shared()
        self._errands = Errands(_BRIEF_STEPS)
        is_wider = small_files_in_flight > files_in_flight
        self._large_outputs = asyncio.Semaphore(files_in_flight) if is_wider else None

    async def run(self, step: Step, file: File, work: Callable[[], T]) -> T:
        """A thread for each file costs more than a brief step does."""
        if step.is_brief and file.size <= SMALL_FILE:
            return await self._errands.run(work)
        return await in_step_thread(work)

    def for_outputs(self, outputs: list[File]) -> AbstractAsyncContextManager[None]:
        """A small file that has grown, as an archive does, must not travel in the numbers that small ones may."""
        is_large = sum(each.size for each in outputs) > SMALL_FILE
        return self._large_outputs if self._large_outputs and is_large else nullcontext()

    async def close(self) -> None:
        if not self.shared.is_empty:
            await in_step_thread(self.shared.close)
