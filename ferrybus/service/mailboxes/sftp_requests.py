"""What each SFTP request does to a mailbox. Anything that is not here, such as a link, is refused."""

import errno
import os
import secrets
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from asyncssh import constants
from asyncssh.packet import SSHPacket, String, UInt64

from ferrybus.bus.store import LogError
from ferrybus.foundation.threads import in_thread
from ferrybus.service.mailboxes import sftp_packets as packets
from ferrybus.service.mailboxes.downloads import Download, open_download
from ferrybus.service.mailboxes.folders import Place, Refused, absolute
from ferrybus.service.mailboxes.interruptions import LONGEST_BLOCK, Blocks
from ferrybus.service.mailboxes.logins import Login
from ferrybus.service.mailboxes.sftp_packets import END, Answer, read_attributes, read_path
from ferrybus.service.mailboxes.uploads import Upload

EXTENSIONS = (b"posix-rename@openssh.com", b"fsync@openssh.com", b"limits@openssh.com")
LONGEST_PACKET = 2**20
MOST_HANDLES = 128
_MOST_HANDLES_OF_AN_ACCOUNT = 1024
_NAMES_AT_ONCE = 100

T = TypeVar("T")
Outcome = Answer | Awaitable[Answer | None] | None  # None is plain success


class Request(NamedTuple):
    paths: tuple[str, ...]  # it must wait for earlier requests about these
    act: Callable[[], Outcome]


@dataclass
class _Writing:
    upload: Upload
    appends: bool
    last_blocks: tuple[int, int] = 0, 0  # their sizes

    @property
    def place(self) -> Place:
        return self.upload.place


class _Listing(NamedTuple):
    place: Place
    entries: Iterator[tuple[str, os.stat_result]]


class Requests:
    """Of one SFTP channel."""

    def __init__(self, login: Login, client_version: str) -> None:
        self._mailbox, self._visitor = login.mailbox, login.visitor
        self._locate = login.mailbox.folders.locate
        self._handles: dict[bytes, _Writing | Download | _Listing] = {}
        self._blocks = Blocks(client_version)

    def parse(self, type: int, packet: SSHPacket) -> Request:
        kind: int | bytes = packet.get_string() if type == constants.FXP_EXTENDED else type
        if on_handle := _ON_HANDLE.get(kind):
            handle = packet.get_string()
            paths = (self._handles[handle].place.path,) if handle in self._handles else ()
            return Request(paths, partial(on_handle, self, handle, packet))
        if on_path := _ON_PATH.get(kind):
            path = absolute(read_path(packet))
            return Request((path,), lambda: on_path(self, self._locate(path), packet))
        if kind in (constants.FXP_RENAME, b"posix-rename@openssh.com"):
            old, new = absolute(read_path(packet)), absolute(read_path(packet))
            rename = self._mailbox.rename
            return Request((old, new), lambda: rename(self._locate(old), self._locate(new), self._visitor))
        if kind == b"limits@openssh.com":
            limits = LONGEST_PACKET, LONGEST_BLOCK, self._blocks.offer_size(), MOST_HANDLES
            return Request((), lambda: Answer(constants.FXP_EXTENDED_REPLY, b"".join(map(UInt64, limits))))
        return Request(
            (), lambda: packets.status(constants.FX_OP_UNSUPPORTED, "a mailbox does not offer this")
        )

    async def abandon(self, *, all_was_sent: bool) -> None:
        """The channel has ended."""
        while self._handles:
            opened = self._drop(next(iter(self._handles)))
            if isinstance(opened, _Writing):
                await self._mailbox.abandon(opened.upload, "the connection ended before the file was closed")
            elif isinstance(opened, Download) and all_was_sent:
                with suppress(LogError, OSError):
                    await self._mailbox.downloads.close(opened, self._visitor, by_client=False)
            elif isinstance(opened, Download):
                os.close(opened.descriptor)

    def _opened(self, handle: bytes, kind: type[T]) -> T:
        if not isinstance(opened := self._handles.get(handle), kind):
            raise Refused(errno.EBADF, "no such handle is open for this")
        return opened

    def _add(self, make: Callable[[], _Writing | Download | _Listing]) -> tuple[bytes, Answer]:
        if len(self._handles) >= MOST_HANDLES or self._mailbox.open_handles >= _MOST_HANDLES_OF_AN_ACCOUNT:
            raise Refused(errno.EMFILE, "too many files are open")
        self._handles[handle := secrets.token_bytes(8)] = make()
        self._mailbox.open_handles += 1
        return handle, Answer(constants.FXP_HANDLE, String(handle))

    def _drop(self, handle: bytes) -> object:
        opened = self._opened(handle, object)
        del self._handles[handle]
        self._mailbox.open_handles -= 1
        return opened

    def _upload_at(self, place: Place) -> Upload | None:
        """Only the channel that writes it can see it. Another might take it for a file, and resume it."""
        uploads = (each.upload for each in self._handles.values() if isinstance(each, _Writing))
        return next((each for each in uploads if each.place == place), None)

    def _open(self, place: Place, packet: SSHPacket) -> Outcome:
        flags, size = packet.get_uint32(), read_attributes(packet).size
        if not flags & constants.FXF_WRITE:
            return self._add(partial(open_download, place))[1]
        exists, appends = os.path.lexists(place.local), bool(flags & constants.FXF_APPEND)
        if exists and flags & constants.FXF_EXCL:
            raise Refused(errno.EEXIST, "this exists already")
        if not (exists or flags & constants.FXF_CREAT):
            raise Refused(errno.ENOENT, "no such file")
        is_resumed = exists and not flags & constants.FXF_TRUNC
        begin = partial(self._mailbox.begin, place, self._visitor, None if is_resumed else size or None)
        handle, answer = self._add(lambda: _Writing(begin(), appends))
        return self._resume(handle, answer) if is_resumed else answer

    async def _resume(self, handle: bytes, answer: Answer) -> Answer:
        """From a copy, so that the file under the temporary name stays as it is if this upload breaks."""
        upload = self._opened(handle, _Writing).upload
        try:
            with open(os.open(upload.place.local, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                while block := await in_thread(partial(file.read, LONGEST_PACKET)):
                    upload.write(upload.written.end, block)
        except OSError:
            self._drop(handle)
            await self._mailbox.abandon(upload, "it could not be resumed")
            raise
        return answer

    def _write(self, handle: bytes, packet: SSHPacket) -> None:
        writing = self._opened(handle, _Writing)
        offset, block = packet.get_uint64(), packet.get_string()
        writing.upload.write(writing.upload.written.end if writing.appends else offset, block)
        writing.last_blocks = writing.last_blocks[1], len(block)

    def _read(self, handle: bytes, packet: SSHPacket) -> Answer:
        offset, length = min(packet.get_uint64(), 2**62), min(packet.get_uint32(), LONGEST_BLOCK)
        block = self._mailbox.downloads.read(self._opened(handle, Download), offset, length)
        return Answer(constants.FXP_DATA, String(block)) if block else END

    def _close(self, handle: bytes, packet: SSHPacket) -> Outcome:
        opened = self._drop(handle)
        if isinstance(opened, Download):
            return self._mailbox.downloads.close(opened, self._visitor, by_client=True)
        return self._finish(opened) if isinstance(opened, _Writing) else None

    async def _finish(self, writing: _Writing) -> None:
        is_suspect = writing.upload.announced is None and self._blocks.is_last_full(*writing.last_blocks)
        await self._mailbox.finish(writing.upload, seems_interrupted=is_suspect)

    def _sync(self, handle: bytes, packet: SSHPacket) -> None:
        """Every change is synced before it is acknowledged, and an upload is nothing until its close."""
        self._opened(handle, object)

    def _status_of_handle(self, handle: bytes, packet: SSHPacket) -> Answer:
        opened = self._opened(handle, object)
        if isinstance(opened, _Listing):
            return self._status(opened.place, packet)
        file = opened.upload if isinstance(opened, _Writing) else self._opened(handle, Download)
        return packets.attributes(os.fstat(file.descriptor))

    def _status(self, place: Place, packet: SSHPacket) -> Answer:
        upload = self._upload_at(place)
        return packets.attributes(os.fstat(upload.descriptor) if upload else self._mailbox.status(place))

    def _change_handle(self, handle: bytes, packet: SSHPacket) -> None:
        self._change(self._opened(handle, _Writing).place, packet)

    def _change(self, place: Place, packet: SSHPacket) -> None:
        """Owners and modes are passed over."""
        asked = read_attributes(packet)
        if upload := self._upload_at(place):
            upload.modified = upload.modified if asked.mtime is None else asked.mtime
            if asked.size is not None:
                upload.resize(asked.size)
        elif asked.size not in (None, self._mailbox.status(place).st_size):
            raise Refused(errno.EACCES, "a file's size cannot be changed")
        else:
            self._mailbox.set_time(place, asked.mtime)

    def _open_folder(self, place: Place, packet: SSHPacket) -> Answer:
        if not stat.S_ISDIR(self._mailbox.folders.status(place).st_mode):
            raise Refused(errno.ENOTDIR, "this is not a folder")
        return self._add(lambda: _Listing(place, self._mailbox.folders.entries(place)))[1]

    def _read_folder(self, handle: bytes, packet: SSHPacket) -> Answer:
        entries = list(islice(self._opened(handle, _Listing).entries, _NAMES_AT_ONCE))
        return packets.listing(entries) if entries else END

    def _real_path(self, place: Place, packet: SSHPacket) -> Answer:
        return packets.one_name(place.path)

    def _remove(self, place: Place, packet: SSHPacket) -> Outcome:
        if upload := self._upload_at(place):  # a client that gives up may delete before it closes
            upload.fault = Refused(errno.ECANCELED, "the client deleted it")
            return None
        return self._mailbox.remove(place, self._visitor)

    def _make_folder(self, place: Place, packet: SSHPacket) -> Outcome:
        return self._mailbox.make_folder(place)

    def _remove_folder(self, place: Place, packet: SSHPacket) -> None:
        self._mailbox.remove_folder(place)


_ON_HANDLE: dict[int | bytes, Callable[[Requests, bytes, SSHPacket], Outcome]] = {
    constants.FXP_WRITE: Requests._write,
    constants.FXP_READ: Requests._read,
    constants.FXP_CLOSE: Requests._close,
    constants.FXP_FSTAT: Requests._status_of_handle,
    constants.FXP_FSETSTAT: Requests._change_handle,
    constants.FXP_READDIR: Requests._read_folder,
    b"fsync@openssh.com": Requests._sync,
}
_ON_PATH: dict[int | bytes, Callable[[Requests, Place, SSHPacket], Outcome]] = {
    constants.FXP_OPEN: Requests._open,
    constants.FXP_STAT: Requests._status,
    constants.FXP_LSTAT: Requests._status,
    constants.FXP_SETSTAT: Requests._change,
    constants.FXP_OPENDIR: Requests._open_folder,
    constants.FXP_REALPATH: Requests._real_path,
    constants.FXP_REMOVE: Requests._remove,
    constants.FXP_MKDIR: Requests._make_folder,
    constants.FXP_RMDIR: Requests._remove_folder,
}
