"""Reading a mailbox's files, and recording each that has been fetched whole from `/out`."""

import errno
import os
import stat
from typing import NamedTuple

from ferrybus.bus.event_types import MailboxEvent
from ferrybus.service.mailboxes.coverage import Coverage
from ferrybus.service.mailboxes.folders import Place, Refused
from ferrybus.service.mailboxes.records import Record, Visitor, file_event

_MOST_UNFINISHED = 2000  # more than an account can have open


class Download(NamedTuple):
    place: Place
    descriptor: int
    size: int
    version: tuple[int, ...]


def open_download(place: Place) -> Download:
    if place.is_fixed or not stat.S_ISREG(os.lstat(place.local).st_mode):
        raise Refused(errno.EISDIR, "this is a folder")
    status = os.fstat(descriptor := os.open(place.local, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK))
    version = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
    return Download(place, descriptor, status.st_size, version)


class Downloads:
    """It counts by file and not by handle, since a client may resume, or fetch parts side by side."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._sent: dict[tuple[int, ...], Coverage] = {}

    def read(self, download: Download, offset: int, length: int) -> bytes:
        block = os.pread(download.descriptor, length, offset)
        if block and download.place.side == "out":
            (sent := self._sent.pop(download.version, None) or Coverage()).add(offset, block)
            if not sent.is_scattered:
                self._sent[download.version] = sent
            if len(self._sent) > _MOST_UNFINISHED:
                del self._sent[next(iter(self._sent))]
        return block

    async def close(self, download: Download, visitor: Visitor, *, by_client: bool) -> None:
        """lftp hangs up without closing its last file, so a download counts once all of it has been sent."""
        place, descriptor, size, version = download
        try:
            if place.side == "out" and (sent := self._sent.get(version) or Coverage()).is_whole(size):
                self._sent.pop(version, None)
                data = {"size": size, "sha256": await sent.sha256(descriptor), "closed": by_client}
                message = f"downloaded by {visitor}{'' if by_client else ', who left without closing it'}"
                await self._record(file_event(MailboxEvent.DOWNLOADED, place, visitor, message, data))
        finally:
            os.close(descriptor)
