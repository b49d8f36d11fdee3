"""Pages go before the console's long work in the background, such as building its views after a start.

A page reads the log dozens of times, and each read would wait for a turn of that work.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_SECONDS = 0.2  # a request may be a download, or be waiting for that very work


class RightOfWay:
    def __init__(self) -> None:
        self._requests: set[asyncio.Future[None]] = set()

    @contextmanager
    def going_first(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        self._requests.add(request := loop.create_future())
        request.add_done_callback(self._requests.discard)
        timer = loop.call_later(_MOST_SECONDS, request.cancel)
        try:
            yield
        finally:
            timer.cancel()
            request.cancel()

    async def give_way(self) -> None:
        """Only to the requests that have begun, so that a stream of them cannot stop the work."""
        if self._requests:
            await asyncio.wait(self._requests)
