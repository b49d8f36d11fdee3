"""Reading and changing files, on one session."""

import posixpath
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, suppress

import asyncssh
from asyncssh import FXF_APPEND, FXF_CREAT, FXF_EXCL, FXF_READ, FXF_TRUNC, FXF_WRITE, SFTPError

from ferrybus.endpoints import permissions
from ferrybus.endpoints.errors import Denied, EndpointError, Exists, Missing, Unsupported
from ferrybus.endpoints.offset_trial import is_scratch
from ferrybus.endpoints.sftp import modes
from ferrybus.endpoints.sftp.causes import (
    NOT_A_FILE,
    lack_of_space,
    midway,
    why_not_opened,
    why_not_renamed,
    why_not_stored,
    why_taken,
)
from ferrybus.endpoints.sftp.foreseen import in_one_go, peek, read_small, write_small
from ferrybus.endpoints.sftp.handles import Handles
from ferrybus.endpoints.sftp.refusals import DENIED, NO_SUCH, by_code, is_vague, simply
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.endpoints.sftp.streams import was_synced
from ferrybus.endpoints.sftp.stripes import Stripes
from ferrybus.endpoints.sftp.view import View, entry_of
from ferrybus.foundation.grouping import Grouper
from ferrybus.foundation.names import OWN_PREFIX, name_of
from ferrybus.foundation.text import printable


class Folders:
    def __init__(self, session: SftpSession) -> None:
        self.session = session
        self._handles = Handles(session)
        self.view = View(session, self._handles)
        self._parent_syncs: dict[str, Grouper[None, bool]] = {}

    async def read(
        self, path: str, offset: int, size: int | None, read_ahead: int | None
    ) -> AsyncGenerator[bytes, None]:
        opened, name = False, self.view.encode(path)
        if content := await read_small(self.session, name, offset, size):
            yield content
            return
        try:
            async with self._handles.open(name, FXF_READ) as file:
                opened = True
                async with aclosing(file.read(offset, size, read_ahead)) as pieces:
                    async for piece in pieces:
                        yield piece
        except SFTPError as error:
            if not opened:
                raise await why_not_opened(self.view, error, path) from None
            found = await self.view.look(path)  # OpenSSH opens a folder, and fails only at reading it
            raise EndpointError(NOT_A_FILE) if found and found.kind == "folder" else midway(error) from None

    async def write(
        self, path: str, chunks: AsyncIterator[bytes], replace: bool, *, striped: bool = False
    ) -> int | None:
        flags = FXF_WRITE | FXF_CREAT | FXF_TRUNC
        if replace:
            return await self._store(path, chunks, flags)
        if self.session.openssh:
            return await self._store(path, chunks, flags | FXF_EXCL, striped=striped)
        # Some servers ignore the flag. ProFTPD obeys it, and nobody else makes a name like our own.
        if not (self.session.keeps_order and _is_own(path)) and await self.view.look(path):
            raise Exists("the name is taken")
        try:
            return await self._store(path, chunks, flags | FXF_EXCL)
        except _NoExclusiveOpen:
            return await self._store(path, chunks, flags)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        # Some servers obey only the flag and others only the offset, so both must be right.
        end = self.session.start(self._end_of(path))
        # OpenSSH's open changes nothing, so it need not wait for the look.
        await self._store(path, chunks, FXF_WRITE | FXF_APPEND, end if self.session.openssh else await end)

    async def _end_of(self, path: str) -> int:
        found = await self.view.stat(path)
        if found.kind != "file":
            raise EndpointError(NOT_A_FILE)
        if found.size is None:
            raise Unsupported("the server does not tell the file's size, which appending needs")
        return found.size

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        return await self._store(path, chunks, FXF_WRITE, offset, striped=True)

    async def rename(self, source: str, target: str, replace: bool) -> None:
        if not (replace or self.session.openssh) and await self.view.is_taken(target):
            raise Exists("the name is taken")
        request = self.view.channel.posix_rename if replace else self.view.channel.rename
        try:
            await request(self.view.encode(source), self.view.encode(target))
        except SFTPError as error:
            if isinstance(error, DENIED) and self.session.openssh:
                # Empty paths name nothing, so only a ban on the request itself denies them too.
                with suppress(Missing):
                    try:
                        await simply(request(b"", b""))
                    except Denied:
                        raise Unsupported("the server does not allow this kind of rename") from None
            raise await why_not_renamed(self.view, error, source, target, replace) from None

    async def remove(self, path: str) -> None:
        try:
            await self.view.channel.remove(self.view.encode(path))
        except SFTPError as error:
            # OpenSSH's "no such file" is true enough here. Others say it of what they will not remove.
            if is_vague(error) or (isinstance(error, NO_SUCH) and not self.session.openssh):
                if await self.view.is_absent(path):
                    raise Missing("no such file") from None
                if isinstance(error, NO_SUCH) and await self.view.look(path):
                    raise EndpointError("the file is there, but the server will not remove it") from None
            raise by_code(error) from None

    async def make_folder(self, path: str) -> None:
        parent = posixpath.dirname(path) or "."
        try:
            await self.view.channel.mkdir(self.view.encode(path))  # mostly it is all that is missing
        except SFTPError:
            if not await self._make_unless_there(path, parent):
                return
        self.view.note_readable(self.view.encode(path))
        # Folders that are made side by side share a sync.
        syncs = self._parent_syncs.setdefault(
            parent, Grouper(lambda _: self.sync_folder(parent), droppable=True)
        )
        try:
            await syncs.submit(None)
        finally:
            self._parent_syncs.pop(parent, None)

    async def _make_unless_there(self, path: str, parent: str) -> bool:
        try:
            attrs = await self.view.channel.stat(self.view.encode(path))
            if entry_of("", attrs, b"dr").kind == "folder":  # also if the server does not tell the kind
                return False
            raise EndpointError(f"{printable(path)} is not a folder")
        except SFTPError as error:
            hidden = isinstance(error, (*DENIED, asyncssh.SFTPOpUnsupported))
        if parent != path:
            await self.make_folder(parent)
        try:
            await self.view.channel.mkdir(self.view.encode(path))
        except SFTPError as error:
            # An account that cannot look cannot tell whether the folder is there. Writing to it will.
            if hidden or ((found := await self.view.look(path)) and found.kind == "folder"):
                return False
            raise await why_not_stored(self.view, error, path) from None
        return True

    async def sync_folder(self, path: str) -> bool:
        if not (self.session.openssh and self.session.settings.sync):
            return False
        opened, name = False, self.view.encode(path)
        try:
            channel = self.view.channel
            if name in self.view.readable and (
                done := await in_one_go(channel, name, FXF_READ, channel.fsync)
            ):
                opened = True
                return await was_synced(done[0])
            async with self._handles.open(name, FXF_READ) as folder:
                opened = True
                self.view.note_readable(name)
                return await folder.sync()
        except SFTPError as error:
            if opened:
                raise midway(error) from None
            if isinstance(error, NO_SUCH):
                raise by_code(error) from None
            return False

    async def set_modified(self, path: str, modified_ns: int) -> None:
        seconds = modified_ns // 10**9
        if not 0 <= seconds < 2**32:
            raise Unsupported("SFTP has no times before 1970 or after 2105")
        await simply(self.view.channel.set_times(self.view.encode(path), seconds))

    async def _store(
        self,
        path: str,
        chunks: AsyncIterator[bytes],
        flags: int,
        start: int | Awaitable[int] = 0,
        *,
        striped: bool = False,
    ) -> int | None:
        session, name, wanted = self.session, self.view.encode(path), permissions.requested.get()
        opened, content, seen = False, None, 0
        if striped and session.spares_pay:
            session.add_spares()  # they take two round trips
        # Elsewhere the open must come before the first chunk, since a refusal then shows that nothing was written.
        if flags & FXF_EXCL and _is_own(path) and self.view.channel.foresees and not striped:
            content, seen, chunks = await peek(chunks)
        try:
            if content is not None and (
                sent := await write_small(session, name, flags, wanted.on_a_server, content)
            ):
                opened = True
                size = await sent.outcome()
            else:
                async with (
                    session.expecting(seen),
                    self._handles.open(name, flags, wanted.on_a_server) as file,
                ):
                    opened, offset = True, start if isinstance(start, int) else await start
                    if striped and session.spares_pay:
                        size = await Stripes(session, file, name).write(chunks, offset)
                    else:
                        # Where offsets are ignored, a write must neither overtake one nor follow one that failed.
                        size = await file.write(chunks, offset, name, one_by_one=bool(flags & FXF_APPEND))
        except SFTPError as error:
            if opened:
                full = await lack_of_space(self.view, path) if is_vague(error) else None
                guess = "" if is_scratch(path) else " Its disk or the account's quota may be full."
                raise full or midway(error, guess) from None
            if flags & FXF_EXCL and isinstance(error, asyncssh.SFTPOpUnsupported):
                raise _NoExclusiveOpen(str(by_code(error))) from None
            if flags & FXF_EXCL and is_vague(error) and (taken := await why_taken(self.view, error, path)):
                raise taken from None
            raise await why_not_opened(self.view, error, path, writing=True) from None
        await modes.apply(self.view, path, wanted)
        return size


def _is_own(path: str) -> bool:
    return name_of(path).startswith(OWN_PREFIX)


class _NoExclusiveOpen(Unsupported):
    pass
