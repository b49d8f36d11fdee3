"""The embedded log's file: opening it, and taking turns to write. Blocking, so the store and the client share it."""

import fcntl
import hashlib
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from ferrybus.bus.sqlite import format as sqlite_format
from ferrybus.bus.sqlite.format import supported_format
from ferrybus.bus.sqlite.rows import RESTORE, Row, insert
from ferrybus.bus.store import LogError
from ferrybus.foundation import disk
from ferrybus.foundation.errors import describe

LOG_FILE = "log.sqlite"
SUCCESSOR_FILE = "log.postgresql"  # says which log has replaced it
LOCKS_FOLDER = "locks"
BUSY_SECONDS = 60

_RIGHT_OF_WAY = "right-of-way"  # a lock file, made once the log is whole
_POLL = (
    0.001  # SQLite's own waiting sleeps for up to 100 ms, and so misses the gaps that a busy writer leaves
)
_LONGEST_YIELD = 0.25  # after that a client competes, so that the engine cannot starve it either


class LogFile:
    """One connection, for one thread at a time. With `yields`, it lets writers without that go first."""

    def __init__(self, folder: Path, *, yields: bool = False) -> None:
        self.path = folder / LOG_FILE
        self._locks = folder / LOCKS_FOLDER
        self._yields = yields
        require_not_replaced(folder)
        require_not_lost(folder)
        disk.make_folders(folder, mode=0o700)
        self._locks.mkdir(exist_ok=True)
        # SQLite does not wait for others while it turns a new file to WAL, so take turns here.
        with self.lock_file("") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            self.database = connect_privately(self.path)
            try:
                self.log_id = self._prepare()
                self._right_of_way = (self._locks / _RIGHT_OF_WAY).open("ab")
            except BaseException:
                self.database.close()
                raise

    def lock_file(self, name: str) -> BinaryIO:
        return (self._locks / _lock_name(name)).open("ab")

    @contextmanager
    def writing(self, *, yields: bool = False) -> Iterator[None]:
        """One transaction, which is durable when the block ends."""
        if yields or self._yields:
            self._begin_in_a_gap()
        else:
            self._begin_first()
        with self.database:
            supported_format(self.database, self.path)  # a newer ferrybus may have migrated it since
            yield

    def insert(self, rows: Sequence[Row]) -> None:
        insert(
            self.database, "INSERT INTO events SELECT NULL, * FROM {rows} ON CONFLICT (id) DO NOTHING", rows
        )

    def close(self) -> None:
        self._right_of_way.close()
        self.database.close()

    def _prepare(self) -> str:
        found = supported_format(self.database, self.path)
        make_durable(self.database)
        if found < len(sqlite_format.MIGRATIONS):
            sqlite_format.migrate(self.database, self.path)
            disk.sync_folder(self.path.parent)
        identity = self.database.execute("SELECT log_id FROM identity").fetchone()
        if identity is None:
            raise LogError(f"the log {self.path} has lost its id. {RESTORE}")
        if self._yields:
            self.database.execute("PRAGMA busy_timeout = 0")
        return str(identity[0])

    def _begin_first(self) -> None:
        for _ in range(20):  # a client holds the lock for a moment, unless it is frozen
            if try_lock(self._right_of_way, fcntl.LOCK_SH):
                break
            time.sleep(_POLL)
        try:
            self.database.execute("BEGIN IMMEDIATE")
        finally:
            fcntl.flock(self._right_of_way, fcntl.LOCK_UN)

    def _begin_in_a_gap(self) -> None:
        started = time.monotonic()
        while True:
            waited = time.monotonic() - started
            if waited > _LONGEST_YIELD or self._nobody_waits():
                try:
                    self.database.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                        raise
            time.sleep(_POLL)

    def _nobody_waits(self) -> bool:
        is_free = try_lock(self._right_of_way, fcntl.LOCK_EX)
        fcntl.flock(self._right_of_way, fcntl.LOCK_UN)
        return is_free


def require_not_replaced(folder: Path) -> None:
    if (folder / SUCCESSOR_FILE).exists():
        raise sqlite_format.replaced(folder)


def _lock_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def require_not_lost(folder: Path) -> None:
    """A lock file tells a log that was emptied or deleted from one whose making is under way, or was cut off."""
    path, was_whole = folder / LOG_FILE, os.path.exists(folder / LOCKS_FOLDER / _RIGHT_OF_WAY)
    if was_whole and not (os.path.exists(path) and os.path.getsize(path)):
        raise lost_log(folder)


def forget_lost(folder: Path) -> None:
    """So that a new log can be made."""
    for path in (folder / LOG_FILE, folder / SUCCESSOR_FILE, folder / LOCKS_FOLDER / _RIGHT_OF_WAY):
        path.unlink(missing_ok=True)


def lost_log(folder: str | Path) -> LogError:
    return LogError(
        f"{folder} has had a log, which is now missing or empty. Without it, kept files would be sent again and "
        "%Sequence% would restart. Mount its volume, or restore a backup. To start with a new log on purpose: "
        "ferrybus start-afresh"
    )


def try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def connect_privately(path: Path) -> sqlite3.Connection:
    """A new file is for its owner alone. SQLite gives its companion files the same mode."""
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, 0o600))
    return sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


def make_durable(database: sqlite3.Connection) -> None:
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("PRAGMA synchronous = FULL")


@contextmanager
def explained(verb: str, path: Path, what: str = "log") -> Iterator[None]:
    """Turn the faults of SQLite and of the disk into LogError."""
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        reason = describe(error) if isinstance(error, OSError) else str(error)
        if "disk I/O" in reason:  # all that SQLite says when its index file finds the disk full
            reason += " (is the disk full?)"
        elif what == "log" and ("malformed" in reason or "not a database" in reason):
            reason += f". {RESTORE}"
        raise LogError(f"cannot {verb} the {what} {path}: {reason}") from error
