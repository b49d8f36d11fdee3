"""A line between two of our processes, with one JSON object to a message."""

import asyncio
import json
import socket
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

_LONGEST = 256 * 2**20  # an assignment holds the results of up to 1,000 tasks


def encode(message: Mapping[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, line: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=line, limit=_LONGEST))

    def send(self, **message: Any) -> None:
        """If the other end has gone, `receive` says so."""
        if not self._writer.is_closing():
            self._writer.write(encode(message))

    async def receive(self) -> dict[str, Any] | None:
        """None once the other end has gone."""
        with suppress(OSError, ValueError):
            return dict(json.loads(await self._reader.readline()))
        return None

    def say_no_more(self) -> None:
        with suppress(OSError):
            self._writer.write_eof()

    async def flush_and_close(self) -> None:
        self._writer.close()
        with suppress(OSError):
            await self._writer.wait_closed()

    def close(self) -> None:
        self._writer.close()
