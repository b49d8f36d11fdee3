"""The endpoint: each operation opens a path, acts on it and closes it."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, FolderEndpoint, from_root
from ferrybus.endpoints.errors import EndpointError, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.endpoints.smb.settings import SmbSettings
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.threads import in_thread

if TYPE_CHECKING:
    from ferrybus.endpoints.smb.channel import Channel
    from ferrybus.endpoints.smb.handles import Handle, Purpose


class SmbEndpoint(FolderEndpoint):
    """A folder in a Windows or Samba share."""

    settings: SmbSettings
    records_settings = True
    read_ahead: int | None = None
    extra = Extra("smb", "smbprotocol")

    def __init__(self, settings: SmbSettings) -> None:
        super().__init__(settings)
        self._channel: Channel | None = None
        self._connecting = asyncio.Lock()
        self._failure: EndpointError | None = None

    @property
    def address(self) -> str:
        settings = self.settings
        account = settings.account.replace("\\", ";")
        return f"smb://{account}@{host_and_port(settings.host, settings.port)}/{settings.share}".lower()

    @property
    def files_in_flight(self) -> int:
        return 32

    @property
    def small_files_in_flight(self) -> int:
        return 128

    async def real_path(self, folder: str) -> str:
        return folder.lower()  # a share ignores letter case

    def absolute(self, path: str) -> str:
        return from_root(path)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        async with await self._handle("list", folder) as handle:
            return await handle.entries()

    async def stat(self, path: str) -> Entry:
        async with await self._handle("look", path) as handle:
            await handle.ask(closing=True)
            return handle.entry(posixpath.basename(path))

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        if size is not None:
            async with await self._handle("read", path) as handle:
                whole = await handle.read_at_once(offset, size)
            if whole is not None:
                if whole:
                    yield whole
                return
        async with (
            await self._handle("read", path) as handle,
            aclosing(handle.read(offset, self.read_ahead)) as blocks,
        ):
            async for block in blocks:
                yield block

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        async with await self._handle("replace" if replace else "create", path) as handle:
            return await handle.write(chunks, 0)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        async with await self._handle("extend", path) as handle:
            await handle.write(chunks, None)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        async with await self._handle("extend", path) as handle:
            return await handle.write(chunks, offset)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        async with await self._handle("move", source) as handle:
            await handle.rename(target, replace)

    async def remove(self, path: str) -> None:
        async with await self._handle("move", path) as handle:
            await handle.delete()

    async def make_folder(self, path: str) -> None:
        try:
            await self._make_last_folder(path)
        except Missing:
            if path == "/":
                raise
            await self.make_folder(posixpath.dirname(path))
            await self._make_last_folder(path)

    async def sync_folder(self, path: str) -> bool:
        try:
            async with await self._handle("sync", path) as handle:
                await handle.flush()
        except (Missing, Passing, LoginFailed):
            raise
        except EndpointError:
            return False
        return True

    async def set_modified(self, path: str, modified_ns: int) -> None:
        async with await self._handle("touch", path) as handle:
            await handle.set_modified(modified_ns)

    async def _make_last_folder(self, path: str) -> None:
        async with await self._handle("make", path) as handle:
            await handle.ask(closing=True)

    async def _handle(self, purpose: "Purpose", path: str) -> "Handle":
        from ferrybus.endpoints.smb.handles import Handle

        return Handle(await self._connected(), purpose, path)

    async def _connected(self) -> "Channel":
        earlier = self._failure
        async with self._connecting:
            if self._channel and not self._channel.lost:
                return self._channel
            # A refused login stands. Any other failure is shared only by those who waited for that attempt.
            if self._failure and (self._failure is not earlier or isinstance(self._failure, LoginFailed)):
                raise type(self._failure)(str(self._failure))
            await self.close()
            await in_thread(self._connect)
            assert self._channel
            self._channel.ask_for_credits()
            return self._channel

    def _connect(self) -> None:
        """It keeps the outcome itself, in case its caller is cancelled."""
        from ferrybus.endpoints.smb.channel import Channel
        from ferrybus.endpoints.smb.session import SmbSession

        compounds = not self._channel or self._channel.takes_compounds
        try:
            self._channel = Channel(SmbSession(self.settings), takes_compounds=compounds)
        except (LoginFailed, Unreachable) as error:
            self._failure = error
            raise
