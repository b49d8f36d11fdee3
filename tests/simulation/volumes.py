"""Shares and servers' disks, which can go away and fill up. Needs root, and a mount namespace of its own."""

import ctypes
import os
from pathlib import Path

from tests.simulation.clock import real_scandir
from tests.soak.troubles import SmallDisk

_LIBC = ctypes.CDLL(None, use_errno=True)
_MS_BIND, _MNT_DETACH = 0x1000, 2


class Volume(SmallDisk):
    """Producers and receivers work at `path`, as on the file server itself. ferrybus sees only `mount_point`."""

    def __init__(self, path, mount_point):
        super().__init__(path)
        self.mount_point = mount_point
        self.is_reachable = self.is_full = False
        self.is_bare = False  # its server answers, and shows the empty mount point
        mount_point.mkdir(parents=True)

    def connect(self):
        if not self.is_reachable:
            _require(
                _LIBC.mount(bytes(self.path), bytes(self.mount_point), None, ctypes.c_ulong(_MS_BIND), None)
            )
        self.is_reachable, self.is_bare = True, False

    def disconnect(self, *, bare=False):
        if self.is_reachable:
            _require(_LIBC.umount2(bytes(self.mount_point), _MNT_DETACH))
        self.is_reachable, self.is_bare = False, bare

    def fill(self, spare_blocks):
        super().fill(spare_blocks)
        self.is_full = True

    def make_room(self):
        super().make_room()
        self.is_full = False


def files_in(folder, *, hidden=True):
    """At any depth, as directory entries."""
    with real_scandir(folder) as scan:
        entries = [each for each in scan if hidden or not each.name.startswith(".")]
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from files_in(entry.path, hidden=hidden)
        elif entry.is_file(follow_symlinks=False):
            yield entry


def content_of(entry):
    return Path(entry.path).read_bytes()


def _require(result):
    if result:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
