"""The embedded log's format on disk, and the way from each older format to the present one."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ferrybus.bus.sqlite.trail import start_trail
from ferrybus.bus.store import LogError
from ferrybus.bus.trail.records import FIRST_HASH

APPLICATION_ID = int.from_bytes(b"frry")
RETIRED = 1_000_000  # added to the format of a log that PostgreSQL has replaced

# Entry N leads from format N to N + 1. Never edit a released entry: add one. A change in what stored
# events mean needs a new entry too, even an empty one, so that older versions refuse the log.
MIGRATIONS: Sequence[Sequence[str | Callable[[sqlite3.Connection], None]]] = (
    (
        f"PRAGMA application_id = {APPLICATION_ID}",
        "CREATE TABLE identity (log_id TEXT NOT NULL)",
        "INSERT INTO identity VALUES (lower(hex(randomblob(4))))",
        # AUTOINCREMENT: a position is never used again, even after pruning.
        """CREATE TABLE events (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            time INTEGER NOT NULL,
            type TEXT NOT NULL,
            level TEXT NOT NULL,
            source TEXT NOT NULL,
            message TEXT NOT NULL,
            headers TEXT NOT NULL,
            data TEXT NOT NULL,
            stream TEXT,
            effect TEXT NOT NULL
        )""",
        "CREATE INDEX events_by_stream ON events (stream) WHERE stream IS NOT NULL",
        "CREATE TABLE open_streams (stream TEXT PRIMARY KEY, since INTEGER NOT NULL) WITHOUT ROWID",
        """CREATE TRIGGER follow_streams AFTER INSERT ON events WHEN new.stream IS NOT NULL BEGIN
            DELETE FROM open_streams WHERE stream = new.stream AND new.effect != 'add';
            INSERT INTO open_streams SELECT new.stream, new.position WHERE new.effect != 'close'
                ON CONFLICT DO NOTHING;
        END""",
        """CREATE TABLE leases (
            name TEXT PRIMARY KEY, epoch INTEGER NOT NULL, holder TEXT, expires REAL NOT NULL
        ) WITHOUT ROWID""",
        "CREATE TABLE cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID",
    ),
    (
        "CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
        "CREATE INDEX events_by_type ON events (type)",
        "CREATE INDEX troubles ON events (level) WHERE level != 'info'",
        """CREATE INDEX ends_of_routines ON events (type, json_extract(headers, '$.routine'))
            WHERE type = 'routine.finished'""",
        """CREATE INDEX ends_of_transfers ON events (type, json_extract(headers, '$.transfer'))
            WHERE type = 'run.finished'""",
    ),
    # Also, holds have kinds, a delivered file may wait for a recheck, and an abandoned one may return.
    (
        """CREATE TABLE trail (
            number INTEGER PRIMARY KEY,
            hash TEXT NOT NULL,
            time TEXT NOT NULL,
            receiver TEXT NOT NULL,
            sender TEXT NOT NULL,
            outcome TEXT,
            size INTEGER,
            file TEXT,
            text TEXT NOT NULL
        )""",
        """CREATE INDEX trail_by_partner ON trail (receiver, sender, outcome, time, number, size)
            WHERE outcome IS NOT NULL""",
        "CREATE INDEX trail_by_file ON trail (file) WHERE file IS NOT NULL",
        "CREATE TABLE trail_head (number INTEGER NOT NULL, hash TEXT NOT NULL)",
        f"INSERT INTO trail_head VALUES (0, '{FIRST_HASH}')",
        start_trail,
    ),
)


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def replaced(state: Path) -> LogError:
    return LogError(
        f"the log of {state} is in PostgreSQL. With an embedded log, files would be sent again. Name the database "
        "in 'log', or in a client's connection string. To start afresh, point 'state' at another folder."
    )


def format_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def supported_format(database: sqlite3.Connection, path: Path) -> int:
    """The log's format, 0 for an empty file. Only reads, so what it refuses stays as it was."""
    found, application, tables = database.execute(
        "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise LogError(f"{path} is not a ferrybus log. Point 'state' at another folder.")
    if found >= RETIRED:
        raise replaced(path.parent)
    if found > len(MIGRATIONS):
        raise LogError(
            f"{path} has format {found}, which is newer than this ferrybus reads ({len(MIGRATIONS)}). "
            "Upgrade ferrybus. The log was not changed."
        )
    return int(found)


def migrate(database: sqlite3.Connection, path: Path) -> None:
    """Bring the log to the present format in one transaction, so that a kill leaves the old one whole."""
    with transaction(database):
        for statements in MIGRATIONS[supported_format(database, path) :]:
            for statement in statements:
                if callable(statement):
                    statement(database)
                else:
                    database.execute(statement)
        database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
