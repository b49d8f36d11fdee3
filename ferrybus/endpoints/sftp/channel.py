"""SFTP's requests. Each is sent when it is made, and gives a future as `Wire.request` does."""

from asyncio import Future
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

import asyncssh
from asyncssh import SFTPAttrs, SFTPName, SFTPVFSAttrs, constants
from asyncssh.packet import SSHPacket, String, UInt32, UInt64

from ferrybus.endpoints.sftp.wire import VERSION, Bytes, Expected, Wire, failed

if TYPE_CHECKING:
    from ferrybus.endpoints.sftp.session import Session

T = TypeVar("T")
Names = list[SFTPName[bytes]]

SMALL_BLOCK = 32 * 1024  # every server must take this much in one request
_NO_ATTRIBUTES = UInt32(0)


def _names(packet: SSHPacket) -> Names:
    return [SFTPName.decode(packet, VERSION) for _ in range(packet.get_uint32())]


_DONE: Expected[None] = Expected(constants.FXP_STATUS, lambda _: None)
_HANDLE = Expected(constants.FXP_HANDLE, SSHPacket.get_string)
_DATA = Expected(constants.FXP_DATA, SSHPacket.get_string, at_end=b"")
_NAMES = Expected(constants.FXP_NAME, _names)
_ATTRIBUTES = Expected(constants.FXP_ATTRS, partial(SFTPAttrs.decode, sftp_version=VERSION))
_DISK = Expected(constants.FXP_EXTENDED_REPLY, partial(SFTPVFSAttrs.decode, sftp_version=VERSION))
_LIMITS = Expected(constants.FXP_EXTENDED_REPLY, asyncssh.SFTPLimits.decode)


class Channel:
    def __init__(self, session: "Session", wire: Wire, extensions: dict[bytes, bytes]) -> None:
        self.session = session
        self.wire = wire
        self.open_files = 0
        self._extensions = extensions
        self.limits = self._extended(b"limits@openssh.com", b"1", _LIMITS)

    @classmethod
    async def start(cls, session: "Session", connection: asyncssh.SSHClientConnection) -> Self:
        wire = Wire(session)
        await connection.create_session(lambda: wire, subsystem="sftp", encoding=None)
        return cls(session, wire, await wire.greet())

    @property
    def longest_block(self) -> int:
        if not self.limits.done() or self.limits.exception():
            return SMALL_BLOCK
        limits = self.limits.result()
        return max(SMALL_BLOCK, min(limits.max_read_len, limits.max_write_len))

    def open(self, path: bytes, flags: int) -> Future[bytes]:
        return self.wire.request(constants.FXP_OPEN, _HANDLE, String(path), UInt32(flags), _NO_ATTRIBUTES)

    def read(self, handle: bytes, offset: int, length: int) -> Future[bytes]:
        """Empty at the end of the file."""
        return self.wire.request(constants.FXP_READ, _DATA, String(handle), UInt64(offset), UInt32(length))

    def write(self, handle: bytes, offset: int, block: Bytes) -> Future[None]:
        place = String(handle) + UInt64(offset) + UInt32(len(block))
        return self.wire.request(constants.FXP_WRITE, _DONE, place, block)

    def fsync(self, handle: bytes) -> Future[None]:
        return self._extended(b"fsync@openssh.com", b"1", _DONE, handle)

    def fstat(self, handle: bytes) -> Future[SFTPAttrs]:
        return self.wire.request(constants.FXP_FSTAT, _ATTRIBUTES, String(handle))

    def close(self, handle: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_CLOSE, _DONE, String(handle))

    def opendir(self, path: bytes) -> Future[bytes]:
        return self.wire.request(constants.FXP_OPENDIR, _HANDLE, String(path))

    def readdir(self, handle: bytes) -> Future[Names]:
        """Fails with SFTPEOFError after the last name."""
        return self.wire.request(constants.FXP_READDIR, _NAMES, String(handle))

    def stat(self, path: bytes) -> Future[SFTPAttrs]:
        return self.wire.request(constants.FXP_STAT, _ATTRIBUTES, String(path))

    def lstat(self, path: bytes) -> Future[SFTPAttrs]:
        return self.wire.request(constants.FXP_LSTAT, _ATTRIBUTES, String(path))

    def statvfs(self, path: bytes) -> Future[SFTPVFSAttrs]:
        return self._extended(b"statvfs@openssh.com", b"2", _DISK, path)

    def set_times(self, path: bytes, seconds: int) -> Future[None]:
        times = SFTPAttrs(atime=seconds, mtime=seconds).encode(VERSION)
        return self.wire.request(constants.FXP_SETSTAT, _DONE, String(path), times)

    def rename(self, source: bytes, target: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_RENAME, _DONE, String(source), String(target))

    def posix_rename(self, source: bytes, target: bytes) -> Future[None]:
        return self._extended(b"posix-rename@openssh.com", b"1", _DONE, source, target)

    def remove(self, path: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_REMOVE, _DONE, String(path))

    def mkdir(self, path: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_MKDIR, _DONE, String(path), _NO_ATTRIBUTES)

    def _extended(self, name: bytes, version: bytes, expected: Expected[T], *arguments: bytes) -> Future[T]:
        if self._extensions.get(name) != version:
            return failed(asyncssh.SFTPOpUnsupported(f"it has no {name.decode()}"))
        return self.wire.request(constants.FXP_EXTENDED, expected, *map(String, (name, *arguments)))
