"""Moving a file's bytes with many requests under way. Refusals leave here as SFTPError."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import asyncssh

from ferrybus.endpoints.errors import Passing
from ferrybus.endpoints.sftp.answers import Attributes
from ferrybus.endpoints.sftp.channel import SMALL_BLOCK, Channel
from ferrybus.endpoints.sftp.reach import Reach
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.foundation.waiting import shielded

T = TypeVar("T")
_Read = tuple[int, int, float, asyncio.Future[memoryview]]  # from where, how much, when asked, and the answer

_LEAST_SERVED = 4096  # less is the end of a file or a hiccup, and no size to settle for
_CANNOT_SYNC = (asyncssh.SFTPOpUnsupported, asyncssh.SFTPPermissionDenied, asyncssh.SFTPBadMessage)


class SyncFailed(asyncssh.SFTPError):
    pass


class Ending(NamedTuple):
    """The answers that an upload still waits for."""

    sent: Iterable[asyncio.Future[None]]
    synced: asyncio.Future[None] | None
    described: asyncio.Future[Attributes] | None
    closed: asyncio.Future[None]

    async def outcome(self) -> int | None:
        """The file's size, if that was asked."""
        for answer in self.sent:
            await shielded(answer)
        await was_synced(self.synced)
        await shielded(self.closed)
        with suppress(asyncssh.SFTPError):
            return (await self.described).size if self.described else None
        return None


class OpenFile:
    def __init__(
        self, session: SftpSession, channel: Channel, handle: bytes, on_close: Callable[[], None]
    ) -> None:
        self._channel = channel
        self._session = session
        self._handle = handle
        self._on_close = on_close
        self._closing: asyncio.Future[None] | None = None
        self._under_way: set[asyncio.Future[Any]] = set()

    @property
    def waiting(self) -> int:
        """Requests on its channel."""
        return self._channel.wire.waiting

    def block_size(self) -> int:
        return self._session.block_size(self._channel.longest_block)

    async def read(
        self, offset: int, size: int | None, read_ahead: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        session = self._session
        ahead: deque[_Read] = deque()
        planned, reach = offset, Reach(session)
        served: int | None = None  # what this server gives at a time, if that is less than we ask
        # Another server first shows how much it gives, so that short reads do not make us jump back.
        is_known = session.openssh or (session.keeps_order and (size or 0) <= SMALL_BLOCK)
        depth = session.window.most if is_known and size is not None else 1

        def request(start: int, length: int) -> _Read:
            session.buffered += length
            return (
                start,
                length,
                time.monotonic(),
                self._track(self._channel.read(self._handle, start, length)),
            )

        try:
            while True:
                # One request goes past the listed size, to find the end. More follow only if it finds bytes.
                while not ahead or (
                    len(ahead) < depth
                    and session.has_room()
                    and session.buffered < (read_ahead or math.inf)
                    and (size is None or planned <= size)
                ):
                    length = served or self.block_size()
                    if size is not None:
                        length = min(length, size - planned if planned < size else _LEAST_SERVED)
                    ahead.append(request(planned, length))
                    planned += length
                blocks: list[memoryview] = []
                first, piece_size = offset, session.piece_size()
                while not blocks or (ahead and ahead[0][3].done() and offset - first < piece_size):
                    start, length, asked_at, answer = ahead[0]
                    blocks.append(block := await shielded(answer))
                    ahead.popleft()
                    session.buffered -= length
                    offset += len(block)
                    if not block:
                        break
                    if len(block) > length:
                        raise session.drop("the server sent more bytes than were asked for")
                    if len(block) < length:
                        if len(block) >= _LEAST_SERVED:
                            served = len(block)
                        else:
                            depth = 1
                        if ahead:
                            ahead.appendleft(request(offset, start + length - offset))
                        else:
                            planned = offset
                    elif depth < session.window.width:
                        depth = depth + 1 if size is None else session.window.width
                    elif session.is_far and session.openssh:
                        reach.note(length, asked_at)
                    if size is not None and offset > size:
                        size, depth = None, 1
                ended = not blocks[-1]
                piece = b"".join(blocks)
                del blocks, block, answer
                if piece:
                    yield piece
                if ended:
                    return
        finally:
            reach.give_up()
            session.buffered -= sum(length for _, length, _, _ in ahead)

    async def write(
        self, chunks: AsyncIterator[bytes], offset: int, path: bytes, *, one_by_one: bool
    ) -> int | None:
        """Write, sync and close. Returns the file's size where the server's word on it can be trusted."""
        session = self._session
        depth = 1 if one_by_one or session.settings.in_order else session.window.most
        sent: deque[asyncio.Future[None]] = deque()
        async for chunk in chunks:
            start = 0
            while start < len(chunk):
                while sent and (sent[0].done() or len(sent) >= depth or not session.has_room()):
                    await shielded(sent.popleft())
                length = min(len(chunk) - start, self.block_size())
                sent.append(self.send_block(memoryview(chunk)[start : start + length], offset))
                start += length
                offset += length
            chunk = b""  # many files wait here at once
        # On a server that keeps order, the sync and close can follow the writes without waiting for them.
        if not session.keeps_order or session.settings.in_order:
            while sent:
                await shielded(sent.popleft())
            return await self.finish(())
        return await self.finish(sent, path)

    async def finish(self, sent: Iterable[asyncio.Future[None]], path: bytes | None = None) -> int | None:
        """Sync and close, and hear the answers to the writes that are still out.

        Only OpenSSH is believed about an open file. Another server is asked about `path`, right behind the close.
        """
        synced = self._ask_to_sync()
        described = self._channel.fstat(self._handle) if self._session.openssh else None
        closed = self.close()
        if path and not described:
            described = self._channel.lstat(path)
        if self._session.keeps_order:  # all before it is answered by then, so that one wait does for all
            with suppress(asyncssh.SFTPError, Passing):
                await shielded(closed)
        return await Ending(sent, synced, described, closed).outcome()

    def send_block(self, block: memoryview, offset: int) -> asyncio.Future[None]:
        session, length = self._session, len(block)

        def free(_: object) -> None:
            session.buffered -= length

        session.queue_up(length)
        answer = self._channel.write(self._handle, offset, block)
        answer.add_done_callback(free)
        return self._track(answer)

    async def sync(self) -> bool:
        return await was_synced(self._ask_to_sync())

    def _ask_to_sync(self) -> asyncio.Future[None] | None:
        return self._track(self._channel.fsync(self._handle)) if self._session.settings.sync else None

    def close(self) -> asyncio.Future[None]:
        """Start closing, unless that has begun."""
        if not self._closing:
            if self._under_way:
                self._closing = self._session.start(self._close_when_answered())
            else:
                self._closing = self._channel.close(self._handle)
            self._closing.add_done_callback(lambda _: self._on_close())
        return self._closing

    async def _close_when_answered(self) -> None:
        if self._under_way:
            await asyncio.wait(self._under_way)
        await self._channel.close(self._handle)

    def _track(self, answer: asyncio.Future[T]) -> asyncio.Future[T]:
        """Some servers might let the close overtake this request."""
        if not self._session.keeps_order:
            self._under_way.add(answer)
            answer.add_done_callback(self._under_way.discard)
        return answer


async def was_synced(answer: asyncio.Future[None] | None) -> bool:
    if answer is None:
        return False
    try:
        await shielded(answer)
    except _CANNOT_SYNC:
        return False
    except asyncssh.SFTPError as error:
        raise SyncFailed(error.code, error.reason) from None
    return True
