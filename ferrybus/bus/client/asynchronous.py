"""The client for asyncio."""

import asyncio
import os
import time
from typing import Any, Self

from ferrybus.bus import wire
from ferrybus.bus.client.blocking import Headers, LogClient
from ferrybus.bus.client.sink import POLL, Backlog
from ferrybus.bus.events import Level


class AsyncLogClient:
    """A LogClient whose waiting happens off the event loop. Only the constructor blocks, to open files.

    An event whose `send` is cancelled may still be written.
    """

    def __init__(self, connection_string: str | os.PathLike[str], **options: Any) -> None:
        """The options are LogClient's."""
        self._client = LogClient(connection_string, **options)

    async def send(
        self,
        message: str,
        *,
        level: Level = "info",
        source: str | None = None,
        headers: Headers | None = None,
        event_id: int = 0,
        wait: bool = False,
    ) -> str:
        """Queue an event in memory and return its id. With `wait`, return only once it is durable."""
        source = self._client.source if source is None else source
        event = wire.client_event(message, level=level, source=source, headers=headers, event_id=event_id)
        if not self._client.batcher.offer(event):
            await asyncio.to_thread(self._client.batcher.put, event)
        if wait:
            await self.flush()
        return event.id

    async def flush(self) -> None:
        """Return once all events sent so far are durable."""
        await asyncio.to_thread(self._client.flush)

    async def wait_until_delivered(self, timeout: float | None = None) -> bool:
        """Flush, then wait until the broker has all events sent so far. False after `timeout` seconds."""
        self._client.batcher.require_open()
        await self.flush()
        started = time.monotonic()
        # No thread does the waiting, because a cancelled one would keep the loop from ever closing.
        is_delivered = await asyncio.to_thread(self._client.batcher.sink.watch_delivery)
        while not await asyncio.to_thread(is_delivered):
            if timeout is not None and time.monotonic() - started >= timeout:
                return False
            await asyncio.sleep(POLL)
        return True

    async def backlog(self) -> Backlog:
        """Flush, then tell what waits for the broker, and why."""
        return await asyncio.to_thread(self._client.backlog)

    async def close(self) -> None:
        """Flush, give the broker up to `linger` seconds, and let go."""
        await asyncio.to_thread(self._client.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncLogClient for {self._client.batcher.sink.address}>"
