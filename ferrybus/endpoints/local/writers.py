"""Whether a local file is open for writing. Linux refuses a read lease on such a file."""

import fcntl
import os
import signal
import sys
from functools import lru_cache

from ferrybus.endpoints import mounts

# On a network's file system the writer may be on another machine, and a refused lease means nothing.
_LOCAL_TYPES = frozenset(
    {
        "bcachefs",
        "btrfs",
        "exfat",
        "ext2",
        "ext3",
        "ext4",
        "f2fs",
        "ntfs3",
        "overlay",
        "tmpfs",
        "vfat",
        "xfs",
        "zfs",
    }
)


def has_writer(path: str) -> bool | None:
    """None if it cannot be told, as for another user's file without CAP_LEASE. It blocks."""
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except BlockingIOError:  # Samba holds a lease for a client that writes
        return True
    except OSError:
        return None
    try:
        if not _is_local(mounts.current(), os.path.dirname(path), os.fstat(descriptor).st_dev):
            return None
        # A writer that comes while we hold the lease causes a signal, and the usual one would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)  # a fork may have a copy of the descriptor
    except BlockingIOError:
        return True
    except OSError:
        return None
    finally:
        os.close(descriptor)
    return False


@lru_cache(64)
def _is_local(table: mounts.Table, folder: str, device: int) -> bool:
    """With the device in the key, a link that comes to lead elsewhere gets a new answer."""
    mount = table.holder(os.path.realpath(folder))
    return mount is not None and mount.type in _LOCAL_TYPES
