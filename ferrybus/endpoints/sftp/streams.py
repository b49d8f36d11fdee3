"""Moving a file's bytes with many requests under way. Refusals leave here as SFTPError."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, TypeVar

import asyncssh

from ferrybus.endpoints.sftp.session import SMALL_BLOCK, Channel

T = TypeVar("T")

_PIECE = 256 * 1024  # blocks that have already arrived are passed on together, up to about this
_LEAST_SERVED = 4096  # less is the end of a file or a hiccup, and no size to settle for
_CANNOT_SYNC = (asyncssh.SFTPOpUnsupported, asyncssh.SFTPPermissionDenied, asyncssh.SFTPBadMessage)


class SyncFailed(asyncssh.SFTPError):
    pass


class OpenFile:
    def __init__(self, channel: Channel, file: asyncssh.SFTPClientFile, on_close: Callable[[], None]) -> None:
        self._channel = channel
        self._session = channel.session
        self._file = file
        self._on_close = on_close
        self._closing: asyncio.Task[None] | None = None
        self._under_way: set[asyncio.Task[Any]] = set()

    async def read(self, offset: int, size: int | None) -> AsyncGenerator[bytes, None]:
        session = self._session
        ahead: deque[tuple[int, int, asyncio.Task[bytes]]] = deque()
        planned = offset
        longest = self._channel.client.limits.max_read_len
        served: int | None = None  # what this server gives at a time, if that is less than we ask
        # Another server first shows how much it gives, so that short reads do not make us jump back.
        depth = session.max_requests if session.openssh and size is not None else 1

        def request(start: int, length: int) -> tuple[int, int, asyncio.Task[bytes]]:
            session.buffered += length
            return start, length, self._track(self._channel.send(self._read_block, start, length))

        try:
            while True:
                # One request goes past the listed size, to find the end. More follow only if it finds bytes.
                while not ahead or (
                    len(ahead) < depth and session.has_room() and (size is None or planned <= size)
                ):
                    length = served or session.block_size(longest)
                    if size is not None:
                        length = min(length, size - planned if planned < size else SMALL_BLOCK)
                    ahead.append(request(planned, length))
                    planned += length
                blocks: list[bytes] = []
                first = offset
                while not blocks or (ahead and ahead[0][2].done() and offset - first < _PIECE):
                    start, length, task = ahead[0]
                    blocks.append(block := await asyncio.shield(task))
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
                    elif depth < session.max_requests:
                        depth += 1
                    if size is not None and offset > size:
                        size, depth = None, 1
                ended = not blocks[-1]
                piece = b"".join(blocks)
                del blocks, block, task
                if piece:
                    yield piece
                if ended:
                    return
        finally:
            session.buffered -= sum(length for _, length, _ in ahead)

    async def _read_block(self, start: int, length: int) -> bytes:
        block: bytes = await self._file.read(length, start)
        self._session.progress(len(block))
        return block

    async def write(self, chunks: AsyncIterator[bytes], offset: int, *, one_by_one: bool) -> int | None:
        """Write, sync and close. Returns the file's size where the server's word on it can be trusted."""
        session = self._session
        depth = 1 if one_by_one or session.settings.in_order else session.max_requests
        sent: deque[asyncio.Task[None]] = deque()
        async for chunk in chunks:
            start = 0
            while start < len(chunk):
                while sent and (sent[0].done() or len(sent) >= depth or not session.has_room()):
                    await asyncio.shield(sent.popleft())
                block = chunk[start : start + session.block_size(self._channel.client.limits.max_write_len)]
                sent.append(self._send_block(block, offset))
                start += len(block)
                offset += len(block)
            chunk = block = b""  # many files wait here at once
        # OpenSSH answers in order, so its sync and close can follow the writes without waiting for them.
        if not session.openssh or depth == 1:
            while sent:
                await asyncio.shield(sent.popleft())
        synced = self._track(session.start(self.sync()))
        size = self._track(session.start(self.size())) if session.openssh else None
        closed = self.close()
        for answer in (*sent, synced, closed):
            await asyncio.shield(answer)
        return await asyncio.shield(size) if size else None

    def _send_block(self, block: bytes, offset: int) -> asyncio.Task[None]:
        async def send() -> None:
            try:
                await self._channel.ask(self._file.write, block, offset)
                self._session.progress(len(block))
            finally:
                self._session.buffered -= len(block)

        self._session.buffered += len(block)
        return self._track(self._session.start(send()))

    async def sync(self) -> bool:
        if self._session.settings.sync:
            try:
                await self._channel.ask(self._file.fsync)
                return True
            except _CANNOT_SYNC:
                pass
            except asyncssh.SFTPError as error:
                raise SyncFailed(error.code, error.reason) from None
        return False

    async def size(self) -> int | None:
        try:
            return (await self._channel.ask(self._file.stat)).size
        except asyncssh.SFTPError:
            return None

    def close(self) -> asyncio.Task[None]:
        """Start closing, unless that has begun."""
        self._closing = self._closing or self._session.start(self._close())
        return self._closing

    async def _close(self) -> None:
        if self._under_way and not self._session.openssh:
            await asyncio.wait(self._under_way)
        try:
            await self._channel.ask(self._confirmed_close)
        finally:
            self._on_close()

    async def _confirmed_close(self) -> None:
        # On a dead channel asyncssh returns at once, as if all were well. An answer takes a loop turn.
        turned = asyncio.Event()
        asyncio.get_running_loop().call_soon(turned.set)
        await self._file.close()
        if not turned.is_set():
            raise self._session.drop("the connection was lost before the file was closed")

    def _track(self, task: asyncio.Task[T]) -> asyncio.Task[T]:
        self._under_way.add(task)
        task.add_done_callback(self._under_way.discard)
        return task
