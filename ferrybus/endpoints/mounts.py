"""Which file system holds a local path. Only Linux tells; elsewhere no mount is known."""

import os
import posixpath
import re
import select
import threading
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from ferrybus.endpoints.errors import Unmounted
from ferrybus.foundation.names import path_below

_TABLE = "/proc/self/mountinfo"


class Mount(NamedTuple):
    id: str
    parent: str
    device: str
    root: str  # the folder of its file system that it shows
    point: str
    type: str

    def place_of(self, path: str) -> tuple[str, str]:
        return self.device, posixpath.join(self.root, path_below(self.point, path) or "").rstrip("/")


class Table:
    """The mounts at one moment."""

    def __init__(self, text: str = "") -> None:
        self.mounts = [_parse(line) for line in text.splitlines()]
        ids = {each.id for each in self.mounts}
        self._on: dict[str, list[Mount]] = {}  # by the mount that they lie on; the topmost under ""
        for each in self.mounts:
            self._on.setdefault(each.parent if each.parent in ids - {each.id} else "", []).append(each)
        self.holder = lru_cache(1024)(self._holder)

    def _holder(self, path: str) -> Mount | None:
        """`path` has no links in it."""
        holder, level = None, ""
        while above := [each for each in self._on.get(level, ()) if path_below(each.point, path) is not None]:
            mount = min(above, key=lambda each: len(each.point))
            # systemd binds a folder onto itself to make it writable, and autofs only stands in for a share.
            if mount.type != "autofs" and not (holder and holder.place_of(path) == mount.place_of(path)):
                holder = mount
            level = mount.id
        return holder

    def around(self, folder: str) -> dict[str, str]:
        """The type of each mount that holds the folder or a part of it, by mount point. Without the root's."""
        paths = [folder, *(each.point for each in self.mounts if path_below(folder, each.point))]
        return {each.point: each.type for each in map(self.holder, paths) if each and each.point != "/"}


def _parse(line: str) -> Mount:
    fields = [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in line.split(" ")]
    return Mount(fields[0], fields[1], fields[2], fields[3], fields[4], fields[fields.index("-", 6) + 1])


class _Watch:
    """The kernel flags an open table when it changes, so asking costs next to nothing."""

    def __init__(self) -> None:
        self._lock, self._changes = threading.Lock(), select.poll()
        self._changes.register(os.open(_TABLE, os.O_RDONLY), select.POLLPRI)
        self._table: Table | None = None

    def table(self) -> Table:
        with self._lock:
            if self._changes.poll(0) or self._table is None:
                self._table = None  # if the reading fails, the old table must not pass for new
                with open(_TABLE, "rb") as file:
                    self._table = Table(os.fsdecode(file.read()))
            return self._table


@lru_cache(1)
def _watch(process: int) -> _Watch | None:
    """One for each process: a fork would share the flag with its parent, and only one of them would see it."""
    return _Watch() if os.path.exists(_TABLE) else None


def current() -> Table:
    watch = _watch(os.getpid())
    return watch.table() if watch else Table()


class ExpectedMounts:
    """Refuses a path whose share is away. The bare mount point would pass for an empty folder."""

    def __init__(self, types: Mapping[str, str], folders: Iterable[str], advice: str) -> None:
        """`types` is by mount point. It looks at `folders`, which blocks, and adds the mounts that hold them."""
        real = {each: os.path.realpath(each) for each in folders}
        for each in real.values():
            os.path.isdir(f"{each}/.")  # an automounter mounts on use
        self._links = {folder: target for folder, target in real.items() if folder != target}
        self._advice, self._table = advice, current()
        self.types = {
            point: type for each in real.values() for point, type in self._table.around(each).items()
        }
        self.types |= types
        self._away = self._find_away()

    def require(self, path: str) -> None:
        if (table := current()) is not self._table:
            self._table, self._away = table, self._find_away(table)
        for point in self._away:
            if path_below(point, self._without_links(path)) is not None:
                raise Unmounted(f"{point} is not mounted ({self.types[point]}). {self._advice}")

    def _find_away(self, table: Table | None = None) -> list[str]:
        holders = {point: (table or self._table).holder(point) for point in self.types}
        return [
            point
            for point, mount in holders.items()
            if not mount or (mount.point, mount.type) != (point, self.types[point])
        ]

    def _without_links(self, path: str) -> str:
        for folder in sorted(self._links, key=len, reverse=True):
            if (rest := path_below(folder, path)) is not None:
                return posixpath.join(self._links[folder], rest).rstrip("/")
        return path
