"""The databases of the `sql` task. Each runs one statement at a time, which cancellation interrupts."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ferrybus.foundation.errors import FerrybusError
from ferrybus.routines.tasks.base import Cancellation
from ferrybus.routines.tasks.sql_text import Statement

PATIENCE = 30  # seconds, for connecting and for a locked SQLite file

TakeRow = Callable[[Sequence[str], Sequence[Any]], None]
Execute = Callable[[Statement, Sequence[Any], TakeRow], int]
"""Returns the number of rows that it changed. What is not committed when the connection closes is undone."""


class DatabaseError(FerrybusError):
    pass


class ConnectionLost(DatabaseError):
    pass


@contextmanager
def sqlite(path: Path, cancellation: Cancellation, *, create: bool) -> Iterator[Execute]:
    def start(statement: Statement, values: Sequence[Any]) -> sqlite3.Cursor:
        """SQLite's own wait for a lock cannot be interrupted."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return database.execute(statement.text, values)
            except sqlite3.OperationalError as error:
                is_locked = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY
                if not is_locked or time.monotonic() > deadline or cancellation.wait(0.05):
                    raise

    def execute(statement: Statement, values: Sequence[Any], take: TakeRow) -> int:
        try:
            cursor = start(statement, values)
            names = [column[0] for column in cursor.description or ()]
            for row in cursor:
                take(names, row)
            return int(database.execute("SELECT changes()").fetchone()[0]) if statement.is_change else 0
        except sqlite3.Error as error:
            raise DatabaseError(str(error)) from None

    try:
        address = f"{path.as_uri()}?mode={'rwc' if create else 'rw'}"
        database = sqlite3.connect(address, timeout=0.05, isolation_level=None, uri=True)
    except sqlite3.Error as error:
        raise DatabaseError(f"cannot open {path}: {error}. Check the path and its rights.") from None
    with closing(database):
        database.set_progress_handler(lambda: cancellation.requested, 10_000)
        yield execute


@contextmanager
def postgresql(options: dict[str, Any], cancellation: Cancellation) -> Iterator[Execute]:
    import psycopg

    def explained(error: psycopg.Error) -> str:
        # The server's detail is left out: it quotes whole rows.
        return error.diag.message_primary or " ".join(str(error).split())

    def execute(statement: Statement, values: Sequence[Any], take: TakeRow) -> int:
        # As text, a value takes its type from the place where it is used.
        texts = [None if each is None else str(each) for each in values] or None
        try:
            with psycopg.RawCursor(database) as cursor:
                if statement.is_query or (statement.is_change and "RETURNING" in statement.words):
                    rows: Any = cursor.stream(statement.text, texts)  # or all would be held in memory
                else:
                    rows = cursor if cursor.execute(statement.text, texts).description else ()
                number, names = 0, None
                for row in rows:
                    names = names or [column.name for column in cursor.description or ()]
                    take(names, row)
                    number += 1
                return max(number, cursor.rowcount) if statement.is_change else 0
        except psycopg.Error as error:
            raise (ConnectionLost if database.broken else DatabaseError)(explained(error)) from None

    def interrupt() -> None:
        while not is_done.wait(0.1):  # again and again: one that comes between two statements is lost
            if cancellation.requested:
                with suppress(psycopg.Error):
                    database.cancel_safe(timeout=2)

    try:
        database = psycopg.connect(
            autocommit=True,
            connect_timeout=PATIENCE,
            application_name="ferrybus",
            client_encoding="utf8",
            keepalives_idle=60,
            **options,
        )
    except psycopg.Error as error:
        raise DatabaseError(f"cannot connect to {options['host']}: {explained(error)}") from None
    is_done, watcher = threading.Event(), threading.Thread(target=interrupt, daemon=True)
    with closing(database):
        with suppress(psycopg.Error):  # from version 14, the server can drop the statement of a killed worker
            database.execute("SET client_connection_check_interval = '1s'")
        watcher.start()
        try:
            yield execute
        finally:
            is_done.set()
            watcher.join()
