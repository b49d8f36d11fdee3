"""Opening and closing files within what the server can hold open."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

import asyncssh

from ferrybus.endpoints.sftp.channel import Channel
from ferrybus.endpoints.sftp.refusals import NO_SUCH
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.endpoints.sftp.settings import FEW_FILES, MOST_FILES
from ferrybus.endpoints.sftp.streams import OpenFile
from ferrybus.endpoints.window import Window
from ferrybus.foundation.waiting import shielded

T = TypeVar("T")

_MORE_FILES = 256  # unless the server states its limit
_PATIENCE = 3  # closes to wait for before a refusal is taken to have another cause


class Handles:
    def __init__(self, session: SftpSession) -> None:
        self._session = session
        limit = session.settings.max_open_files
        # OpenSSH's "Failure" is not tried again, so it gets more only if it says that it has room.
        most = _MORE_FILES if session.may_widen and not session.openssh else FEW_FILES
        # Apart, because a writer that holds the last place may be waiting for a reader.
        self._reading = Window(FEW_FILES, most, limit=limit)
        self._writing = Window(FEW_FILES, most, limit=limit)
        self._listing = Window(FEW_FILES, most, limit=limit)
        self._held = 0
        self._next_close = asyncio.Event()
        self._turned_away = asyncio.Lock()
        if not limit and (session.openssh or session.may_widen):
            session.channels[0].limits.add_done_callback(self._take_stated_limit)

    def _take_stated_limit(self, limits: asyncio.Future[asyncssh.SFTPLimits]) -> None:
        if stated := 0 if limits.exception() else limits.result().max_open_handles:
            for window in (self._reading, self._writing, self._listing):
                window.settle_at(max(FEW_FILES, min(MOST_FILES, stated // 3)))

    @asynccontextmanager
    async def folder(self, opendir: Callable[[], Awaitable[bytes]]) -> AsyncIterator[bytes]:
        """The caller closes it, and must not be cancelled."""

        async def hold() -> bytes:
            handle = await opendir()
            self._held += 1
            return handle

        async with self._listing:
            asked_at = time.monotonic()
            handle = await self._when_there_is_room(hold)
            self._listing.answered(asked_at)
            try:
                yield handle
            finally:
                self._let_go()

    @asynccontextmanager
    async def open(self, path: bytes, flags: int, mode: int | None = None) -> AsyncIterator[OpenFile]:
        session = self._session
        writing = flags & asyncssh.FXF_WRITE
        async with (window := self._writing if writing else self._reading):
            asked_at = time.monotonic()
            file = await self._when_there_is_room(partial(self._open, path, flags, mode))
            window.answered(asked_at)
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

    async def _when_there_is_room(self, opening: Callable[[], Awaitable[T]]) -> T:
        """A server that is out of handles says only "Failure". So while others are open, wait for a close."""
        if self._session.openssh:
            return await opening()
        asked_at = time.monotonic()
        if self._turned_away.locked():
            return await self._open_in_turn(opening)
        closed = self._next_close
        try:
            return await opening()
        except asyncssh.SFTPError as error:
            if not (self._may_lack_room(error) and (self._held or closed.is_set())):
                raise
        opened = await self._open_in_turn(opening)
        for window in (self._reading, self._writing, self._listing):
            if window.width > window.start:
                window.overloaded(asked_at)
        return opened

    async def _open_in_turn(self, opening: Callable[[], Awaitable[T]]) -> T:
        async with self._turned_away:
            for _ in range(_PATIENCE):
                closed = self._next_close
                try:
                    return await opening()
                except asyncssh.SFTPError as error:
                    if not self._may_lack_room(error):
                        raise
                    if self._held:
                        with suppress(TimeoutError):
                            await asyncio.wait_for(closed.wait(), self._session.settings.timeout)
                    if not closed.is_set():
                        raise
            return await opening()

    def _may_lack_room(self, error: asyncssh.SFTPError) -> bool:
        """Beyond the usual number of files, a server may have other words for it."""
        return isinstance(error, asyncssh.SFTPFailure) or (
            self._held > FEW_FILES and not isinstance(error, NO_SUCH)
        )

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
        self._let_go()

    def _let_go(self) -> None:
        self._held -= 1
        self._next_close.set()
        self._next_close = asyncio.Event()
