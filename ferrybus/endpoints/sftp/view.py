"""Looking at a server: listings, single paths, and the spelling of names."""

import asyncio
import posixpath
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeVar

import asyncssh
from asyncssh import SFTPError

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing, Unsupported
from ferrybus.endpoints.sftp.refusals import DENIED, NO_SUCH, by_code, is_vague
from ferrybus.endpoints.sftp.session import Session
from ferrybus.foundation.text import printable

T = TypeVar("T")
Kind = Literal["file", "folder", "other"]

_KINDS: dict[int, Kind] = {asyncssh.FILEXFER_TYPE_REGULAR: "file", asyncssh.FILEXFER_TYPE_DIRECTORY: "folder"}
_KINDS_IN_LS: dict[bytes, Kind] = {b"dr": "folder", b"d-": "folder", b"lr": "other"}


class View:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.client = session.channels[0].client
        self.ask = session.channels[0].ask
        self._encoding = session.settings.name_encoding

    async def list(self, folder: str) -> Sequence[Entry]:
        async def scan() -> Sequence[Entry]:
            entries = []
            async for item in self.client.scandir(self.encode(folder)):
                self.session.progress()
                name = item.filename.decode(self._encoding, "surrogateescape")
                entries.append(entry_of(name, item.attrs, item.longname))
            return entries

        try:
            # In a task of its own, as a cancelled listing would wait for the server to close it.
            entries = await asyncio.shield(self.session.channels[0].send(scan))
        except SFTPError as error:
            if isinstance(error, NO_SUCH) and (found := await self.look(folder)):
                if found.kind != "folder":
                    raise EndpointError("it is not a folder") from None
                raise EndpointError("the folder is there, but the server will not list it") from None
            if is_vague(error) and await self.is_absent(folder):
                raise Missing("no such folder") from None
            raise by_code(error) from None
        if not entries and self.session.openssh:
            # OpenSSH leaves out what it cannot look at. Without even a ".", that may be everything.
            with suppress(Missing):
                await self.simply(self.client.lstat, self.encode(f"{folder}/."))
        return [entry for entry in entries if entry.name not in (".", "..")]

    async def stat(self, path: str) -> Entry:
        for request in (self.client.lstat, self.client.stat):
            try:
                return entry_of(posixpath.basename(path), await self.ask(request, self.encode(path)))
            except SFTPError as error:
                refusal = error
                if not isinstance(error, (*DENIED, asyncssh.SFTPOpUnsupported)):
                    break
        if is_vague(refusal) or isinstance(refusal, asyncssh.SFTPOpUnsupported):
            return await self._find_in_listing(path)
        raise by_code(refusal)

    async def _find_in_listing(self, path: str) -> Entry:
        folder, name = posixpath.split(path)
        if name in ("", ".", ".."):
            return Entry(name, kind="folder")
        for entry in await self.list(folder or "."):
            if entry.name == name:
                return entry
        raise Missing("no such file")

    async def presence(self, path: str) -> Entry | EndpointError:
        try:
            return await self.stat(path)
        except Passing:
            raise
        except EndpointError as error:
            return error

    async def look(self, path: str) -> Entry | None:
        """What is seen to be there. None does not mean absent."""
        found = await self.presence(path)
        return found if isinstance(found, Entry) else None

    async def is_absent(self, path: str) -> bool:
        return isinstance(await self.presence(path), Missing)

    async def is_taken(self, path: str) -> bool:
        """As sure as it can be made, since some servers replace on a plain rename."""
        found = await self.presence(path)
        if isinstance(found, Denied):
            with suppress(Missing, Denied, Unsupported):
                found = await self._find_in_listing(path)
        return isinstance(found, Entry)

    async def simply(self, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return await self.ask(request, *arguments)
        except SFTPError as error:
            raise by_code(error) from None

    def encode(self, path: str) -> bytes:
        if "\0" in path:  # OpenSSH would hang up, and others would cut the name short
            raise EndpointError("a name cannot hold NUL")
        try:
            return path.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise EndpointError(
                f"'{printable(path[error.start])}' does not exist in {self._encoding}. Rename the file, or"
                " change 'name_encoding'."
            ) from None


def entry_of(name: str, attrs: asyncssh.SFTPAttrs, ls_line: bytes = b"") -> Entry:
    if (attrs.permissions or 0) & 0o170000:
        kind = _KINDS.get(attrs.type, "other")
    else:
        kind = _KINDS_IN_LS.get(ls_line[:2], "file")
    return Entry(name, attrs.size, None if attrs.mtime is None else attrs.mtime * 10**9, kind)
