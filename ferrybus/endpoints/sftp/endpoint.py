"""The endpoint: it connects when it must, and passes each operation to the current connection."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, FolderEndpoint
from ferrybus.endpoints.errors import LoginFailed, Unreachable
from ferrybus.endpoints.offset_trial import OffsetTrial
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.endpoints.sftp.settings import MOST_FILES, STRIPE_SPAN, SftpSettings
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.references import UnresolvedReference

if TYPE_CHECKING:
    from ferrybus.endpoints.sftp.folders import Folders


class SftpEndpoint(FolderEndpoint):
    """A folder on an SFTP server."""

    settings: SftpSettings
    read_ahead: int | None = None
    records_settings = True
    gap_span = STRIPE_SPAN
    sets_modes = True

    def __init__(self, settings: SftpSettings) -> None:
        super().__init__(settings)
        self._folders: Folders | None = None
        self._connecting: asyncio.Task[Folders] | None = None
        self._refusal: str | None = None
        self._cautious = self._steady = False
        self.is_resting = False
        self._trial = OffsetTrial(self)

    @property
    def address(self) -> str:
        return f"sftp://{self.settings.user}@{host_and_port(self.settings.host, self.settings.port)}"

    @property
    def files_in_flight(self) -> int:
        return min(MOST_FILES, self.settings.max_open_files or MOST_FILES)

    @property
    def keep_open(self) -> float:
        """Not with the agent's keys, since nothing would show that one has been withdrawn."""
        hosts = (*self.settings.jump_hosts, self.settings)
        return 0 if any(host.uses_default_keys for host in hosts) else self.settings.keep_open

    @property
    def other_login_files(self) -> Sequence[Path]:
        return [
            host.known_hosts_file for host in (*self.settings.jump_hosts, self.settings) if not host.host_key
        ]

    async def rest(self) -> bool:
        self.is_resting = True
        return bool(self._folders and not self._folders.session.lost and not self._connecting)

    def absolute(self, path: str) -> str:
        """A relative path starts in the account's home folder, which SFTP does not call `~`."""
        return posixpath.normpath(f".{path[1:]}" if path == "~" or path.startswith("~/") else path)

    def check(self) -> None:
        for host in (*self.settings.jump_hosts, self.settings):
            if not (host.key or host.key_file):
                continue
            from ferrybus.endpoints.sftp.login import private_key

            try:
                with suppress(UnresolvedReference):  # a secret need not have a value until it is used
                    private_key(host)
            except SettingError as error:
                if host is self.settings:
                    raise
                raise SettingError("jump_hosts", f"for {host.host}, {error}") from None

    async def close(self) -> None:
        if connecting := self._connecting:
            connecting.cancel()
            await asyncio.wait([connecting], timeout=1)
        folders, self._folders = self._folders, None
        if folders:
            await folders.session.close()

    async def list(self, folder: str) -> Sequence[Entry]:
        return await (await self._connected()).view.list(folder)

    async def stat(self, path: str) -> Entry:
        return await (await self._connected()).view.stat(path)

    async def real_path(self, folder: str) -> str:
        return await (await self._connected()).view.real_path(folder)

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        async with aclosing((await self._connected()).read(path, offset, size, self.read_ahead)) as pieces:
            async for piece in pieces:
                yield piece

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        return await (await self._connected()).write(path, chunks, replace)

    async def write_striped(self, path: str, chunks: AsyncIterator[bytes]) -> int | None:
        return await (await self._connected()).write(path, chunks, False, striped=True)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        if not (self.settings.trust_append or (await self._connected()).session.openssh):
            await self._trial.require("append", path)
        await (await self._connected()).append(path, chunks)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        if not (await self._connected()).session.openssh:
            await self._trial.require("resume", path)
        return await (await self._connected()).resume(path, offset, chunks)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        await (await self._connected()).rename(source, target, replace)

    async def remove(self, path: str) -> None:
        await (await self._connected()).remove(path)

    async def make_folder(self, path: str) -> None:
        await (await self._connected()).make_folder(path)

    async def sync_folder(self, path: str) -> bool:
        return await (await self._connected()).sync_folder(path)

    async def set_modified(self, path: str, modified_ns: int) -> None:
        await (await self._connected()).set_modified(path, modified_ns)

    async def _connected(self) -> "Folders":
        if self._folders and not (self._folders.session.lost or self.is_resting):
            return self._folders
        if self._refusal:
            raise LoginFailed(self._refusal)
        if not self._connecting:
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(self._attempt_ended)
        attempt = self._connecting
        await asyncio.wait([attempt])  # one caller's cancellation must not end it for the others
        if attempt.cancelled():
            raise Unreachable("the connection was closed")
        if isinstance(error := attempt.exception(), Unreachable | LoginFailed):
            raise type(error)(*error.args)  # each caller's own, so that tracebacks and notes do not pile up
        return attempt.result()

    async def _connect(self) -> "Folders":
        from ferrybus.endpoints.sftp.folders import Folders
        from ferrybus.endpoints.sftp.session import SftpSession

        is_alive = self.is_resting and self._folders and await self._folders.session.is_alive()
        self.is_resting = False
        if is_alive and self._folders:
            return self._folders
        self._cautious |= bool(self._folders and self._folders.session.choked)
        self._steady |= bool(self._folders and self._folders.session.too_wide)
        self._folders = Folders(
            await SftpSession.open(self.settings, cautious=self._cautious, steady=self._steady)
        )
        return self._folders

    def _attempt_ended(self, attempt: "asyncio.Task[Folders]") -> None:
        self._connecting = None
        if not attempt.cancelled() and isinstance(error := attempt.exception(), LoginFailed):
            self._refusal = str(error)
