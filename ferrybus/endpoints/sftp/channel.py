"""SFTP's requests. Each is sent when it is made, and gives a future as `Wire.request` does."""

import struct
from asyncio import Future
from typing import TypeVar

import asyncssh
from asyncssh import SFTPAttrs, SFTPVFSAttrs, constants

from ferrybus.endpoints.sftp import answers
from ferrybus.endpoints.sftp.answers import ATTRIBUTES, DONE, HANDLE, NUMBER, Attributes, Expected, Name
from ferrybus.endpoints.sftp.extensions import is_openssh
from ferrybus.endpoints.sftp.wire import Bytes, Wire, failed

T = TypeVar("T")
Names = list[Name]

SMALL_BLOCK = 32 * 1024  # every server must take this much in one request
_NO_ATTRIBUTES = NUMBER.pack(0)
_FIRST_HANDLE = NUMBER.pack(0)  # on OpenSSH
_RANGE = struct.Struct(">QI")


def _string(value: bytes) -> bytes:
    return NUMBER.pack(len(value)) + value


class Channel:
    def __init__(self, wire: Wire, extensions: dict[bytes, bytes], *, may_foresee: bool) -> None:
        self.wire = wire
        self.open_files = 0
        self._extensions = extensions
        self.openssh = is_openssh(extensions)
        self.foresees = may_foresee and self.openssh and b"fsync@openssh.com" in extensions
        self.next_handle = _FIRST_HANDLE if self.foresees else None
        """OpenSSH gives out the handle that was closed last, so requests on it can follow the open at once.

        It is free, as nothing was opened since. So if the open's answer differs, they have touched nothing.
        """
        self.limits = self._extended(b"limits@openssh.com", b"1", answers.LIMITS)

    @property
    def longest_block(self) -> int:
        if not self.limits.done() or self.limits.exception():
            return SMALL_BLOCK
        limits = self.limits.result()
        return max(SMALL_BLOCK, min(limits.max_read_len, limits.max_write_len))

    def stop_foreseeing(self) -> None:
        self.foresees, self.next_handle = False, None

    def open(self, path: bytes, flags: int, mode: int | None = None) -> Future[bytes]:
        self.next_handle = None
        attributes = _NO_ATTRIBUTES if mode is None else SFTPAttrs(permissions=mode).encode(answers.VERSION)
        return self.wire.request(constants.FXP_OPEN, HANDLE, _string(path) + NUMBER.pack(flags) + attributes)

    def read(self, handle: bytes, offset: int, length: int) -> Future[memoryview]:
        """Empty at the end of the file."""
        return self.wire.request(
            constants.FXP_READ, answers.DATA, _string(handle) + _RANGE.pack(offset, length)
        )

    def write(self, handle: bytes, offset: int, block: Bytes) -> Future[None]:
        place = _string(handle) + _RANGE.pack(offset, len(block))
        return self.wire.request(constants.FXP_WRITE, DONE, place, block)

    def fsync(self, handle: bytes) -> Future[None]:
        return self._extended(b"fsync@openssh.com", b"1", DONE, handle)

    def fstat(self, handle: bytes) -> Future[Attributes]:
        return self.wire.request(constants.FXP_FSTAT, ATTRIBUTES, _string(handle))

    def close(self, handle: bytes) -> Future[None]:
        if self.foresees:
            self.next_handle = handle
        return self.wire.request(constants.FXP_CLOSE, DONE, _string(handle))

    def opendir(self, path: bytes) -> Future[bytes]:
        self.next_handle = None
        return self.wire.request(constants.FXP_OPENDIR, HANDLE, _string(path))

    def readdir(self, handle: bytes) -> Future[Names]:
        """Fails with SFTPEOFError after the last name."""
        return self.wire.request(constants.FXP_READDIR, answers.NAMES, _string(handle))

    def stat(self, path: bytes) -> Future[Attributes]:
        return self.wire.request(constants.FXP_STAT, ATTRIBUTES, _string(path))

    def lstat(self, path: bytes) -> Future[Attributes]:
        return self.wire.request(constants.FXP_LSTAT, ATTRIBUTES, _string(path))

    def realpath(self, path: bytes) -> Future[Names]:
        return self.wire.request(constants.FXP_REALPATH, answers.NAMES, _string(path))

    def statvfs(self, path: bytes) -> Future[SFTPVFSAttrs]:
        return self._extended(b"statvfs@openssh.com", b"2", answers.DISK, path)

    def set_times(self, path: bytes, seconds: int) -> Future[None]:
        return self.set_attributes(path, SFTPAttrs(atime=seconds, mtime=seconds))

    def set_attributes(self, path: bytes, attributes: SFTPAttrs) -> Future[None]:
        return self.wire.request(
            constants.FXP_SETSTAT, DONE, _string(path) + attributes.encode(answers.VERSION)
        )

    def ownership(self, path: bytes) -> Future[SFTPAttrs]:
        """`stat`, with the owner and group too."""
        return self.wire.request(constants.FXP_STAT, answers.OWNERSHIP, _string(path))

    def rename(self, source: bytes, target: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_RENAME, DONE, _string(source) + _string(target))

    def posix_rename(self, source: bytes, target: bytes) -> Future[None]:
        return self._extended(b"posix-rename@openssh.com", b"1", DONE, source, target)

    def remove(self, path: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_REMOVE, DONE, _string(path))

    def mkdir(self, path: bytes) -> Future[None]:
        return self.wire.request(constants.FXP_MKDIR, DONE, _string(path) + _NO_ATTRIBUTES)

    def _extended(self, name: bytes, version: bytes, expected: Expected[T], *arguments: bytes) -> Future[T]:
        if self._extensions.get(name) != version:
            return failed(asyncssh.SFTPOpUnsupported(f"it has no {name.decode()}"))
        return self.wire.request(constants.FXP_EXTENDED, expected, b"".join(map(_string, (name, *arguments))))
