"""The `jsonl` addin.

Before each append it commits where the lines will go, and afterwards the ids that got there. So a kill leaves
at most one stretch of one file to look at. Events are known by id alone, never by position.
"""

import fcntl
import json
import os
import re
import sqlite3
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.format import transaction
from ferrybus.foundation import disk
from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.log_addins.base import Addin, Unavailable
from ferrybus.log_addins.own_database import faults_as_unavailable, open_database

# The runner repeats one batch at most. A Faust worker repeats all since its last commit, which is more.
_IDS_REMEMBERED = 20_000
_FOREIGN_BYTES = 2**20  # that another program may have put before or among the lines of one append
_LINE_START = b'{"position":'
_WHOLE_LINE = re.compile(rb'^\{"position":\d+,"id":"([^"\n]+)".*\}\n', re.MULTILINE)
_SCHEMA = """
CREATE TABLE IF NOT EXISTS handled (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE);
CREATE TABLE IF NOT EXISTS appending (path BLOB, inode TEXT, start INTEGER, length INTEGER, ids TEXT);
"""


class JsonLinesSettings(Settings):
    path: LocalPath
    """The file on this machine. It and its folder are created as needed, the file readable by its owner alone."""


class JsonLines(Addin):
    """Appends each event to a local file as one line of JSON."""

    settings: JsonLinesSettings
    _database: sqlite3.Connection | None = None

    def check(self) -> None:
        if os.path.exists(self.settings.path) and not os.path.isfile(self.settings.path):
            raise SettingError("path", f"{self.settings.path} is not a plain file. Name one, as audit.jsonl.")

    def handle(self, events: Sequence[Event]) -> None:
        with self._turn() as memory:
            fresh = {event.id: event for event in events if not _was_handled(memory, event.id)}
            if fresh:
                self._append(memory, list(fresh.values()))

    def rewind(self, position: int) -> None:
        with self._turn() as memory:
            memory.execute("DELETE FROM handled")

    def close(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @contextmanager
    def _turn(self) -> Iterator[sqlite3.Connection]:
        """Workers on one machine may share the folder. What a killed one left is settled first."""
        memory_file = self.context.folder / "written.sqlite"
        try:
            with faults_as_unavailable(memory_file, "Delete it. The last few lines may then be repeated."):
                if self._database is None:
                    self._database = open_database(memory_file)
                with (self.context.folder / "append.lock").open("ab") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    self._database.executescript(_SCHEMA)
                    _settle(self._database)
                    yield self._database
        except OSError as error:
            raise Unavailable(f"cannot write to {self.settings.path}: {describe(error)}") from error

    def _append(self, memory: sqlite3.Connection, events: Sequence[Event]) -> None:
        path = Path(os.path.realpath(self.settings.path))
        ids = [event.id for event in events]
        lines = wire.encode(events)
        disk.make_folders(path.parent)
        # Opened for each batch, so that a rotated file is let go without a signal.
        with _locked(path, os.O_CREAT) as file:
            found = os.fstat(file)
            if not stat.S_ISREG(found.st_mode):
                raise Unavailable(f"{path} is not a plain file. Change 'path'.")
            start = found.st_size
            if start == 0:
                disk.sync_folder(path.parent)
            elif os.pread(file, 1, start - 1) not in (b"\n", b""):
                lines = b"\n" + lines  # somebody else's unfinished line stays as it is
            memory.execute(
                "INSERT INTO appending VALUES (?, ?, ?, ?, ?)",
                (os.fsencode(path), str(found.st_ino), start, len(lines), json.dumps(ids)),
            )
            _write_durably(file, start, lines)
        _remember(memory, ids)


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[int]:
    file = os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file
    finally:
        os.close(file)


def _write_durably(file: int, start: int, lines: bytes) -> None:
    rest = memoryview(lines)
    try:
        while rest:
            rest = rest[os.write(file, rest) :]
    except OSError:
        with suppress(OSError):  # the next turn tries again
            _keep_whole_lines(file, start, len(lines))
        raise
    try:
        disk.sync(file)
    except OSError:
        # After a failed sync the lines can still be read, but may never reach the disk.
        if os.fstat(file).st_size == start + len(lines):
            os.ftruncate(file, start)
        raise


def _settle(memory: sqlite3.Connection) -> None:
    """Find out how far an unfinished append came. Lines that cannot be found count as not written."""
    unfinished = memory.execute("SELECT * FROM appending").fetchone()
    if unfinished is None:
        return
    path, inode, start, length, ids = unfinished
    arrived: set[str] = set()
    if present_path := _find_rotated(Path(os.fsdecode(path)), int(inode)):
        with _locked(present_path) as file:
            arrived = _keep_whole_lines(file, start, length)
            disk.sync(file)
    _remember(memory, [each for each in json.loads(ids) if each in arrived])


def _find_rotated(path: Path, inode: int) -> Path | None:
    for candidate in (path, *path.parent.glob("*")):
        with suppress(FileNotFoundError):
            found = candidate.lstat()
            if found.st_ino == inode and stat.S_ISREG(found.st_mode):
                return candidate
    return None


def _keep_whole_lines(file: int, start: int, length: int) -> set[str]:
    """Cut off a torn line of ours, and return the ids of the whole ones."""
    stretch = os.pread(file, length + _FOREIGN_BYTES, start)
    torn = stretch.rpartition(b"\n")[2]
    end = start + len(stretch)
    if torn and _LINE_START.startswith(torn[: len(_LINE_START)]) and os.fstat(file).st_size == end:
        os.ftruncate(file, end - len(torn))
    return {found.decode(errors="replace") for found in _WHOLE_LINE.findall(stretch)}


def _was_handled(memory: sqlite3.Connection, event_id: str) -> bool:
    return memory.execute("SELECT 1 FROM handled WHERE id = ?", (event_id,)).fetchone() is not None


def _remember(memory: sqlite3.Connection, ids: Iterable[str]) -> None:
    with transaction(memory):
        memory.executemany("INSERT OR IGNORE INTO handled (id) VALUES (?)", ((each,) for each in ids))
        memory.execute(
            "DELETE FROM handled WHERE number <= (SELECT max(number) FROM handled) - ?", (_IDS_REMEMBERED,)
        )
        memory.execute("DELETE FROM appending")
