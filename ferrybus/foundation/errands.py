"""Many short blocking calls, such as a stat or a rename, for the price of one trip to a thread."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

# Calls that get on more slowly than this are waiting for a disk or a share, so more threads pay. For quicker
# ones, threads would only pass the GIL back and forth at every system call.
_LOOK_EVERY = 0.02


class Pace(NamedTuple):
    brisk: int = 50  # calls between two looks
    most_threads: int = 6  # for one trip
    executor: Executor | None = None


class _Errand:
    __slots__ = ("answer", "error", "is_over", "result", "work")

    def __init__(self, work: Callable[[], Any], answer: asyncio.Future[None]) -> None:
        self.work, self.answer, self.is_over = work, answer, False
        self.result: Any = None
        self.error: BaseException | None = None


class Errands:
    """Calls made in one turn of the event loop share a trip, which costs ten times as much as most of them."""

    def __init__(self, pace: Pace = Pace()) -> None:  # noqa: B008
        self._pace = pace
        self._next: _Trip | None = None

    async def run(self, work: Callable[[], T], *, hint: Callable[[], None] | None = None) -> T:
        """Like `in_thread`: if cancelled, it waits for `work` first. A trip's hints go before all its work."""
        trip = self._next
        if trip is None or trip.has_left or trip.loop.is_closed():
            trip = self._next = _Trip(self._pace)
        errand = _Errand(work, trip.loop.create_future())
        trip.to_do.append(errand)
        if hint:
            trip.hints.append(hint)
        try:
            await errand.answer
        except asyncio.CancelledError:
            # However often it is cancelled: the caller would close a descriptor that `work` has yet to write to.
            while not errand.is_over:
                errand.answer = trip.loop.create_future()
                with suppress(asyncio.CancelledError):
                    await errand.answer
            raise
        if errand.error:
            try:
                raise errand.error
            finally:
                errand.error = None  # or its traceback would keep these frames alive in a cycle
        result: T = errand.result
        return result


class _Trip:
    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.loop = asyncio.get_running_loop()
        self.to_do = deque[_Errand]()
        self.hints = deque[Callable[[], None]]()
        self._giving_hints = threading.Lock()
        self.has_left = False
        self._done = deque[_Errand]()
        self._unanswered = self._threads = 0
        self.loop.call_soon(self._leave)

    def _leave(self) -> None:
        self.has_left, self._unanswered = True, len(self.to_do)
        self._look_later(len(self.to_do))
        self._start_thread()

    def _look_later(self, left: int) -> None:
        self._timer = self.loop.call_later(_LOOK_EVERY, self._look, left, time.thread_time())

    def _look(self, left_before: int, cpu_before: float) -> None:
        left = len(self.to_do)
        if self._unanswered > 1:
            self._look_later(left)
        loop_had_the_gil = time.thread_time() - cpu_before > _LOOK_EVERY / 2
        if left_before - left < (1 if loop_had_the_gil else self._pace.brisk):
            for _ in range(min(max(self._threads, 5), self._pace.most_threads - self._threads, left)):
                self._start_thread()
        if left == left_before:
            self._answer()  # one call that hangs must hold up no other

    def _start_thread(self) -> None:
        self._threads += 1
        try:
            self.loop.run_in_executor(self._pace.executor, self._work).add_done_callback(self._thread_ended)
        except RuntimeError:  # no thread is to be had, and the callers must not wait for ever
            self._work()
            self._answer()

    def _thread_ended(self, _: object) -> None:
        # Callers that are answered together make their next calls together too.
        if len(self._done) == self._unanswered:
            self._answer()

    def _work(self) -> None:
        with self._giving_hints:  # no work may close a file whose hint is under way
            while self.hints:
                with suppress(OSError):
                    self.hints.popleft()()
        while True:
            try:
                errand = self.to_do.popleft()
            except IndexError:
                return
            try:
                errand.result = errand.work()
            except BaseException as error:
                errand.error = error
            self._done.append(errand)

    def _answer(self) -> None:
        while self._done:
            errand = self._done.popleft()
            errand.is_over = True
            self._unanswered -= 1
            if not errand.answer.done():
                errand.answer.set_result(None)
        if not self._unanswered:
            self._timer.cancel()
