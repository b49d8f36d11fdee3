"""Giving a new local file its mode and group, before it holds a byte. Every call here blocks."""

import os
import stat
import sys
from contextlib import suppress

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.permissions import OWNER_WRITES, Permissions

_ACL = "system.posix_acl_access"


def open_with(path: str, flags: int, wanted: Permissions) -> int:
    """`os.open`, for which `wanted` counts only if the file is new or is being resumed."""
    if not flags & os.O_CREAT:
        try:
            return os.open(path, flags)
        except PermissionError:
            if wanted.original is None or wanted.original & OWNER_WRITES:
                raise
            return _reopen_read_only_copy(path, flags)
    old = _regular_file(wanted.replaces) if wanted.replaces else None
    if old is None and wanted.exact is None:
        return os.open(path, flags, 0o666 if wanted.original is None else wanted.original | stat.S_IRUSR)
    descriptor = os.open(path, flags, 0o600)
    try:
        mode = wanted.exact
        if old and wanted.replaces:
            new = _take_owner(descriptor, old)
            if mode is None:
                mode = _inherited_mode(wanted.replaces, old, new)
                _copy_acl(wanted.replaces, descriptor)
        assert mode is not None
        if stat.S_IMODE(os.fstat(descriptor).st_mode) != mode:
            _set_mode(descriptor, mode, required=wanted.exact is not None)
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _reopen_read_only_copy(path: str, flags: int) -> int:
    """To resume it."""
    reader = os.open(path, flags & ~os.O_WRONLY)
    try:
        mode = stat.S_IMODE(os.fstat(reader).st_mode)
        os.fchmod(reader, mode | OWNER_WRITES)
        try:
            return os.open(path, flags)
        finally:
            os.fchmod(reader, mode)
    finally:
        os.close(reader)


def _regular_file(path: str) -> os.stat_result | None:
    with suppress(FileNotFoundError):
        if stat.S_ISREG((status := os.lstat(path)).st_mode):
            return status
    return None


def _take_owner(descriptor: int, old: os.stat_result) -> os.stat_result:
    """As far as this account may: only root gives a file away, and others only to a group that they are in."""
    for owner in (old.st_uid, -1):
        with suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    return os.fstat(descriptor)


def _inherited_mode(path: str, old: os.stat_result, new: os.stat_result) -> int:
    """Refuses where the old mode would let the wrong people read, or shut out the only one who could."""
    mode = old.st_mode & 0o777
    if new.st_gid != old.st_gid:
        if mode & stat.S_IRGRP and not mode & stat.S_IROTH:
            raise EndpointError(
                f"only the group {old.st_gid} may read {path}, and this account cannot give a file to it. "
                "Add the account to that group, or set 'mode' on the destination."
            )
        mode = mode & ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    if new.st_uid != old.st_uid and not mode & (stat.S_IRGRP | stat.S_IROTH):
        raise EndpointError(
            f"only the user {old.st_uid} may read {path}, and this account cannot give a file away. "
            "Set 'mode' on the destination."
        )
    return mode


def _copy_acl(path: str, descriptor: int) -> None:
    """With an ACL, the mode's group bits are only its mask. Alone they would open the file to the group."""
    if sys.platform == "linux":
        with suppress(OSError):  # it has none, and nor must the new one from its folder
            os.removexattr(descriptor, _ACL)
        with suppress(OSError):
            os.setxattr(descriptor, _ACL, os.getxattr(path, _ACL))


def _set_mode(descriptor: int, mode: int, *, required: bool) -> None:
    try:
        os.fchmod(descriptor, mode)
    except OSError as error:  # as on a share whose modes are fixed by its mount
        if required:
            raise EndpointError(
                f"its mode cannot be set there: {error.strerror}. Remove 'mode' from the destination."
            ) from error
