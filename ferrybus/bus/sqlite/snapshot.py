"""Copying the embedded log while others write to it, and going on from such a copy."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ferrybus.bus.sqlite.file import LogFile, connect_privately, explained


def copy_log(state: Path, target: Path, at_that_moment: Callable[[], None]) -> None:
    """Writers wait only while `at_that_moment` runs, so it sees the state folder as the copy tells of it."""
    with (
        explained("copy", state),
        closing(LogFile(state)) as log,
        closing(connect_privately(log.path)) as reader,
    ):
        with log.writing(yields=True):
            reader.execute("BEGIN")
            reader.execute("SELECT * FROM identity").fetchall()  # fixes what this connection sees
            at_that_moment()
        _copy(reader, target)


def copy_database(path: Path, target: Path) -> None:
    with explained("copy", path, "database"), closing(connect_privately(path)) as reader:
        _copy(reader, target)


def prepare_restored_log(state: Path, lost_at_most: int) -> None:
    """Others may know events that the copy lacks, so their positions are not given out again."""
    with explained("prepare", state), closing(LogFile(state)) as log, log.writing():
        log.database.execute(
            "UPDATE sqlite_sequence SET seq = seq + ? WHERE name = 'events'", (lost_at_most,)
        )
        log.database.execute("UPDATE leases SET holder = NULL")


def _copy(reader: sqlite3.Connection, target: Path) -> None:
    with closing(connect_privately(target)) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        reader.backup(copy)
