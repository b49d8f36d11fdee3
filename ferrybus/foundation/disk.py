"""Durable acts on the local disk."""

import ctypes
import errno
import os
import sys
from collections.abc import Callable
from functools import cache

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1  # Linux
_RENAME_EXCL = 4  # macOS
_NOT_SUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


def sync(descriptor: int) -> bool:
    """Flush to stable storage. False where the file system has no such thing."""
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _NOT_SUPPORTED:
            raise
        return False
    return True


def sync_folder(path: str | os.PathLike[str]) -> bool:
    """Make the folder's entries durable. False where that is not possible, as in a write-only folder."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except PermissionError:
        return False
    try:
        return sync(descriptor)
    finally:
        os.close(descriptor)


def make_folders(path: str | os.PathLike[str], mode: int = 0o777) -> None:
    """Create a folder and its parents so that they survive a power cut. `mode` is for the last one."""
    if os.path.isdir(path):
        return
    parent = os.path.dirname(os.path.abspath(path))
    make_folders(parent)
    try:
        os.mkdir(path, mode)
    except FileExistsError:
        if not os.path.isdir(path):
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path)) from None
    sync_folder(parent)


def rename_without_replacing(source: str, target: str) -> None:
    """Raise FileExistsError, and change nothing, if `target` exists."""
    exclusive_rename = _exclusive_rename()
    if exclusive_rename:
        if exclusive_rename(os.fsencode(source), os.fsencode(target)) == 0:
            return
        code = ctypes.get_errno()
        if code not in _NOT_SUPPORTED:
            raise OSError(code, os.strerror(code), source)
    # NFS and some FUSE mounts lack the flag. A hard link never replaces either.
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NOT_SUPPORTED | {errno.EPERM}:
            raise
        if os.path.lexists(target):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target) from None
        os.rename(source, target)
    else:
        try:
            os.unlink(source)
        except FileNotFoundError:
            pass
        except OSError as error:
            # The new name is out, so this must not pass for a refusal, which means that nothing happened.
            raise OSError(errno.EIO, f"the old name stayed ({error.strerror})", source) from error


@cache
def _exclusive_rename() -> Callable[[bytes, bytes], int] | None:
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        return lambda source, target: int(libc.renamex_np(source, target, _RENAME_EXCL))
    if not hasattr(libc, "renameat2"):
        return None
    return lambda source, target: int(libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_NOREPLACE))
