"""How many files an API is given at once, and when it is left alone."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrybus.endpoints.errors import Busy, EndpointError, Passing, Unreachable, may_have_happened
from ferrybus.endpoints.window import Window

_START, MOST_REQUESTS = 4, 16
_PROMPT = 0.5  # seconds for an answer
_LONGEST_SLEEP = 10  # a longer wait is left to the run, which can be stopped meanwhile
_MOST_DOUBTS = 3
_REST_AFTER_DOUBTS = 300


class Pace:
    """Files go singly until one is taken, and again after an unclear answer.

    So a wrong password is tried once, and a server that fails every request puts few files in doubt.
    """

    def __init__(self, limit: int | None, *, is_repeatable: bool) -> None:
        self._requests = Window(_START, MOST_REQUESTS, limit=limit)
        self._turns = Window(1, 1)
        self._is_repeatable = is_repeatable
        self._not_before = -math.inf
        self._doubts, self._last_doubt = 0, -math.inf

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turns:
            if self._doubts >= _MOST_DOUBTS and time.monotonic() < self._last_doubt + _REST_AFTER_DOUBTS:
                raise Unreachable(f"{self._doubts} files in a row got no clear answer, so the rest wait.")
            await self._wait_as_asked()
            yield

    @asynccontextmanager
    async def request(self) -> AsyncIterator[None]:
        async with self._requests:
            await self._wait_as_asked()
            asked_at = time.monotonic()
            try:
                yield
            except EndpointError as fault:
                self._note(fault, asked_at)
                raise
            self._requests.answered(asked_at)
            if asked_at > self._last_doubt:
                self._doubts, width = 0, self._requests.width
                # A turn includes two commits. With some to spare, the server does not stand idle during those.
                is_prompt = time.monotonic() - asked_at < _PROMPT
                self._turns.settle_at(width * (4 if self._is_repeatable else 2 if is_prompt else 1))

    def _note(self, fault: EndpointError, asked_at: float) -> None:
        now = time.monotonic()
        self._not_before = max(self._not_before, now + fault.retry_after)
        if isinstance(fault, Busy):
            self._requests.overloaded(asked_at)
        if isinstance(fault, Passing):
            self._turns.settle_at(1)
            if may_have_happened(fault) and not self._is_repeatable:
                self._doubts += asked_at > self._last_doubt  # those that were under way together count as one
                self._last_doubt = now

    async def _wait_as_asked(self) -> None:
        while (seconds := self._not_before - time.monotonic()) > 0:
            if seconds > _LONGEST_SLEEP:
                busy = Busy(f"the server has asked for a pause, of which {seconds:.0f} s are left.")
                busy.retry_after = math.ceil(seconds)
                raise busy
            await asyncio.sleep(seconds)
