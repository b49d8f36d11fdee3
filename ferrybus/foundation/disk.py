"""Durable acts on the local disk."""

import ctypes
import errno
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

_LOOK_AND_RENAME = threading.Lock()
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


def start_writing(descriptor: int, offset: int, length: int) -> None:
    """Set the disk to work on a stretch now, so that the sync at the end has less to wait for. Only a hint."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.posix_fadvise(descriptor, offset, length, os.POSIX_FADV_DONTNEED)


def sync_folder(path: str | os.PathLike[str]) -> bool:
    """Make the folder's entries durable. False where that is not possible, as in a write-only folder."""
    _sync_the_way_to(os.path.abspath(path))
    return _sync_entries(path)


@lru_cache(4096)
def _sync_the_way_to(folder: str) -> None:
    """Once in a process: whoever made the folder, or one above it, may have been killed before syncing its parent."""
    if not os.path.ismount(real := os.path.realpath(folder)):
        _sync_the_way_to(parent := os.path.dirname(real))
        _sync_entries(parent)


def _sync_entries(path: str | os.PathLike[str]) -> bool:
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


def write_whole(path: Path, draft: Path, content: bytes, mode: int = 0o666) -> None:
    """By way of a `draft` that must not exist. After a power cut, `path` is as it was or has all of `content`."""
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
        file.flush()
        sync(file.fileno())
    os.replace(draft, path)
    sync_folder(path.parent)


def store_key(path: Path, key: bytes) -> None:
    """For its owner alone. If another process was quicker, that one's key stays."""
    draft, whole = (path.with_suffix(f".{os.urandom(4).hex()}.partial") for _ in range(2))
    make_folders(path.parent, 0o700)
    write_whole(whole, draft, key, 0o600)
    with suppress(FileExistsError):
        move_without_replacing(str(whole), str(path))
    whole.unlink(missing_ok=True)
    sync_folder(path.parent)


def rename_without_replacing(source: str, target: str) -> None:
    """In one step. Raise FileExistsError, and change nothing, if `target` exists.

    NFS and some FUSE mounts have no such rename. There we look first, and a file that another process creates
    in between is replaced. Link and unlink would be worse: a kill between them publishes a file twice.
    """
    if not _rename_exclusively(source, target):
        with _LOOK_AND_RENAME:
            if os.path.lexists(target):
                raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
            os.rename(source, target)


def move_without_replacing(source: str, target: str) -> None:
    """Never replaces where there are hard links, but a kill can leave the file under both names."""
    if _rename_exclusively(source, target):
        return
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in _NOT_SUPPORTED | {errno.EPERM}:
            raise
        rename_without_replacing(source, target)
    else:
        os.unlink(source)


def _rename_exclusively(source: str, target: str) -> bool:
    """False where the file system cannot."""
    rename = _exclusive_rename()
    if rename is None:
        return False
    if (code := rename(os.fsencode(source), os.fsencode(target))) == 0:
        return True
    if code in _NOT_SUPPORTED:
        return False
    raise OSError(code, os.strerror(code), source)


@cache
def _exclusive_rename() -> Callable[[bytes, bytes], int] | None:
    """It returns 0, or the number of the error."""
    libc = ctypes.CDLL(None, use_errno=True)
    if sys.platform == "darwin":
        return lambda old, new: int(libc.renamex_np(old, new, _RENAME_EXCL) and ctypes.get_errno())
    if not hasattr(libc, "renameat2"):
        return None
    return lambda old, new: int(
        libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_NOREPLACE) and ctypes.get_errno()
    )
