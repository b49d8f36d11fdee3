"""A SQLite file in an addin's own folder."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrybus.foundation import disk
from ferrybus.log_addins.base import Unavailable

_BUSY_SECONDS = 30


def open_database(path: Path) -> sqlite3.Connection:
    """Private, in WAL mode, and durable at each commit. It is created if need be."""
    disk.make_folders(path.parent, mode=0o700)
    # SQLite does not wait for others while it turns a new file to WAL, so take turns here.
    with path.with_suffix(".lock").open("ab") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT, 0o600))
            disk.sync_folder(path.parent)
        database = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")
        except BaseException:
            database.close()
            raise
    return database


@contextmanager
def faults_as_unavailable(path: Path, advice: str) -> Iterator[None]:
    """A full disk or a damaged file is no fault of the events. `advice` is for the damaged file."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if is_damage(error):
            raise Unavailable(f"{path} is damaged ({error}). {advice}") from error
        if isinstance(error, sqlite3.OperationalError):
            raise Unavailable(f"cannot use {path}: {error}.") from error
        raise


def is_damage(error: sqlite3.Error) -> bool:
    return type(error) is sqlite3.DatabaseError
