"""Feeding an upload, in bounded memory."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

_ABORT_SECONDS = 5


class _Abandoned(Exception):
    pass


async def fill(buffer: bytearray, chunks: AsyncIterator[bytes], limit: int) -> bool:
    """Add chunks until there are over `limit` bytes. True if they ended before that."""
    while len(buffer) <= limit:
        if (chunk := await anext(chunks, None)) is None:
            return True
        buffer += chunk
    return False


async def feed(
    upload: Callable[[AsyncIterator[bytes]], Awaitable[object]], chunks: AsyncIterator[bytes]
) -> None:
    """obstore aborts a multipart upload if its input raises, but not if it is cancelled.

    So the chunks are drawn here, and whatever stops that reaches obstore as a fault of its input.
    """
    wanted: asyncio.Queue[bool] = asyncio.Queue()
    given: asyncio.Queue[bytes | _Abandoned | None] = asyncio.Queue()

    async def handed_over() -> AsyncIterator[bytes]:
        while True:
            wanted.put_nowait(True)
            if (chunk := await given.get()) is None:
                return
            if isinstance(chunk, _Abandoned):
                raise chunk
            yield chunk

    uploading = asyncio.ensure_future(upload(handed_over()))
    uploading.add_done_callback(lambda _: wanted.put_nowait(False))
    try:
        while await wanted.get():
            given.put_nowait(await anext(chunks, None))
        uploading.result()
    except BaseException:
        given.put_nowait(_Abandoned())
        await _ended(uploading)
        raise


async def _ended(uploading: "asyncio.Future[object]") -> None:
    try:
        await asyncio.wait([uploading], timeout=_ABORT_SECONDS)
    finally:
        uploading.cancel()
        await asyncio.gather(uploading, return_exceptions=True)
