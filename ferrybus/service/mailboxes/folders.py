"""What an account can name: `/in` and `/out`, and the plain files and folders below them."""

import errno
import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ferrybus.foundation.names import OWN_PREFIX, name_of, why_unsafe
from ferrybus.transfer.source.selection import is_temporary

DRAFT_PREFIX = f"{OWN_PREFIX}upload-"  # of an upload that has yet to get its name
WITHDRAWN_PREFIX = f"{OWN_PREFIX}withdrawn-"  # of a finished upload that the partner has deleted
_LONGEST_PATH = 1024


class Refused(OSError):
    """Its reason is for the partner, so it has no local path."""


class Place(NamedTuple):
    path: str  # as the partner sees it
    side: str  # in, out, or empty for the top
    local: str

    @property
    def is_fixed(self) -> bool:
        return self.path.count("/") == 1

    @property
    def is_temporary(self) -> bool:
        return is_temporary(name_of(self.path))


def absolute(typed: str) -> str:
    return posixpath.normpath(f"/{typed.lstrip('/')}")


def is_hidden(side: str, name: str) -> bool:
    """What this side's transfers are working on. A partner who runs ferrybus has the opposite kind of names."""
    is_claim = name.startswith(OWN_PREFIX) and name.endswith(".claim")
    if side == "in":
        return is_claim or name.startswith((DRAFT_PREFIX, WITHDRAWN_PREFIX))
    return is_temporary(name) and not is_claim


class Folders:
    def __init__(self, roots: Mapping[str, Path]) -> None:
        self.roots = {side: str(path) for side, path in roots.items()}

    def locate(self, typed: str) -> Place:
        """Its last part need not exist. No part of it is a link, a device or a pipe."""
        if len(typed) > _LONGEST_PATH:
            raise Refused(errno.ENAMETOOLONG, "the path is too long")
        if (path := absolute(typed)) == "/":
            return Place(path, "", "")
        side, *names = path[1:].split("/")
        if side not in self.roots:
            raise Refused(errno.ENOENT, f"no such file or folder: there is only /{' and /'.join(self.roots)}")
        local = self.roots[side]
        for name in names:
            if why_unsafe(name) or is_hidden(side, name):
                raise Refused(errno.EACCES, "this name is not allowed")
            local = f"{local}/{name}"
            with suppress(FileNotFoundError):
                if not _is_plain(os.lstat(local)):
                    raise Refused(errno.EACCES, "this is not a plain file or folder")
        return Place(path, side, local)

    def status(self, place: Place) -> os.stat_result:
        return os.stat(place.local) if place.side else os.stat_result((stat.S_IFDIR, *[0] * 9))

    def entries(self, place: Place, *, withdrawn_too: bool = False) -> Iterator[tuple[str, os.stat_result]]:
        if not place.side:
            yield from ((side, os.stat(root)) for side, root in self.roots.items())
            return
        with os.scandir(place.local) as found:
            for entry in found:
                with suppress(FileNotFoundError):  # a transfer has just taken it
                    status = entry.stat(follow_symlinks=False)
                    is_wanted = withdrawn_too and entry.name.startswith(WITHDRAWN_PREFIX)
                    if _is_plain(status) and (is_wanted or not is_hidden(place.side, entry.name)):
                        yield entry.name, status

    def walk(self, top: Place) -> Iterator[tuple[Place, os.stat_result]]:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            with suppress(*([] if folder is top else [FileNotFoundError, PermissionError])):
                for name, status in self.entries(folder, withdrawn_too=True):
                    place = Place(f"{folder.path}/{name}", top.side, f"{folder.local}/{name}")
                    yield place, status
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(place)


def _is_plain(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
