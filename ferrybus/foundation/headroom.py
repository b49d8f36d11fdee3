"""Keeping a little space on the log's disk. Else files in flight could fill it, and none could even be given up."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SPARED = 8 * 2**20  # SQLite's write-ahead log grows to half of this
_PLENTY = 512 * 2**20  # more than all threads together write between a look and its write
_log_devices: set[int] = set()
_one_at_a_time = threading.Lock()


def keep_on_disk_of(folder: str | os.PathLike[str]) -> None:
    with suppress(OSError):
        _log_devices.add(os.stat(folder).st_dev)


@contextmanager
def room_for(size: int, place: int | str | os.PathLike[str]) -> Iterator[None]:
    """Around a blocking write to a descriptor, or in a folder. It refuses as a full disk does."""
    if os.stat(place).st_dev not in _log_devices or _room(place) > _PLENTY + size:
        yield
        return
    with _one_at_a_time:
        if _room(place) < size:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        yield


def _room(place: int | str | os.PathLike[str]) -> float:
    disk = os.statvfs(place)
    if not disk.f_blocks:  # it does not say
        return float("inf")
    free = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return free * disk.f_frsize - min(_SPARED, disk.f_blocks * disk.f_frsize // 8)
