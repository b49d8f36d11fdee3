"""The index's file. All of it blocks.

Each stretch of the log has an FTS5 table of its own, called a part. So a cleaning drops whole tables, which leaves no
trace of their text, and one step of a search takes no longer in a larger log.
"""

import sqlite3
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import connect_privately
from ferrybus.bus.sqlite.format import transaction
from ferrybus.console.event_index.trigrams import document, kind_of, raw
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.randomness import random_hex
from ferrybus.service.housekeeping.cleanings import Cleaning
from ferrybus.service.housekeeping.room import has_room

PART_EVENTS = 2**17

# Raise the number when the tables or their meaning change: the index is then built anew. Unicode decides the folding.
_FORMAT = f"5, Unicode {unicodedata.unidata_version}"
_SCHEMA = """
CREATE TABLE about (format TEXT, log_id TEXT, last INTEGER, last_id BLOB);
CREATE TABLE parts (name TEXT UNIQUE, after INT, last INT, events INT, cleaning_id TEXT, cleaned_to INT);
CREATE TABLE kinds (part TEXT, kind BLOB, PRIMARY KEY (part, kind)) WITHOUT ROWID"""
_GROW_PART = """INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)
ON CONFLICT (name) DO UPDATE SET last = excluded.last, events = events + excluded.events"""
# detail=none would take a third of the room, but then a text matches wherever its trigrams occur in any order.
_FTS5 = "fts5(text, content='', columnsize=0, tokenize='trigram case_sensitive 1')"


class Part(NamedTuple):
    name: str
    after: int
    last: int
    cleaning: Cleaning  # the log's last, when the part was begun


class Vocabulary(NamedTuple):
    """What occurs in one part. By default nothing does."""

    rows: Callable[[str, list[str]], Iterable[Any]] = lambda query, values: ()
    part: str = ""

    def kinds(self) -> list[bytes]:
        return [kind for (kind,) in self.rows("SELECT kind FROM kinds WHERE part = ?", [self.part])]

    def trigrams(self, start: str) -> Iterator[str]:
        """Those that begin so. It skips from one to the next, since a list would count the events of each."""
        query, least = f"SELECT term FROM {self.part}_terms WHERE term >= ? LIMIT 1", start
        while found := [term for (term,) in self.rows(query, [least]) if term.startswith(start)]:
            yield found[0]
            least = found[0] + "\1"


class IndexFile:
    def __init__(self, path: Path, log_id: str) -> None:
        self.path, self._log_id = path, log_id

    def contents(self) -> tuple[int, bytes, list[Part]]:
        """The position and id of the newest event, and the parts. Nothing, of another log or format."""
        with self._reading("about") as database:
            about = database and database.execute("SELECT * FROM about").fetchone()
            if not (database and about and about[:2] == (_FORMAT, self._log_id)):
                return 0, b"", []
            rows = database.execute("SELECT * FROM parts ORDER BY after")
            return about[2], about[3], [Part(row[0], row[1], row[2], Cleaning(*row[4:])) for row in rows]

    def matches(
        self, part: Part, query: Callable[[Vocabulary], str], low: int, high: int, backwards: bool, most: int
    ) -> list[int] | None:
        """Positions between these two. None if the query is empty, or the part has gone."""
        with self._reading(part.name) as database:
            if not (database and (text := query(Vocabulary(database.execute, part.name)))):
                return None
            select = f"SELECT rowid FROM {part.name}(?) WHERE rowid > ? AND rowid < ? ORDER BY rowid"
            rows = database.execute(f"{select} {'DESC' * backwards} LIMIT ?", (text, low, high, most))
            return [row[0] for row in rows]

    def add(self, events: Sequence[Event], after: int, last: int, cleaning: Cleaning) -> None:
        """`events` are all that the log has in that stretch."""
        if not has_room(self.path.parent):
            raise FerrybusError("its disk is nearly full, and transfers need the rest.")
        kinds = list(map(kind_of, events))
        rows = [(event.position, document(event, kind)) for event, kind in zip(events, kinds, strict=True)]
        with self._changing() as database:
            query = "SELECT name FROM parts WHERE last = ? AND events < ?"
            (name,) = database.execute(query, (after, PART_EVENTS)).fetchone() or (f"p{random_hex()}",)
            database.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {name} USING {_FTS5}")
            database.execute(
                f"CREATE VIRTUAL TABLE IF NOT EXISTS {name}_terms USING fts5vocab({name}, instance)"
            )
            database.execute(_GROW_PART, (name, after, last, len(events), *cleaning))
            database.executemany(
                "INSERT OR IGNORE INTO kinds VALUES (?, ?)", [(name, each) for each in {*kinds}]
            )
            database.executemany(f"INSERT INTO {name} (rowid, text) VALUES (?, ?)", rows)
            if not database.execute(query, (last, PART_EVENTS)).fetchone():  # it is full
                database.execute(f"INSERT INTO {name} ({name}) VALUES ('optimize')")
            for event in events[-1:]:
                newest = event.position, raw(event.id), event.position
                database.execute("UPDATE about SET last = ?, last_id = ? WHERE last < ?", newest)

    def drop(self, part: Part) -> None:
        with self._changing() as database:
            database.execute("DELETE FROM parts WHERE name = ?", [part.name])
            database.execute("DELETE FROM kinds WHERE part = ?", [part.name])
            database.execute(f"DROP TABLE {part.name}_terms")
            database.execute(f"DROP TABLE {part.name}")

    def discard(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)

    @contextmanager
    def _reading(self, table: str) -> Iterator[sqlite3.Connection | None]:
        """The file as it is at one moment, if it has that table."""
        with closing(sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            database.execute("BEGIN")
            has_it = database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone()
            yield database if has_it else None

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        is_new = not self.path.exists()
        with closing(connect_privately(self.path)) as database:
            # The text of cleaned events must linger neither in the file nor in its journal.
            for setting in (
                "auto_vacuum = FULL",
                "journal_mode = WAL",
                "secure_delete = ON",
            ):  # in this order
                database.execute(f"PRAGMA {setting}")
            with transaction(database):
                if is_new:
                    for statement in _SCHEMA.split(";"):
                        database.execute(statement)
                    database.execute("INSERT INTO about VALUES (?, ?, 0, '')", (_FORMAT, self._log_id))
                yield database
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
