"""How much a server is asked to do at once. One rule serves requests, open files and the parts of an upload."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

_QUEUEING = 0.25  # seconds beyond the quickest answer, from which more requests would only queue up
_CALM = 30.0  # seconds after an overload in which it does not widen


class Window:
    """It widens while the server answers promptly, and narrows when it does not.

    `start` is what any such server takes, and `most` is what is still polite. A user's `limit` replaces both.

    - A prompt answer adds one place if at least half were in use. That doubles the width in each round trip.
    - A slow answer takes one away, down to `start`.
    - An overload halves the width, if need be down to one.

    `async with` holds a place. A caller that keeps its own queue only reads `width`.
    """

    def __init__(self, start: int, most: int, *, limit: int | None = None) -> None:
        self.start = self.width = limit or start
        self.most = limit or most
        self.quickest = math.inf
        """The shortest time that an answer has taken."""
        self._overloaded_at = -math.inf
        self._held = 0
        self._waiters: deque[asyncio.Future[None]] = deque()

    def answered(self, asked_at: float, under_way: int | None = None) -> None:
        """`asked_at` is by `time.monotonic`. `under_way` includes this request, and is by default the places held."""
        now = time.monotonic()
        if (seconds := now - asked_at) < self.quickest:
            self.quickest = seconds
        if seconds > self.quickest + _QUEUEING:
            self.width -= self.width > self.start
        elif (
            self.width < self.most
            and 2 * (self._held if under_way is None else under_way) >= self.width
            and now > self._overloaded_at + _CALM
        ):
            self.width += 1
            self._admit()

    def overloaded(self, asked_at: float) -> None:
        """The server has said "too many" or "slow down". Requests that were under way together halve it once."""
        if asked_at > self._overloaded_at:
            self.width = max(1, min(self.width, self._held or self.width) // 2)
            self._overloaded_at = time.monotonic()

    def settle_at(self, width: int) -> None:
        """For a server that states how much it takes."""
        self.start = self.width = self.most = width
        self._admit()

    @asynccontextmanager
    async def request(self) -> AsyncIterator[float]:
        """Hold a place for one request, and count it as answered unless it raises. Gives `asked_at`."""
        async with self:
            yield (asked_at := time.monotonic())
            self.answered(asked_at)

    async def __aenter__(self) -> None:
        if self._held < self.width and not self._waiters:
            self._held += 1
            return
        self._waiters.append(place := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await place
        except asyncio.CancelledError:
            if not place.cancelled():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._held -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiters and self._held < self.width:
            if not (place := self._waiters.popleft()).done():
                self._held += 1
                place.set_result(None)
