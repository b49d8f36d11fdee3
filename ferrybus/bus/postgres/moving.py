"""Copying an embedded log into PostgreSQL. Until `finish`, the target refuses everyone else."""

import json
import sqlite3
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.postgres import rows, schema
from ferrybus.bus.postgres.link import DatabaseLink
from ferrybus.bus.postgres.rows import raw, text
from ferrybus.bus.sqlite import rows as sqlite_rows
from ferrybus.bus.store import PAGE, LogError, Mark
from ferrybus.bus.trail.table import COLUMNS as TRAIL_COLUMNS

_BATCH_BYTES = 4 * 2**20

# With no history of its own, or with a part of ours.
_CLAIM = """SELECT ferrybus.take_turn();
WITH claimed AS (
    UPDATE ferrybus.identity SET log_id = %(id)s, is_arriving = true
    WHERE CASE WHEN is_arriving THEN log_id = %(id)s ELSE NOT (SELECT is_called FROM ferrybus.positions)
        AND NOT EXISTS (SELECT FROM ferrybus.leases WHERE ferrybus.standing(leases) = 'held') END
    RETURNING 1
), events AS (DELETE FROM ferrybus.events WHERE EXISTS (SELECT FROM claimed)
), streams AS (DELETE FROM ferrybus.open_streams WHERE EXISTS (SELECT FROM claimed)
), marks AS (DELETE FROM ferrybus.marks WHERE EXISTS (SELECT FROM claimed)
), cursors AS (DELETE FROM ferrybus.cursors WHERE EXISTS (SELECT FROM claimed)
), trail AS (DELETE FROM ferrybus.trail WHERE EXISTS (SELECT FROM claimed)
), leases AS (DELETE FROM ferrybus.leases WHERE EXISTS (SELECT FROM claimed)
) SELECT 1 FROM claimed"""


def claim(link: DatabaseLink, log_id: str) -> None:
    schema.set_up(link, schema.identify(link))
    if not link.run("write to", f"SET ferrybus.format = {schema.FORMAT}; {_CLAIM}", {"id": log_id}):
        raise other_history(link)


def other_history(link: DatabaseLink) -> LogError:
    return LogError(
        f"{link.address} is in use, or has a history of its own, and two logs cannot be merged. Name an empty "
        "database in 'log'. Nothing was moved."
    )


class Move:
    """`source` is retired, so it holds still, and a repeat goes on where the last try ended."""

    def __init__(self, source: sqlite3.Connection, link: DatabaseLink, log_id: str) -> None:
        self._source, self._link, self._log_id = source, link, log_id

    def copy(self) -> None:
        ((done,),) = self._link.run("read", "SELECT coalesce(max(position), 0) FROM ferrybus.events")
        for batch in self._batches(done):
            self._write("SELECT ferrybus.append(%s)", rows.pack_events(batch, with_positions=True))
        self._copy_trail()
        marks = self._source.execute("SELECT name, value FROM marks")
        while page := marks.fetchmany(PAGE):
            self.put_marks({name: json.loads(value) for name, value in page})
        self._write(
            "SELECT ferrybus.append('[]', '{}', %s)", rows.pack_cursors(self._own("cursors", "position"))
        )
        epochs = self._own("leases", "epoch")  # events name them, so none may be given out again
        self._write(
            "INSERT INTO ferrybus.leases (name, epoch) SELECT * FROM unnest(%s::bytea[], %s::bigint[])"
            " ON CONFLICT DO NOTHING",
            [raw(name) for name in epochs],
            list(epochs.values()),
        )

    def _copy_trail(self) -> None:
        ((done,),) = self._link.run("read", "SELECT coalesce(max(number), 0) FROM ferrybus.trail")
        records = self._source.execute(
            f"SELECT {TRAIL_COLUMNS} FROM trail WHERE number > ? ORDER BY 1", (done,)
        )
        names = [column[0] for column in records.description]
        while page := records.fetchmany(PAGE):
            self._write(
                "INSERT INTO ferrybus.trail SELECT * FROM jsonb_populate_recordset(NULL::ferrybus.trail, %s)"
                " ON CONFLICT DO NOTHING",
                json.dumps([dict(zip(names, row, strict=True)) for row in page]),
            )
        for head in self._source.execute("SELECT number, hash FROM trail_head").fetchall():
            self._write("UPDATE ferrybus.trail_head SET number = %s, hash = %s", *head)

    def verify(self) -> int:
        """Compare all that was copied, and return the number of events."""
        total, copies = 0, self._copied("events", rows.COLUMNS, "position")
        for ours, theirs in zip_longest(self._events(0), map(rows.from_row, copies)):
            if ours != theirs:
                raise self._differs(f"event {(ours or theirs).position}")
            total += 1
        records = self._source.execute(f"SELECT {TRAIL_COLUMNS} FROM trail ORDER BY number")
        for record, copy in zip_longest(records, self._copied("trail", TRAIL_COLUMNS, "number")):
            if record != copy:
                raise self._differs(f"record {(record or copy)[0]} of the audit trail")
        for table, ours_only in (("open_streams", "stream, since"), ("marks", "*"), ("cursors", "*")):
            copied = {text(name): value for name, value in self._link.run("read", f"TABLE ferrybus.{table}")}
            for name, value in self._source.execute(f"SELECT {ours_only} FROM {table}"):
                copy = copied.pop(name, None)
                if copy != value and not (
                    table == "marks" and copy and json.loads(copy) == json.loads(value)
                ):
                    raise self._differs(f"'{name}' in {table}")
            if copied and table != "marks":  # a move adds a mark of its own
                raise self._differs(table)
        return total

    def put_marks(self, marks: dict[str, Mark]) -> None:
        self._write("SELECT ferrybus.append('[]', %s)", rows.pack_marks(marks))

    def finish(self) -> None:
        (last,) = self._source.execute("SELECT coalesce(max(seq), 1) FROM sqlite_sequence").fetchone()
        self._link.run(
            "write to", "ANALYZE ferrybus.events, ferrybus.trail, ferrybus.open_streams, ferrybus.marks"
        )
        self._write(
            """WITH opened AS (UPDATE ferrybus.identity SET is_arriving = false WHERE is_arriving RETURNING 1)
            SELECT setval('ferrybus.positions', %s) FROM opened""",
            last,
        )

    def _events(self, after: int) -> Iterator[Event]:
        query = "SELECT * FROM events WHERE position > ? ORDER BY position"
        return map(sqlite_rows.from_row, self._source.execute(query, (after,)))

    def _batches(self, after: int) -> Iterator[list[Event]]:
        batch, size = [], 0
        for row in self._source.execute(
            "SELECT * FROM events WHERE position > ? ORDER BY position", (after,)
        ):
            batch.append(sqlite_rows.from_row(row))
            size += sum(len(each) for each in row if isinstance(each, str))
            if len(batch) == PAGE or size > _BATCH_BYTES:
                yield batch
                batch, size = [], 0
        yield batch

    def _copied(self, table: str, columns: str, key: str) -> Iterator[tuple[Any, ...]]:
        """`key` is the first of the columns."""
        query, last = (
            f"SELECT {columns} FROM ferrybus.{table} WHERE {key} > %s ORDER BY {key} LIMIT {PAGE}",
            0,
        )
        while page := self._link.run("read", query, [last]):
            yield from page
            last = page[-1][0]

    def _own(self, table: str, column: str) -> dict[str, int]:
        return dict(self._source.execute(f"SELECT name, {column} FROM {table}"))

    def _write(self, statement: str, *values: object) -> None:
        self._link.run("write to", statement, values)

    def _differs(self, what: str) -> LogError:
        claim(self._link, self._log_id)  # which empties it, so that a repeat starts afresh
        return LogError(
            f"{what} in {self._link.address} differs from the embedded log, so the copy was dropped. "
            "Check the database server and its disk, and run `ferrybus move-log` again."
        )
