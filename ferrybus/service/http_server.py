"""uvicorn as a guest in an event loop of the service."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from ferrybus.foundation.errors import FerrybusError

MOST_CONNECTIONS = 1000  # the transfers need file descriptors too
_HEAD_SECONDS = 20
_FINISHING_SECONDS = 1


class Withdrawn(Exception):
    """The caller lost their right in the middle of an answer, which is broken off so that it cannot pass for whole."""


class _Connection(H11Protocol):
    """uvicorn alone would wait for ever for a request's headers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch = self.loop.call_later(_HEAD_SECONDS, self._close_if_idle, None)
        if len(self.connections) > MOST_CONNECTIONS:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def _close_if_idle(self, answered_before: object) -> None:
        answered = self.cycle if self.cycle and self.cycle.response_complete else None
        if self.cycle is answered_before:
            self.transport.close()
        else:
            self._watch = self.loop.call_later(_HEAD_SECONDS, self._close_if_idle, answered)


def _is_news(record: logging.LogRecord) -> bool:
    """A request that either side has broken off is not."""
    fault = record.exc_info[1] if record.exc_info else None
    while isinstance(fault, BaseExceptionGroup):
        fault = fault.exceptions[0]
    return fault is not None and not isinstance(fault, asyncio.CancelledError | Withdrawn | ClientDisconnect)


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_FINISHING_SECONDS,
        )
        config.load()
        config.ssl = tls
        logging.getLogger("uvicorn.error").addFilter(_is_news)
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the service's

    async def start(self, listener: socket.socket) -> None:
        listener.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )  # asyncio does so only for its own sockets
        self._serving = asyncio.create_task(self.serve([listener]))
        while not self.started:
            if (await asyncio.wait([self._serving], timeout=0.01))[0]:
                raise FerrybusError("the web server could not start.") from self._serving.exception()

    async def stop(self) -> None:
        self.should_exit = True
        await self._serving
        for connection in list(self.server_state.connections):
            connection.transport.abort()
