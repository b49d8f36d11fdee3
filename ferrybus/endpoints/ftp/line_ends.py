"""In ASCII mode lines travel with CRLF, and here they end in LF."""

from collections.abc import AsyncIterator


async def convert(chunks: AsyncIterator[bytes], ending: bytes) -> AsyncIterator[bytes]:
    """Give LF and CRLF alike the new ending. A lone CR stays."""
    held = b""
    async for chunk in chunks:
        text = held + chunk
        held = b"\r" if text.endswith(b"\r") else b""
        yield text.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\n", ending)
    yield held
