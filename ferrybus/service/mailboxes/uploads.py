"""An upload on its way. It is written to a hidden draft, which only `Mailbox.finish` gives a name."""

import errno
import os
from contextlib import suppress

from ferrybus.bus.events import new_event_id
from ferrybus.foundation import disk
from ferrybus.service.mailboxes.coverage import Coverage
from ferrybus.service.mailboxes.folders import DRAFT_PREFIX, Place, Refused
from ferrybus.service.mailboxes.records import Visitor
from ferrybus.service.mailboxes.room import LEAST_SIZE, Room

_WRITE_BACK_EVERY = 8 * 2**20


class Upload:
    def __init__(self, root: str, place: Place, visitor: Visitor, room: Room, size: int | None) -> None:
        """`size` is what the client has announced."""
        self.id, self.place, self.visitor, self.announced = new_event_id(), place, visitor, size
        self.draft = f"{root}/{DRAFT_PREFIX}{self.id}"
        self.written = Coverage()
        self.modified: int | None = None  # the time that the client asks for
        self.fault: OSError | None = None  # once it has one, it can never become a file
        self._room, self._taken, self._written_back = room, max(size or 0, LEAST_SIZE), 0
        room.take(self._taken)
        try:
            self.descriptor = os.open(self.draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError:
            room.give_back(self._taken)
            raise

    def write(self, offset: int, block: bytes | memoryview) -> None:
        if self.fault:
            raise self.fault.with_traceback(None)
        try:
            if (more := offset + len(block) - self._taken) > 0:
                self._room.take(more)
                self._taken += more
            done = 0
            while done < len(block):
                done += os.pwrite(self.descriptor, block[done:], offset + done)
            self.written.add(offset, block)
            if self.written.is_scattered:
                raise Refused(errno.EINVAL, "the upload has too many gaps")
        except OSError as error:
            self.fault = error
            raise
        if (length := offset - self._written_back) >= _WRITE_BACK_EVERY and not self.written.unhashed:
            disk.start_writing(self.descriptor, self._written_back, length)
            self._written_back = offset

    def resize(self, size: int) -> None:
        """scp writes over a file and then cuts it. Others announce the size before they write."""
        self.announced = size or None
        if size < self.written.end:
            os.ftruncate(self.descriptor, size)
            self.written.cut(size)

    def require_whole(self) -> None:
        size = self.written.end
        if self.fault:
            raise self.fault
        if not self.written.is_whole(size):
            raise Refused(errno.EINVAL, "the upload has a gap")
        if self.announced not in (None, size):
            raise Refused(errno.EINVAL, f"{size} bytes came, but {self.announced} were announced")

    def sync(self) -> None:
        if self.modified is not None:
            os.utime(self.descriptor, (self.modified, self.modified))
        disk.sync(self.descriptor)

    def close(self, *, keep_draft: bool) -> None:
        self._room.give_back(self._taken)
        with suppress(OSError):  # it is synced or unwanted, and the next start removes a draft that stays
            os.close(self.descriptor)
            if not keep_draft:
                os.unlink(self.draft)
