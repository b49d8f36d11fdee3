"""The index's file. All of it blocks."""

import sqlite3
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import connect_privately, microseconds
from ferrybus.bus.sqlite.format import transaction
from ferrybus.console.event_index.columns import FOLDED, POSITIONS, Column, Mask, as_mask, columns_of, raw
from ferrybus.foundation.errors import FerrybusError
from ferrybus.log_addins.own_database import open_database
from ferrybus.service.housekeeping.cleanings import Cleaning
from ferrybus.service.housekeeping.room import has_room

# Raise the number when the tables or their meaning change: the index is then built anew. Unicode decides the folding.
_FORMAT = f"2, Unicode {unicodedata.unidata_version}"

# A segment has all events after the segment before it, up to its own `last`.
_SCHEMA = """
CREATE TABLE about (format TEXT, log_id TEXT, cleaning_id TEXT, cleaned_to INTEGER);
CREATE TABLE segments (last INTEGER PRIMARY KEY, last_id BLOB, events INTEGER, earliest INTEGER, latest INTEGER);
CREATE TABLE columns (segment INTEGER, name BLOB, checksum INTEGER, starts BLOB, codes BLOB, texts BLOB);
CREATE UNIQUE INDEX columns_by_name ON columns (segment, name)"""


class Standing(NamedTuple):
    last: int
    last_id: bytes
    cleaning: Cleaning  # the last that it has followed


@dataclass
class Segment:
    database: sqlite3.Connection
    last: int
    events: int
    earliest: int
    latest: int
    _read: dict[tuple[str, bool], Column] = field(default_factory=dict)

    @property
    def everything(self) -> Mask:
        return as_mask(b"\1" * self.events)

    def positions(self, mask: Mask) -> list[int]:
        flags = mask.to_bytes(self.events, "little")
        return list(compress(self.column(POSITIONS).numbers(), flags)) if mask else []

    def column(self, name: str, *, folded: bool = False) -> Column:
        """Empty for a header that no event has."""
        if (name, folded) not in self._read:
            found = self._stored(FOLDED + name) if folded else None
            self._read[name, folded] = found or self._stored(name) or Column(b"")
        return self._read[name, folded]

    def _stored(self, name: str) -> Column | None:
        query = "SELECT checksum, texts, starts, codes FROM columns WHERE segment = ? AND name = ?"
        for checksum, *parts in self.database.execute(query, (self.last, raw(name))):
            # SQLite does not notice damage within a value, and a search would then miss events.
            if not all(isinstance(part, bytes) for part in parts) or _checksum(parts) != checksum:
                raise sqlite3.DatabaseError("a checksum is wrong")
            return Column(*parts)
        return None


class Reader:
    """The file as it is at one moment."""

    def __init__(self, path: Path, log_id: str) -> None:
        address = f"{path.absolute().as_uri()}?mode=ro"
        self._database = sqlite3.connect(address, uri=True, check_same_thread=False)
        self._log_id = log_id

    def close(self) -> None:
        self._database.close()

    def standing(self) -> Standing | None:
        """None if it is empty, of another log or in another format."""
        self._database.execute("BEGIN")
        if self._database.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
            return None
        about = self._database.execute("SELECT * FROM about").fetchone()
        if about is None or about[:2] != (_FORMAT, self._log_id):
            return None
        newest = self._database.execute("SELECT last, last_id FROM segments ORDER BY last DESC").fetchone()
        return Standing(newest[0], newest[1], Cleaning(*about[2:])) if newest else None

    def end_of_segment(self, position: int) -> int:
        """Of the one that reaches that far, or else of the newest."""
        query = "SELECT coalesce(min(last) FILTER (WHERE last >= ?), max(last)) FROM segments"
        return int(self._database.execute(query, (position,)).fetchone()[0])

    def segments(self, low: int, high: int, *, backwards: bool) -> Iterator[Segment]:
        """Those for the positions between these two."""
        query = (
            "SELECT last, events, earliest, latest FROM segments WHERE last > ? AND last <= ? ORDER BY last"
        )
        ends = low, self.end_of_segment(high - 1)
        for row in self._database.execute(query + " DESC" * backwards, ends):
            yield Segment(self._database, *row)


class Writer:
    def __init__(self, path: Path, log_id: str) -> None:
        self._path, self._log_id = path, log_id

    def create(self, cleaning: Cleaning) -> None:
        with closing(connect_privately(self._path)) as database:
            for setting in ("page_size = 16384", "auto_vacuum = FULL", "journal_mode = WAL"):  # in this order
                database.execute(f"PRAGMA {setting}")
            with transaction(database):
                for statement in _SCHEMA.split(";"):
                    database.execute(statement)
                database.execute("INSERT INTO about VALUES (?, ?, ?, ?)", (_FORMAT, self._log_id, *cleaning))

    def discard(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            Path(f"{self._path}{suffix}").unlink(missing_ok=True)

    def add(self, events: Sequence[Event]) -> None:
        if not has_room(self._path.parent):
            raise FerrybusError(
                "its disk is nearly full, and transfers need the rest. Searches are slower meanwhile."
            )
        last, times = events[-1], [microseconds(each.time) for each in events]
        rows = [
            (last.position, raw(name), _checksum(column), column.starts, column.codes, column.texts)
            for name, column in columns_of(events)
        ]
        with self._changing() as database:
            segment = last.position, raw(last.id), len(events), min(times), max(times)
            database.execute("INSERT INTO segments VALUES (?, ?, ?, ?, ?)", segment)
            database.executemany("INSERT INTO columns VALUES (?, ?, ?, ?, ?, ?)", rows)

    def clear_up_to(self, position: int) -> None:
        """The index is then as of no cleaning, and so in doubt that far, until `have_followed`."""
        with self._changing() as database:
            database.execute("UPDATE about SET cleaning_id = 'unfinished', cleaned_to = ?", (position,))
            query = "SELECT last FROM segments WHERE last <= ? ORDER BY last"
            segments = database.execute(query, (position,)).fetchall()
        for segment in segments:  # all at once, the journal would take as much room again
            with self._changing() as database:
                database.execute("DELETE FROM segments WHERE last = ?", segment)
                database.execute("DELETE FROM columns WHERE segment = ?", segment)

    def have_followed(self, cleaning: Cleaning) -> None:
        with self._changing() as database:
            database.execute("UPDATE about SET cleaning_id = ?, cleaned_to = ?", cleaning)

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        with closing(open_database(self._path)) as database:
            database.execute("PRAGMA secure_delete = ON")  # the text of cleaned events must not linger
            with transaction(database):
                yield database
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # nor in the journal


def _checksum(parts: Sequence[bytes]) -> int:
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return checksum
