"""A disk that knows what a power cut may make it forget.

The product works on real files. After each call that can change them, this looks at what is there, and a sync
only marks what has been seen as safe. So it does not matter how the product groups its work.

SQLite is trusted: a commit under `synchronous=FULL` counts as a sync.
"""

import ctypes
import os
import sqlite3
import stat
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import ferrybus
from ferrybus.endpoints import Entry
from ferrybus.endpoints.connection import Connection
from tests.soak.disk_state import EMPTY, FOLDER, State, in_words, new_name

_CHANGING_CALLS = (
    "open",
    "write",
    "pwrite",
    "rename",
    "replace",
    "link",
    "unlink",
    "mkdir",
    "rmdir",
    "utime",
)
_SQLITES_OWN = ("-wal", "-shm", "-journal", "locks")
_FULL = 2
_PRODUCT = os.path.dirname(ferrybus.__file__)
_link = os.link


def steady_change_times():
    """A power cut leaves a file's change time alone, but `restore` cannot. So the name stands in for it."""

    def entry(*arguments, **keywords):
        real = Entry(*arguments, **keywords)
        return replace(real, revision=real.name)

    return mock.patch("ferrybus.endpoints.local.endpoint.Entry", entry)


class FakeDisk:
    """All that is below `root` now is safe. `vault` gets a link to each file, so that it can return with its inode."""

    def __init__(self, root, vault):
        self._root, self._vault = os.path.realpath(root), vault
        self._lock = threading.RLock()
        self._databases = {}  # by inode, as of the last commit
        self._states = None
        self.syncs = set()  # the places in the product that have asked for one
        vault.mkdir()
        self.state = State(*self._look({}))

    @contextmanager
    def recording(self, without=None):
        """Gives a list that gets the state after each step. The sync at the place `without` is left out."""
        self._states, self._without = (states := []), without
        self.state = copy(self.state)
        patches = [(os, name, self._changing(name, getattr(os, name))) for name in _CHANGING_CALLS]
        patches += [(os, name, self._sync) for name in ("fsync", "fdatasync")]
        patches += [(os, "sync", self._sync_all), (ctypes.CDLL, "syncfs", property(lambda _: self._sync_all))]
        rename = self._changing("rename", ctypes.CDLL(None, use_errno=True)["renameat2"])
        patches += [
            (ctypes.CDLL, "renameat2", property(lambda _: rename)),
            (sqlite3, "connect", partial(sqlite3.connect, factory=self._watched_database())),
            (Connection, "sync_folder", self._by_caller(Connection.sync_folder)),
        ]
        with ExitStack() as stack:
            for owner, name, replacement in patches:
                stack.enter_context(mock.patch.object(owner, name, replacement, create=True))
            yield states
        self._notice("the end")
        self._states = None

    def restore(self, image):
        for folder, folders, names in os.walk(self._root, topdown=False):
            for name in names:
                os.unlink(os.path.join(folder, name))
            for name in folders:
                os.rmdir(os.path.join(folder, name))
        for path, inode, file in image:
            target = Path(self._root, path)
            if inode == FOLDER:
                target.mkdir()
            else:
                _link(self._vault / str(inode), target)
                target.write_bytes(file[0])
                os.utime(target, ns=(file[1], file[1]))

    def return_to(self, state):
        """As after a kill: all is there, and what was not synced still is not."""
        self.restore(state.as_it_is())
        self.state = state
        self._databases = {inode: state.files[inode] for inode in self._databases if inode in state.files}

    def _changing(self, name, call):
        def changing(*arguments, **keywords):
            with self._lock:
                result = call(*arguments, **keywords)
                if name != "open" or arguments[1] & os.O_CREAT:
                    self._notice(name)
                return result

        return changing

    def _sync(self, descriptor):
        opened = f"/proc/self/fd/{descriptor if isinstance(descriptor, int) else descriptor.fileno()}"
        with self._syncing() as state:
            if stat.S_ISDIR((status := os.stat(opened)).st_mode):
                folder = os.readlink(opened).removeprefix(self._root).lstrip("/")
                homes = [os.path.dirname(new_name(each)) for each in state.changes]
                state.make_safe({index for index, home in enumerate(homes) if home == folder})
            else:
                file = (Path(opened).read_bytes(), status.st_mtime_ns)
                state.safe_files = state.safe_files | {status.st_ino: file}

    def _sync_all(self, descriptor=None):
        """`syncfs` saves one disk. Each folder right below the root is one, and the root's own entries are on all."""
        inside = "" if descriptor is None else os.readlink(f"/proc/self/fd/{descriptor}")
        disk = inside.removeprefix(self._root).lstrip("/").partition("/")[0]
        with self._syncing() as state:
            paths = [new_name(each) for each in state.changes]
            state.make_safe(
                {index for index, path in enumerate(paths) if disk in ("", path.partition("/")[0])}
            )
            inodes = [inode for path, inode in state.names.items() if disk in ("", path.partition("/")[0])]
            state.safe_files = state.safe_files | {
                each: state.files[each] for each in inodes if each != FOLDER
            }
        return 0

    @contextmanager
    def _syncing(self, place=None):
        with self._lock:
            self._notice("write")  # through a file object
            self.syncs.add(place := place or _caller())
            yield copy(self.state) if place == self._without else self.state
            self._note(f"the sync at {place}")

    def _by_caller(self, sync_folder):
        """Only names the places that ask, which the thread that does the sync cannot see."""

        async def named(connection, *arguments, **keywords):
            self.syncs.add(place := _caller())
            return place == self._without or await sync_folder(connection, *arguments, **keywords)

        return named

    def _watched_database(self):
        disk = self

        class Database(sqlite3.Connection):
            seen = 0

            def execute(self, *arguments):
                cursor = super().execute(*arguments)
                self.note_commit()
                return cursor

            def __exit__(self, *error):
                super().__exit__(*error)
                self.note_commit()

            def note_commit(self):
                if not self.in_transaction and self.total_changes != self.seen:
                    self.seen = self.total_changes
                    disk._committed(self)

        return Database

    def _committed(self, database):
        inode = os.stat(database.execute("PRAGMA database_list").fetchone()[2]).st_ino
        with self._lock:
            self._databases[inode] = file = (database.serialize(), 0)
            if database.execute("PRAGMA synchronous").fetchone()[0] < _FULL:
                return self._notice("a commit")
            with self._syncing("SQLite's commit") as state:
                state.safe_files = state.safe_files | {inode: file}
                # SQLite syncs the folder when it makes its journal.
                state.make_safe({index for index, each in enumerate(state.changes) if inode in each.values()})
                if self._without != "SQLite's commit":
                    self._states.pop()  # a commit is atomic, and the state before it has been seen
        return None

    def _notice(self, step):
        state = self.state
        names, files = self._look(state.files)
        if (names, files) == (state.names, state.files):
            return
        by_inode = {}
        for path in sorted({*names, *state.names}):
            if (new := names.get(path)) != (old := state.names.get(path)):
                key = path if FOLDER in (new, old) else new or old
                by_inode.setdefault(key, {})[path] = new
        state.names, state.files = names, files
        state.changes += tuple(by_inode.values())
        self._note(" ".join([step, *map(in_words, by_inode.values())]))

    def _note(self, step):
        self.state.step = step
        self._states.append(copy(self.state))

    def _look(self, known_files):
        names, files, folders = {}, dict(known_files), [self._root]
        while folders:
            for entry in list(os.scandir(folders.pop())):
                path = entry.path.removeprefix(f"{self._root}/")
                if entry.name.endswith(_SQLITES_OWN):
                    continue
                if entry.is_dir():
                    names[path] = FOLDER
                    folders.append(entry.path)
                    continue
                names[path] = inode = entry.inode()
                if inode not in files:
                    with suppress(FileExistsError):
                        _link(entry.path, self._vault / str(inode))
                if entry.name.endswith(".sqlite"):  # closing it here would drop SQLite's locks
                    files[inode] = self._databases.get(inode, EMPTY)
                else:
                    files[inode] = (Path(entry.path).read_bytes(), entry.stat().st_mtime_ns)
        return names, files


def _caller():
    """The product's nearest line that is more than a wrapper of the call."""
    frame = sys._getframe()
    while frame:
        path, function = frame.f_code.co_filename, frame.f_code.co_name
        if path.startswith(_PRODUCT) and not (
            path.endswith("/disk.py") and function.lstrip("_").startswith("sync")
        ):
            return f"{os.path.relpath(path, _PRODUCT)}:{frame.f_lineno} ({function})"
        frame = frame.f_back
    return "elsewhere"
