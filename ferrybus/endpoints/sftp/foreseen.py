"""Opening a file, working on it and closing it in one round trip, where the handle can be foreseen."""

from asyncio import Future
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import TypeVar

from asyncssh import FXF_EXCL, FXF_READ, SFTPError

from ferrybus.endpoints.sftp.answers import Attributes
from ferrybus.endpoints.sftp.channel import SMALL_BLOCK, Channel
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.endpoints.sftp.streams import Ending

T = TypeVar("T")


async def in_one_go(
    channel: Channel, path: bytes, flags: int, ask: Callable[[bytes], T], mode: int | None = None
) -> tuple[T, Future[None]] | None:
    """What `ask` has asked of the handle, and the close. All of it is answered.

    None if nothing was done, as when the open is refused. The usual way then finds out why.
    """
    if not (foreseen := channel.next_handle):
        return None

    def undo_if_wrong(opening: Future[bytes]) -> None:
        if not opening.exception() and opening.result() != foreseen:
            channel.close(opening.result())
            channel.stop_foreseeing()
            if flags & FXF_EXCL:
                channel.remove(path)

    opening = channel.open(path, flags, mode)
    opening.add_done_callback(undo_if_wrong)
    asked, closed = ask(foreseen), channel.close(foreseen)
    channel.open_files += 1
    try:
        with suppress(SFTPError):
            await closed
    finally:
        channel.open_files -= 1
    with suppress(SFTPError):
        if await opening == foreseen:
            return asked, closed
    return None


async def read_small(session: SftpSession, path: bytes, offset: int, size: int | None) -> bytes | None:
    """None unless the file has just that size."""
    if not (size and 0 < size - offset <= SMALL_BLOCK):
        return None
    channel = session.channel(writing=False)
    done = await in_one_go(
        channel,
        path,
        FXF_READ,
        lambda each: (channel.read(each, offset, size - offset), channel.read(each, size, 1)),
    )
    if done:
        with suppress(SFTPError):
            content, more = [await answer for answer in done[0]]
            if len(content) == size - offset and not more:
                return bytes(content)
    return None


async def write_small(
    session: SftpSession, path: bytes, flags: int, mode: int | None, content: bytes
) -> Ending | None:
    def ask(handle: bytes) -> tuple[list[Future[None]], Future[None] | None, Future[Attributes]]:
        written = [channel.write(handle, 0, content)] if content else []
        return written, channel.fsync(handle) if session.settings.sync else None, channel.fstat(handle)

    # A channel syncs one file at a time, so many small files gain from more channels as a few large ones do.
    async with session.expecting(SMALL_BLOCK if content else 0):
        channel = session.channel(writing=True)
        done = await in_one_go(channel, path, flags, ask, mode)
    return done and Ending(*done[0], done[1])


async def peek(chunks: AsyncIterator[bytes]) -> tuple[bytes | None, int, AsyncIterator[bytes]]:
    """The whole content if it fits in one block, how many bytes were seen, and all the chunks again."""
    taken: list[bytes] = []
    size = 0

    async def again() -> AsyncIterator[bytes]:
        while taken:
            yield taken.pop(0)
        if size > SMALL_BLOCK:
            async for chunk in chunks:
                yield chunk

    async for chunk in chunks:
        taken.append(chunk)
        if (size := size + len(chunk)) > SMALL_BLOCK:
            return None, size, again()
    return b"".join(taken), size, again()
