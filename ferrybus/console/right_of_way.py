"""Pages go before the console's long work in the background, such as building its views after a start.

A page reads the log dozens of times, and each read would wait for a turn of that work.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from ferrybus.bus.store import LogStore

_MOST_SECONDS = 0.2  # a request may be a download, or be waiting for that very work

_answering: WeakKeyDictionary[LogStore, set[asyncio.Future[None]]] = WeakKeyDictionary()


@contextmanager
def going_first(log: LogStore) -> Iterator[None]:
    loop, requests = asyncio.get_running_loop(), _answering.setdefault(log, set())
    requests.add(request := loop.create_future())

    def end() -> None:
        requests.discard(request)
        request.cancel()

    timer = loop.call_later(_MOST_SECONDS, end)
    try:
        yield
    finally:
        timer.cancel()
        end()


async def give_way(log: LogStore) -> None:
    """Only to the requests that have begun, so that a stream of them cannot stop the work."""
    if requests := _answering.get(log):
        await asyncio.wait(requests)
