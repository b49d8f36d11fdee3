"""The endpoint's operations on one session."""

import asyncio
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from typing import Any, Literal, TypeVar

import asyncssh
from asyncssh import FXF_APPEND, FXF_CREAT, FXF_EXCL, FXF_READ, FXF_TRUNC, FXF_WRITE, SFTPError

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.errors import Denied, EndpointError, Exists, Missing, Passing, Unsupported
from ferrybus.endpoints.sftp.connect import reason_of
from ferrybus.endpoints.sftp.handles import Handles
from ferrybus.endpoints.sftp.refusals import DENIED, NO_SUCH, by_code, is_vague, lack_of_space
from ferrybus.endpoints.sftp.session import Session
from ferrybus.foundation.text import printable

T = TypeVar("T")
Kind = Literal["file", "folder", "other"]

_KINDS: dict[int, Kind] = {asyncssh.FILEXFER_TYPE_REGULAR: "file", asyncssh.FILEXFER_TYPE_DIRECTORY: "folder"}
_KINDS_IN_LS: dict[bytes, Kind] = {b"dr": "folder", b"d-": "folder", b"lr": "other"}
_NOT_A_FILE = "it is not a regular file"


class Folders:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._handles = Handles(session)
        self._client = session.channels[0].client
        self._ask = session.channels[0].ask
        self._encoding = session.settings.name_encoding

    async def list(self, folder: str) -> Sequence[Entry]:
        async def scan() -> Sequence[Entry]:
            entries = []
            async for item in self._client.scandir(self._encode(folder)):
                self.session.progress()
                name = item.filename.decode(self._encoding, "surrogateescape")
                entries.append(_entry(name, item.attrs, item.longname))
            return entries

        try:
            # In a task of its own, as a cancelled listing would wait for the server to close it.
            entries = await asyncio.shield(self.session.channels[0].send(scan))
        except SFTPError as error:
            if isinstance(error, NO_SUCH) and (found := await self._look(folder)):
                if found.kind != "folder":
                    raise EndpointError("it is not a folder") from None
                raise EndpointError("the folder is there, but the server will not list it") from None
            raise by_code(error) from None
        if not entries and self.session.openssh:
            # OpenSSH leaves out what it cannot look at. Without even a ".", that may be everything.
            with suppress(Missing):
                await self._simply(self._client.lstat, self._encode(f"{folder}/."))
        return [entry for entry in entries if entry.name not in (".", "..")]

    async def stat(self, path: str) -> Entry:
        for request in (self._client.lstat, self._client.stat):
            try:
                return _entry(posixpath.basename(path), await self._ask(request, self._encode(path)))
            except SFTPError as error:
                refusal = error
                if not isinstance(error, (*DENIED, asyncssh.SFTPOpUnsupported)):
                    break
        if is_vague(refusal) or isinstance(refusal, asyncssh.SFTPOpUnsupported):
            return await self._find_in_listing(path)
        raise by_code(refusal)

    async def read(self, path: str, offset: int, size: int | None) -> AsyncGenerator[bytes, None]:
        opened = False
        try:
            async with self._handles.open(self._encode(path), FXF_READ) as file:
                opened = True
                async with aclosing(file.read(offset, size)) as pieces:
                    async for piece in pieces:
                        yield piece
        except SFTPError as error:
            if opened and self.session.openssh and (found := await self._look(path)) and found.kind != "file":
                raise EndpointError(_NOT_A_FILE) from None
            raise _midway(error) if opened else await self._why_not_opened(error, path) from None

    async def write(self, path: str, chunks: AsyncIterator[bytes], replace: bool) -> int | None:
        flags = FXF_WRITE | FXF_CREAT | FXF_TRUNC
        if replace:
            return await self._store(path, chunks, flags)
        if self.session.openssh:
            return await self._store(path, chunks, flags | FXF_EXCL)
        if await self._look(path):  # some servers ignore the flag
            raise Exists("the name is taken")
        try:
            return await self._store(path, chunks, flags | FXF_EXCL)
        except _NoExclusiveOpen:
            return await self._store(path, chunks, flags)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        # Some servers obey only the flag and others only the offset, so both must be right.
        found = await self.stat(path)
        if found.kind != "file":
            raise EndpointError(_NOT_A_FILE)
        if found.size is None:
            raise Unsupported("the server does not tell the file's size, which appending needs")
        await self._store(path, chunks, FXF_WRITE | FXF_APPEND, found.size)

    async def rename(self, source: str, target: str, replace: bool) -> None:
        if not (replace or self.session.openssh) and await self._is_taken(target):
            raise Exists("the name is taken")
        request = self._client.posix_rename if replace else self._client.rename
        try:
            await self._ask(request, self._encode(source), self._encode(target))
        except SFTPError as error:
            if isinstance(error, DENIED) and self.session.openssh:
                # Empty paths name nothing, so only a ban on the request itself denies them too.
                with suppress(Missing):
                    try:
                        await self._simply(request, b"", b"")
                    except Denied:
                        raise Unsupported("the server does not allow this kind of rename") from None
            raise await self._why_not_renamed(error, source, target, replace) from None

    async def remove(self, path: str) -> None:
        try:
            await self._ask(self._client.remove, self._encode(path))
        except SFTPError as error:
            # OpenSSH's "no such file" is true enough here. Others say it of what they will not remove.
            if is_vague(error) or (isinstance(error, NO_SUCH) and not self.session.openssh):
                if await self._is_absent(path):
                    raise Missing("no such file") from None
                if isinstance(error, NO_SUCH) and await self._look(path):
                    raise EndpointError("the file is there, but the server will not remove it") from None
            raise by_code(error) from None

    async def make_folder(self, path: str) -> None:
        try:
            if _entry("", await self._ask(self._client.stat, self._encode(path)), b"dr").kind == "folder":
                return
            raise EndpointError(f"{printable(path)} is not a folder")
        except SFTPError as error:
            hidden = isinstance(error, (*DENIED, asyncssh.SFTPOpUnsupported))
        parent = posixpath.dirname(path) or "."
        if parent != path:
            await self.make_folder(parent)
        try:
            await self._ask(self._client.mkdir, self._encode(path))
        except SFTPError as error:
            # An account that cannot look cannot tell whether the folder is there. Writing to it will.
            if hidden or ((found := await self._look(path)) and found.kind == "folder"):
                return
            raise await self._why_not_stored(error, path) from None
        await self.sync_folder(parent)

    async def sync_folder(self, path: str) -> bool:
        if not (self.session.openssh and self.session.settings.sync):
            return False
        opened = False
        try:
            async with self._handles.open(self._encode(path), FXF_READ) as folder:
                opened = True
                return await folder.sync()
        except SFTPError as error:
            if opened:
                raise EndpointError(f"the server failed to sync the folder ({reason_of(error)})") from None
            if isinstance(error, NO_SUCH):
                raise by_code(error) from None
            return False

    async def set_modified(self, path: str, modified_ns: int) -> None:
        seconds = modified_ns // 10**9
        if not 0 <= seconds < 2**32:
            raise Unsupported("SFTP has no times before 1970 or after 2105")
        await self._simply(self._client.utime, self._encode(path), (seconds, seconds))

    async def _store(
        self, path: str, chunks: AsyncIterator[bytes], flags: int, offset: int = 0
    ) -> int | None:
        opened = False
        try:
            async with self._handles.open(self._encode(path), flags) as file:
                opened = True
                # Where offsets are ignored, only the order of the writes puts the bytes in their place.
                one_by_one = bool(flags & FXF_APPEND) and not self.session.openssh
                return await file.write(chunks, offset, one_by_one=one_by_one)
        except SFTPError as error:
            if opened:
                full = await self._lack_of_space(path) if is_vague(error) else None
                raise full or _midway(error, " Its disk or the account's quota may be full.") from None
            if flags & FXF_EXCL and isinstance(error, asyncssh.SFTPOpUnsupported):
                raise _NoExclusiveOpen(str(by_code(error))) from None
            if flags & FXF_EXCL and is_vague(error) and await self._look(path):
                raise Exists("the name is taken") from None
            raise await self._why_not_opened(error, path, writing=True) from None

    async def _why_not_opened(self, error: SFTPError, path: str, *, writing: bool = False) -> EndpointError:
        if not (is_vague(error) or isinstance(error, NO_SUCH)):
            return by_code(error)
        # OpenSSH also says "no such file" of a link that leads nowhere, and others of what they hide.
        found = await self._look(path)
        if found and found.kind != "file":
            return EndpointError(_NOT_A_FILE)
        if found and isinstance(error, NO_SUCH):
            return EndpointError("the file is there, but the server would not open it")
        if writing:
            return await self._why_not_stored(error, path)
        return Missing("no such file") if is_vague(error) and await self._is_absent(path) else by_code(error)

    async def _why_not_stored(self, error: SFTPError, path: str) -> EndpointError:
        folder = posixpath.dirname(path) or "."
        if (is_vague(error) or isinstance(error, NO_SUCH)) and await self._is_absent(folder):
            return Missing(f"there is no folder {printable(folder)}")
        if not is_vague(error):
            return by_code(error)
        return await self._lack_of_space(path) or EndpointError(
            f"{by_code(error)}. The account's quota may be full, or it may need 'max_open_files'."
        )

    async def _why_not_renamed(
        self, error: SFTPError, source: str, target: str, replace: bool
    ) -> EndpointError:
        if not (is_vague(error) or isinstance(error, NO_SUCH)):
            return by_code(error)
        if await self._is_absent(source):
            return Missing("no such file")
        if found := await self._look(target):
            if not replace and is_vague(error):
                return Exists("the name is taken")
            if found.kind == "folder":
                return EndpointError("a folder has that name")
        folder = posixpath.dirname(target) or "."
        if await self._is_absent(folder):
            return Missing(f"there is no folder {printable(folder)}")
        if isinstance(error, NO_SUCH):
            if await self._look(source):
                return EndpointError(
                    f"the file is there, but the server cannot move it to {printable(folder)}"
                )
            return by_code(error)
        if full := await self._lack_of_space(target):
            return full
        if posixpath.dirname(source) != posixpath.dirname(target):
            return Unsupported(f"{by_code(error)}. The two folders may be on different file systems.")
        return by_code(error)

    async def _lack_of_space(self, path: str) -> EndpointError | None:
        try:
            folder = self._encode(posixpath.dirname(path) or ".")
            return lack_of_space(await self._ask(self._client.statvfs, folder))
        except SFTPError:
            return None

    async def _find_in_listing(self, path: str) -> Entry:
        folder, name = posixpath.split(path)
        if name in ("", ".", ".."):
            return Entry(name, kind="folder")
        for entry in await self.list(folder or "."):
            if entry.name == name:
                return entry
        raise Missing("no such file")

    async def _presence(self, path: str) -> Entry | EndpointError:
        try:
            return await self.stat(path)
        except Passing:
            raise
        except EndpointError as error:
            return error

    async def _look(self, path: str) -> Entry | None:
        """What is seen to be there. None does not mean absent."""
        found = await self._presence(path)
        return found if isinstance(found, Entry) else None

    async def _is_absent(self, path: str) -> bool:
        return isinstance(await self._presence(path), Missing)

    async def _is_taken(self, path: str) -> bool:
        """As sure as it can be made, since some servers replace on a plain rename."""
        found = await self._presence(path)
        if isinstance(found, Denied):
            with suppress(Missing, Denied, Unsupported):
                found = await self._find_in_listing(path)
        return isinstance(found, Entry)

    async def _simply(self, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        try:
            return await self._ask(request, *arguments)
        except SFTPError as error:
            raise by_code(error) from None

    def _encode(self, path: str) -> bytes:
        if "\0" in path:  # OpenSSH would hang up, and others would cut the name short
            raise EndpointError("a name cannot hold NUL")
        try:
            return path.encode(self._encoding, "surrogateescape")
        except UnicodeEncodeError as error:
            raise EndpointError(
                f"'{printable(path[error.start])}' does not exist in {self._encoding}. Rename the file, or"
                " change 'name_encoding'."
            ) from None


class _NoExclusiveOpen(Unsupported):
    pass


def _entry(name: str, attrs: asyncssh.SFTPAttrs, ls_line: bytes = b"") -> Entry:
    if (attrs.permissions or 0) & 0o170000:
        kind = _KINDS.get(attrs.type, "other")
    else:
        kind = _KINDS_IN_LS.get(ls_line[:2], "file")
    return Entry(name, attrs.size, None if attrs.mtime is None else attrs.mtime * 10**9, kind)


def _midway(error: SFTPError, guess: str = "") -> EndpointError:
    """Once a file is open, no code means that it is missing, or that its name is taken."""
    if isinstance(error, DENIED):
        return by_code(error)
    return EndpointError(f"the server failed partway, saying '{reason_of(error)}'.{guess}")
