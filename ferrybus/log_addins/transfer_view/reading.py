"""Searching the view, a page at a time and newest first. It never writes."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from ferrybus.bus.sqlite.format import format_of
from ferrybus.foundation.clock import timestamp
from ferrybus.foundation.text import printable
from ferrybus.log_addins.own_database import faults_as_unavailable
from ferrybus.log_addins.transfer_view import tables
from ferrybus.log_addins.transfer_view.files import REPLY_STATES
from ferrybus.log_addins.transfer_view.projection import rows
from ferrybus.log_addins.transfer_view.values import values_of

Row = dict[str, Any]
_HAVE_GONE = ("delivered", "partial", "unmatched", *REPLY_STATES)


@dataclass(frozen=True, kw_only=True)
class Search:
    transfer: str | None = None
    transfer_aliases: Sequence[str] = ()  # rows keep the name that it had at their time
    state: str | None = None
    name: str | None = None  # a glob in any letter case; for a file also its id, or a SHA-256
    batch: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    before: str | None = None  # the id of the last row of the page before
    limit: int = 50


class View:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    @property
    def position(self) -> int:
        return tables.position(self.database)

    @property
    def is_upgraded(self) -> bool:
        return format_of(self.database) == tables.FORMAT

    def names(self, table: str, column: str, typed: str | None, aliases: Sequence[str]) -> tuple[str, ...]:
        """Those of a transfer or a system. What was typed may be in another letter case than the view has."""
        return tuple({self._spelling(table, column, typed), *aliases}) if typed else ()

    def _spelling(self, table: str, column: str, typed: str) -> str:
        def is_there(name: str) -> bool:
            return bool(rows(self.database, f"SELECT 1 FROM {table} WHERE {column} = ? LIMIT 1", name))

        if is_there(typed):
            return typed
        # In a narrowed view, listing them would look at every row.
        known = (
            each for (each,) in self.database.execute(f"SELECT DISTINCT {column} FROM main.{table}") if each
        )
        return next((each for each in known if each.casefold() == typed.casefold() and is_there(each)), typed)

    def has_delivered(self, transfer: str) -> bool:
        query = f"SELECT 1 FROM files WHERE transfer = ? AND +state IN {_HAVE_GONE} LIMIT 1"
        return bool(rows(self.database, query, transfer))

    def connections(self, search: Search) -> list[Row]:
        """In order of name."""
        conditions: dict[str, object] = {"state = ?": search.state, "name > ?": search.before}
        conditions["lower(name) GLOB ?"] = search.name and as_glob(search.name)
        return self._select("connections", conditions, "name", search.limit)

    def batches(self, search: Search) -> list[Row]:
        found = self._newest("batches", "started", search, {"id = ?": search.batch})
        return [_without(batch, "number") for batch in found]

    def files(self, search: Search) -> list[Row]:
        conditions: dict[str, object] = {"batch = ?": search.batch}
        if search.name is not None:
            named = """number IN (
                SELECT file FROM names WHERE name GLOB ? UNION SELECT file FROM names WHERE name = ?
                UNION SELECT file FROM hashes WHERE sha256 = ? UNION SELECT number FROM files WHERE id = ?)"""
            conditions[named] = (as_glob(search.name), *[printable(search.name).casefold()] * 3)
        return [self.with_deliveries(file) for file in self._newest("files", "found", search, conditions)]

    def with_deliveries(self, file: Row) -> Row:
        found = rows(self.database, "SELECT * FROM deliveries WHERE file = ?", file["number"])
        deliveries = [_without(each, "file") | {"inferred": bool(each["inferred"])} for each in found]
        own = {
            "deliveries": deliveries,
            "values": values_of(self.database, file["number"]) if self.is_upgraded else {},
        }
        return _without(file, "number", "verdict", "stream", "absence") | own

    def _newest(self, table: str, time: str, search: Search, own: dict[str, object]) -> list[Row]:
        # A name or a batch narrows it far more than these two, and "+" keeps SQLite off their indexes.
        hint = "+" if search.name or search.batch else ""
        transfers = self.names(table, "transfer", search.transfer, search.transfer_aliases)
        conditions = own | {
            among(f"{hint}transfer", transfers): transfers or None,
            f"{hint}state = ?": search.state,
            f"{time} >= ?": search.since and timestamp(search.since),
            f"{time} < ?": search.until and timestamp(search.until),
            f"({time}, number) < (SELECT {time}, number FROM {table} WHERE id = ?)": search.before,
        }
        return self._select(table, conditions, f"{time} DESC, number DESC", search.limit)

    def _select(self, table: str, conditions: dict[str, object], order: str, limit: int) -> list[Row]:
        given = {condition: value for condition, value in conditions.items() if value is not None}
        values = [
            each for value in given.values() for each in (value if isinstance(value, tuple) else [value])
        ]
        query = f"SELECT * FROM {table} WHERE {' AND '.join(given) or 1} ORDER BY {order} LIMIT ?"
        return rows(self.database, query, *values, limit)


@contextmanager
def open_view(folder: Path, addin: str, log_id: str) -> Iterator[View | None]:
    """As it is at this moment. None if it is yet to be built for this log, in this format."""
    path = folder / tables.VIEW_FILE
    if not path.exists():
        yield None
        return
    with (
        faults_as_unavailable(path, tables.how_to_rebuild(addin)),
        closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database,
    ):
        database.create_function("casefold", 1, lambda text: text and text.casefold(), deterministic=True)
        database.execute("BEGIN")
        yield View(database) if tables.is_view_of(database, log_id) else None


def among(column: str, values: Sequence[object]) -> str:
    return f"{column} IN ({', '.join('?' * len(values))})"


def as_glob(pattern: str) -> str:
    return printable(pattern).casefold().replace("[!", "[^")


def _without(row: Row, *keys: str) -> Row:
    return {key: value for key, value in row.items() if key not in keys}
