"""Open files of this machine. Every call here blocks."""

import errno
import os
import stat

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.local.modes import open_with
from ferrybus.endpoints.permissions import SYSTEM_DEFAULT, Permissions
from ferrybus.foundation import disk
from ferrybus.foundation.headroom import room_for

_STRETCH = 8 * 2**20


class Handle:
    """It keeps its descriptor, as one that a thread returned would be lost to a cancellation."""

    __slots__ = ("_descriptor", "_flags", "_offset", "_path", "_permissions", "_unstarted")

    def __init__(self, path: str, flags: int, offset: int, permissions: Permissions = SYSTEM_DEFAULT) -> None:
        self._path, self._flags, self._offset, self._permissions = path, flags, offset, permissions
        self._descriptor, self._unstarted = -1, 0

    def open(self) -> None:
        """Others can write in these folders. A link must not redirect us, and a pipe must not hang us."""
        try:
            self._descriptor = open_with(
                self._path, self._flags | os.O_NOFOLLOW | os.O_NONBLOCK, self._permissions
            )
        except OSError as error:
            if error.errno == errno.ENXIO or (error.errno == errno.ELOOP and os.path.islink(self._path)):
                raise EndpointError("it is not a regular file") from None
            raise
        if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            raise EndpointError("it is not a regular file")
        if self._offset and self._flags & os.O_WRONLY:
            os.lseek(self._descriptor, self._offset, os.SEEK_SET)

    def close(self) -> None:
        spent, self._descriptor = self._descriptor, -1
        if spent >= 0:
            os.close(spent)

    def read(self, length: int) -> tuple[bytes, bool]:
        """The next bytes, and whether they are the last. Then the file is closed."""
        if self._descriptor < 0:
            self.open()
        chunk = os.pread(self._descriptor, length, self._offset)
        self._offset += len(chunk)
        # Looking for the end here saves a small file a second trip to a thread.
        if len(chunk) == length or os.pread(self._descriptor, 1, self._offset):
            return chunk, False
        self.close()
        return chunk, True

    def write(self, data: bytes) -> None:
        with room_for(len(data), self._descriptor):
            written = os.write(self._descriptor, data)
            while written < len(data):
                written += os.write(self._descriptor, memoryview(data)[written:])
        self._unstarted += len(data)
        if self._unstarted >= _STRETCH:
            self.start_writing()

    def start_writing(self) -> None:
        end = os.lseek(self._descriptor, 0, os.SEEK_CUR)
        disk.start_writing(self._descriptor, end - self._unstarted, self._unstarted)
        self._unstarted = 0

    def finish(self) -> int:
        """Sync and close. Returns the size."""
        disk.sync(self._descriptor)
        size = os.fstat(self._descriptor).st_size
        self.close()
        return size
