"""An upload in parts, in bounded memory."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator

PART = 5 * 2**20  # the least that S3 takes
_PARTS_AT_ONCE = 2


class Upload(ABC):
    """Nothing is visible before `complete`, and a request that is repeated never stores the object twice."""

    async def begin(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    async def put_part(self, number: int, content: bytes) -> str:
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


async def put_parts(upload: Upload, buffer: bytearray, rest: AsyncIterator[bytes]) -> list[str]:
    """`buffer` has the first bytes, and is used up."""
    parts: list[asyncio.Task[str]] = []
    ended = False
    try:
        while True:
            ended = ended or await fill(buffer, rest, PART)
            if not buffer:
                return [await part for part in parts]
            if len(parts) >= _PARTS_AT_ONCE:
                await parts[-_PARTS_AT_ONCE]
            parts.append(asyncio.create_task(upload.put_part(len(parts) + 1, bytes(buffer[:PART]))))
            del buffer[:PART]
    finally:
        for part in parts[-_PARTS_AT_ONCE:]:
            part.cancel()
        await asyncio.gather(*parts[-_PARTS_AT_ONCE:], return_exceptions=True)
