"""Events on this machine's disk that the broker has not taken yet. Processes that send to one place share it."""

import fcntl
import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import connect_privately, explained, make_durable
from ferrybus.bus.sqlite.format import transaction
from ferrybus.foundation import disk
from ferrybus.foundation.errors import UsageError

_BYTES_AT_ONCE = 512 * 1024

# AUTOINCREMENT: "up to this number" must never come to mean a later batch.
_SCHEMA = """
BEGIN IMMEDIATE;
CREATE TABLE batches (number INTEGER PRIMARY KEY AUTOINCREMENT, events INTEGER, body BLOB);
CREATE TABLE totals AS SELECT 0 AS events, 0 AS bytes;
CREATE TRIGGER added AFTER INSERT ON batches BEGIN
    UPDATE totals SET events = events + new.events, bytes = bytes + length(new.body);
END;
CREATE TRIGGER removed AFTER DELETE ON batches BEGIN
    UPDATE totals SET events = events - old.events, bytes = bytes - length(old.body);
END;
COMMIT;"""


class Totals(NamedTuple):
    events: int
    bytes: int
    first: int | None  # the number of the oldest batch
    last: int


class Spool:
    def __init__(self, base: str | os.PathLike[str] | None, address: str) -> None:
        state_home = os.environ.get("XDG_STATE_HOME") or "~/.local/state"
        root = Path(os.path.abspath(os.path.expanduser(base or f"{state_home}/ferrybus/spool")))
        self.folder = root / hashlib.sha256(address.encode()).hexdigest()[:16]
        self.lock = threading.RLock()
        self._path = self.folder / "spool.sqlite"
        self._database: sqlite3.Connection | None = None
        with explained("create", self.folder, "spool"):
            disk.make_folders(self.folder, mode=0o700)
            if self.folder.lstat().st_uid != os.geteuid():
                raise UsageError(f"the spool {self.folder} is another user's. Choose a folder with spool=.")

    def add(self, events: Sequence[Event]) -> None:
        rows = [(body.count(b"\n"), body) for body in wire.pack(events)]
        with self._opened("write to") as database, transaction(database):
            database.executemany("INSERT INTO batches VALUES (NULL, ?, ?)", rows)

    def oldest(self) -> tuple[int, list[Event]]:
        """Some of the first events, and the number with which to `remove` them."""
        last, size, bodies = 0, 0, []
        with self._opened("read") as database:
            rows = database.execute("SELECT number, body FROM batches ORDER BY number")
            while size < _BYTES_AT_ONCE and (row := rows.fetchone()):
                last, size = row[0], size + len(row[1])
                bodies.append(row[1])
            rows.close()
        return last, wire.decode_trusted(b"".join(bodies)) if bodies else []

    def remove(self, up_to: int) -> None:
        with self._opened("write to") as database:
            database.execute("DELETE FROM batches WHERE number <= ?", (up_to,))

    def totals(self) -> Totals:
        with self._opened("read") as database:
            query = """SELECT events, bytes, (SELECT min(number) FROM batches),
                (SELECT coalesce(max(number), 0) FROM batches) FROM totals"""
            return Totals(*database.execute(query).fetchall()[0])

    def lock_file(self, name: str) -> BinaryIO:
        with explained("open", self.folder, "spool"):
            return (self.folder / f"{name}.lock").open("ab")

    def disconnect(self) -> None:
        """The next use connects again."""
        with self.lock:
            database, self._database = self._database, None
            if database:
                database.close()

    @contextmanager
    def _opened(self, verb: str) -> Iterator[sqlite3.Connection]:
        with self.lock, explained(verb, self._path, "spool"):
            self._database = self._database or self._connect()
            try:
                yield self._database
            except BaseException:
                self.disconnect()  # a Ctrl-C at the wrong moment would leave a transaction open
                raise

    def _connect(self) -> sqlite3.Connection:
        with self.lock_file("opening") as turn:  # SQLite does not wait while it turns a new file to WAL
            fcntl.flock(turn, fcntl.LOCK_EX)
            database = connect_privately(self._path)
            try:
                if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                    database.execute("PRAGMA auto_vacuum = FULL")  # give the room back after an outage
                    make_durable(database)
                    database.executescript(_SCHEMA)
                    disk.sync_folder(self.folder)
                make_durable(database)
            except BaseException:
                database.close()
                raise
        return database
