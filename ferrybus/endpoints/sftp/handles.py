"""Opening and closing files within what the server can hold open."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import asyncssh

from ferrybus.endpoints.sftp.channel import Channel
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.endpoints.sftp.settings import MOST_FILES
from ferrybus.endpoints.sftp.streams import OpenFile
from ferrybus.foundation.waiting import shielded

_OPEN_FILES = 64  # unless the server states its limit
_PATIENCE = 3  # closes to wait for before a refusal is taken to have another cause


class Handles:
    def __init__(self, session: SftpSession) -> None:
        self._session = session
        limit = session.settings.max_open_files
        # Apart, because a writer that holds the last place may be waiting for a reader.
        self._reading = asyncio.Semaphore(limit or _OPEN_FILES)
        self._writing = asyncio.Semaphore(limit or _OPEN_FILES)
        self._held = 0
        self._next_close = asyncio.Event()
        self._turned_away = asyncio.Lock()
        if not limit:
            session.channels[0].limits.add_done_callback(self._widen)

    def _widen(self, limits: asyncio.Future[asyncssh.SFTPLimits]) -> None:
        stated = 0 if limits.exception() else limits.result().max_open_handles
        # A third each, which leaves some for listings.
        for _ in range(min(MOST_FILES, stated // 3) - _OPEN_FILES):
            self._reading.release()
            self._writing.release()

    @asynccontextmanager
    async def open(self, path: bytes, flags: int, mode: int | None = None) -> AsyncIterator[OpenFile]:
        session = self._session
        writing = flags & asyncssh.FXF_WRITE
        async with self._writing if writing else self._reading:
            file = await self._open_when_there_is_room(path, flags, mode)
            try:
                yield file
            finally:
                closed = file.close()
                task = asyncio.current_task()
                # OpenSSH works in order, so what we ask next cannot overtake the close.
                in_order = session.openssh and len(session.channels) == 1
                if not (closed.done() or (task and task.cancelling())) and (
                    writing or not in_order or session.settings.max_open_files
                ):
                    await asyncio.wait([closed])

    async def _open_when_there_is_room(self, path: bytes, flags: int, mode: int | None) -> OpenFile:
        """A server that is out of handles says only "Failure". So while others are open, wait for a close."""
        if self._session.openssh:
            return await self._open(path, flags, mode)
        if not self._turned_away.locked():
            closed = self._next_close
            try:
                return await self._open(path, flags, mode)
            except asyncssh.SFTPFailure:
                if not (self._held or closed.is_set()):
                    raise
        async with self._turned_away:
            for _ in range(_PATIENCE):
                closed = self._next_close
                try:
                    return await self._open(path, flags, mode)
                except asyncssh.SFTPFailure:
                    if self._held:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(closed.wait(), self._session.settings.timeout)
                    if not closed.is_set():
                        raise
            return await self._open(path, flags, mode)

    async def _open(self, path: bytes, flags: int, mode: int | None) -> OpenFile:
        channel = self._session.channel(writing=bool(flags & asyncssh.FXF_WRITE))
        channel.open_files += 1
        opening = channel.open(path, flags, mode)
        try:
            await shielded(opening)
        except BaseException:
            opening.add_done_callback(partial(self._give_up, channel))
            raise
        return self._hold(channel, opening.result())

    def _give_up(self, channel: Channel, opening: asyncio.Future[bytes]) -> None:
        if opening.exception():
            channel.open_files -= 1
        else:
            self._hold(channel, opening.result()).close()

    def _hold(self, channel: Channel, handle: bytes) -> OpenFile:
        self._held += 1
        return OpenFile(self._session, channel, handle, partial(self._closed, channel))

    def _closed(self, channel: Channel) -> None:
        channel.open_files -= 1
        self._held -= 1
        self._next_close.set()
        self._next_close = asyncio.Event()
