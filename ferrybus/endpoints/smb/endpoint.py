"""The endpoint: each operation opens a path, acts on it and closes it."""

import posixpath
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, from_root
from ferrybus.endpoints.blocking import BlockingFolderEndpoint
from ferrybus.endpoints.errors import EndpointError, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.proxy import host_and_port
from ferrybus.endpoints.smb.settings import SmbSettings
from ferrybus.foundation.plugins import Extra

if TYPE_CHECKING:
    from ferrybus.endpoints.smb.handles import Handle, Purpose
    from ferrybus.endpoints.smb.session import SmbSession


class SmbEndpoint(BlockingFolderEndpoint):
    """A folder in a Windows or Samba share."""

    settings: SmbSettings
    records_settings = True
    extra = Extra("smb", "smbprotocol")
    threads = 4

    def __init__(self, settings: SmbSettings) -> None:
        super().__init__(settings)
        self._session: SmbSession | None = None
        self._connecting = threading.Lock()
        self._failure: EndpointError | None = None

    @property
    def address(self) -> str:
        settings = self.settings
        account = settings.account.replace("\\", ";")
        return f"smb://{account}@{host_and_port(settings.host, settings.port)}/{settings.share}".lower()

    async def real_path(self, folder: str) -> str:
        return folder.lower()  # a share ignores letter case

    def absolute(self, path: str) -> str:
        return from_root(path)

    def disconnect(self) -> None:
        if self._session:
            self._session.close()

    def list(self, folder: str) -> Iterable[Entry]:
        with self._open("list", folder) as handle:
            return tuple(handle.entries())

    def stat(self, path: str) -> Entry:
        with self._open("look", path) as handle:
            return handle.entry(posixpath.basename(path))

    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
        with self._open("read", path) as handle:
            yield from handle.read(offset)

    def write(self, path: str, chunks: Iterator[bytes], *, replace: bool) -> None:
        with self._open("replace" if replace else "create", path) as handle:
            handle.write(chunks, 0)

    def append(self, path: str, chunks: Iterator[bytes]) -> None:
        with self._open("extend", path) as handle:
            handle.write(chunks, handle.size)

    def resume(self, path: str, offset: int, chunks: Iterator[bytes]) -> None:
        with self._open("extend", path) as handle:
            handle.write(chunks, offset)

    def rename(self, source: str, target: str, *, replace: bool) -> None:
        with self._open("move", source) as handle:
            handle.rename(target, replace)

    def remove(self, path: str) -> None:
        with self._open("move", path) as handle:
            handle.delete_on_close()

    def make_folder(self, path: str) -> None:
        try:
            with self._open("make", path):
                return
        except Missing:
            if path == "/":
                raise
        self.make_folder(posixpath.dirname(path))
        with self._open("make", path):
            pass

    def sync_folder(self, path: str) -> bool:
        try:
            with self._open("sync", path) as handle:
                handle.flush()
        except (Missing, Passing, LoginFailed):
            raise
        except EndpointError:
            return False
        return True

    def set_modified(self, path: str, modified_ns: int) -> None:
        with self._open("touch", path) as handle:
            handle.set_modified(modified_ns)

    def _open(self, purpose: "Purpose", path: str) -> AbstractContextManager["Handle"]:
        from ferrybus.endpoints.smb.handles import open_for

        return open_for(purpose, self._connected(), path)

    def _connected(self) -> "SmbSession":
        from ferrybus.endpoints.smb.session import SmbSession

        earlier = self._failure
        with self._connecting:
            if self._session and not self._session.lost:
                return self._session
            # A refused login stands. Any other failure is shared only by those who waited for that attempt.
            if self._failure and (self._failure is not earlier or isinstance(self._failure, LoginFailed)):
                raise type(self._failure)(str(self._failure))
            try:
                self._session = SmbSession(self.settings, self.threads)
            except (LoginFailed, Unreachable) as error:
                self._failure = error
                raise
            return self._session
