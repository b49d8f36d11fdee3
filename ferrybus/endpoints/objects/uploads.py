"""Uploads, whole or in parts, in bounded memory."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from ferrybus.endpoints.window import Window

PART = 5 * 2**20  # the least that S3 takes
ONE_REQUEST = 16 * 2**20  # held in memory
_ROOM = 30 * 2**20


class Upload(ABC):
    """Nothing is visible before `complete`, and a request that is repeated never stores the object twice."""

    async def begin(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    async def put_part(self, number: int, content: bytearray) -> str:
        """Numbers start at 1. Returns what `complete` must call this part."""

    @abstractmethod
    async def complete(self, parts: list[str], condition: dict[str, str]) -> None: ...

    async def abort(self) -> None:  # noqa: B027
        pass


async def fill(buffer: bytearray, chunks: AsyncIterator[bytes], limit: int) -> bool:
    """Add chunks until there are over `limit` bytes. True if they ended before that."""
    while len(buffer) <= limit:
        if (chunk := await anext(chunks, None)) is None:
            return True
        buffer += chunk
    return False


class Room:
    """The memory that a connection's larger uploads share.

    Only the holder of `turn` fills a buffer. What the others hold is on its way out, so waiting for it always ends.
    """

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self._leaving = 0
        self._freed = asyncio.Event()

    async def fill(self, buffer: bytearray, chunks: AsyncIterator[bytes], limit: int) -> bool:
        """As `fill`, in the caller's turn."""
        while len(buffer) <= limit:
            while self._leaving and self._leaving + len(buffer) >= _ROOM:
                self._freed.clear()
                await self._freed.wait()
            if await fill(buffer, chunks, len(buffer)):
                return True
        return False

    def take(self, size: int) -> None:
        self._leaving += size

    def give_back(self, size: int) -> None:
        self._leaving -= size
        self._freed.set()


class Line:
    """Files wait here, in order, until the window and the room would let their uploads begin."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._front = asyncio.Lock()
        self._sizes: list[int] = []
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def turn(self, size: int) -> AsyncIterator[None]:
        size = size if size <= ONE_REQUEST else _ROOM  # one that goes in parts goes alone
        async with self._front:
            while len(self._sizes) >= self._window.width or sum(self._sizes) + size > _ROOM:
                self._freed.clear()
                await self._freed.wait()
            self._sizes.append(size)
        try:
            yield
        finally:
            self._sizes.remove(size)
            self._freed.set()


async def put_parts(upload: Upload, room: Room, buffer: bytearray, rest: AsyncIterator[bytes]) -> list[str]:
    """In the caller's turn. `buffer` has the first bytes, and is used up."""
    parts: list[asyncio.Task[str]] = []
    under_way: set[asyncio.Task[str]] = set()
    ended = False
    try:
        while True:
            ended = ended or await room.fill(buffer, rest, PART)
            if not buffer:
                return [await part for part in parts]
            for part in [each for each in under_way if each.done()]:
                under_way.remove(part)
                part.result()
            parts.append(part := asyncio.create_task(upload.put_part(len(parts) + 1, buffer[:PART])))
            under_way.add(part)
            room.take(PART)
            part.add_done_callback(lambda _: room.give_back(PART))
            del buffer[:PART]
    finally:
        for part in under_way:
            part.cancel()
        await asyncio.gather(*under_way, return_exceptions=True)
