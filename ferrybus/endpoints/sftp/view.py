"""Looking at a server: listings, single paths, and the spelling of names."""

import asyncio
import posixpath
import stat
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import asyncssh
from asyncssh import SFTPError

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing, Unsupported
from ferrybus.endpoints.permissions import shown_mode
from ferrybus.endpoints.sftp.answers import Attributes
from ferrybus.endpoints.sftp.channel import Names
from ferrybus.endpoints.sftp.handles import Handles
from ferrybus.endpoints.sftp.refusals import DENIED, NO_SUCH, by_code, is_vague, simply
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.foundation.text import printable
from ferrybus.foundation.waiting import shielded

Kind = Literal["file", "folder", "other"]

_TYPE_BITS = 0o170000
_KINDS: dict[int, Kind] = {stat.S_IFREG: "file", stat.S_IFDIR: "folder"}
_KINDS_IN_LS: dict[bytes, Kind] = {b"dr": "folder", b"d-": "folder", b"lr": "other"}
_FEW_PAGES, _FIRST_PAGES, _MOST_PAGES = 2, 8, 64  # of a listing, asked for ahead
_PAGE = 100  # names, on OpenSSH
_MOST_REMEMBERED = 1000


class View:
    def __init__(self, session: SftpSession, handles: Handles) -> None:
        self._handles = handles
        self.session = session
        self.channel = session.channels[0]
        self._encoding = session.settings.name_encoding
        self.readable: set[bytes] = set()
        """Some of the folders that have been opened."""

    async def list(self, folder: str) -> Sequence[Entry]:
        try:
            # In a task of its own, so that the folder is closed even if the caller is cancelled.
            entries = await shielded(self.session.start(self._scan(self.encode(folder))))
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
                await simply(self.channel.lstat(self.encode(f"{folder}/.")))
        return [entry for entry in entries if entry.name not in (".", "..")]

    async def _scan(self, folder: bytes) -> Sequence[Entry]:
        # Where the server keeps order, pages can be asked for ahead, and nothing can overtake the close.
        in_order = self.session.keeps_order and not self.session.settings.in_order
        # Where many folders are listed at once, most are small, and others keep the link busy.
        ahead = (_FEW_PAGES if self.channel.wire.waiting > _FEW_PAGES else _FIRST_PAGES) if in_order else 1
        pages: deque[asyncio.Future[Names]] = deque()

        async def opendir() -> bytes:
            foreseen, opening = self.channel.next_handle, self.channel.opendir(folder)
            early = [self.channel.readdir(foreseen) for _ in range(ahead)] if foreseen else []
            if (handle := await opening) == foreseen:
                pages.extend(early)
            return handle

        entries = []
        async with self._handles.folder(opendir) as handle:
            self.note_readable(folder)
            try:
                while True:
                    if not (pages and pages[-1].done() and pages[-1].exception()):  # the end is not in sight
                        pages.extend(self.channel.readdir(handle) for _ in range(ahead - len(pages)))
                    for name, ls_line, attributes in await pages.popleft():
                        entries.append(
                            entry_of(name.decode(self._encoding, "surrogateescape"), attributes, ls_line)
                        )
                    if in_order and len(entries) >= _PAGE:
                        ahead = min(max(ahead + 1, _FIRST_PAGES), _MOST_PAGES)
            except asyncssh.SFTPEOFError:
                return entries
            finally:
                closed = self.channel.close(handle)
                if not in_order:
                    await asyncio.wait([closed])

    def note_readable(self, folder: bytes) -> None:
        if len(self.readable) >= _MOST_REMEMBERED:
            self.readable.clear()
        self.readable.add(folder)

    async def stat(self, path: str) -> Entry:
        for request in (self.channel.lstat, self.channel.stat):
            try:
                return entry_of(posixpath.basename(path), await request(self.encode(path)))
            except SFTPError as error:
                refusal = error
                if not isinstance(error, (*DENIED, asyncssh.SFTPOpUnsupported)):
                    break
        if is_vague(refusal) or isinstance(refusal, asyncssh.SFTPOpUnsupported):
            return await self._find_in_listing(path)
        raise by_code(refusal)

    async def real_path(self, folder: str) -> str:
        try:
            names = await self.channel.realpath(self.encode(folder))
        except SFTPError as error:
            raise by_code(error) from None
        return next((name.decode(self._encoding, "surrogateescape") for name, _, _ in names), folder)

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


def entry_of(name: str, attributes: Attributes, ls_line: bytes = b"") -> Entry:
    size, mode, modified = attributes
    type = (mode or 0) & _TYPE_BITS
    kind = _KINDS.get(type, "other") if type else _KINDS_IN_LS.get(ls_line[:2], "file")
    return Entry(name, size, None if modified is None else modified * 10**9, kind, mode=shown_mode(mode))
