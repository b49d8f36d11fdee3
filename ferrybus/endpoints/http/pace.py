"""How many files an API is given at once, and when it is left alone."""

import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ferrybus.endpoints.errors import EndpointError, Passing, TryLater, Unreachable, may_have_happened
from ferrybus.endpoints.window import Window

_START, MOST_REQUESTS = 4, 50  # as many as `curl --parallel` makes
_MOST_DOUBTS = 3
_REST_AFTER_DOUBTS = 300


class Pace:
    """Files go singly until one is taken, and again after an unclear answer.

    So a wrong password is tried once, and a server that fails every request puts few files in doubt.
    """

    def __init__(
        self, limit: int | None, wait_as_asked: Callable[[], Awaitable[None]], *, is_repeatable: bool
    ) -> None:
        self._requests = Window(_START, MOST_REQUESTS, limit=limit)
        self._turns = Window(1, 1)
        self._is_repeatable = is_repeatable
        self._wait_as_asked = wait_as_asked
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
                # A turn includes two commits, in which a spare one keeps the server busy. But unless files can be
                # repeated, a crash leaves each that has its turn in doubt.
                self._turns.settle_at(
                    3 * width if self._is_repeatable else min(2 * width, self._requests.most)
                )

    def _note(self, fault: EndpointError, asked_at: float) -> None:
        if isinstance(fault, TryLater):
            self._requests.overloaded(asked_at)
        if isinstance(fault, Passing):
            self._turns.settle_at(1)
            if may_have_happened(fault) and not self._is_repeatable:
                self._doubts += asked_at > self._last_doubt  # those that were under way together count as one
                self._last_doubt = time.monotonic()
