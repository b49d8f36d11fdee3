"""Events as the embedded log's rows."""

import json
import sqlite3
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import chain
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError

RESTORE = "Restore the state folder from a backup."
_ROWS_AT_ONCE = 2048  # of up to ten values each; SQLite takes 32,766
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

Row = tuple[object, ...]


def insert(database: sqlite3.Connection, statement: str, rows: Sequence[Row]) -> None:
    """Not `executemany`: it lets go of the GIL for each row, and a busy thread then keeps that for 5 ms."""
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        room = 1 << (len(part) - 1).bit_length()  # few sizes, so that each is compiled only once
        padding = [0] * (room - len(part)) * len(part[0])
        values = [*chain.from_iterable(part), *padding, len(part)]
        database.execute(_with_room(statement, room, len(part[0])), values)


@cache
def _with_room(statement: str, rows: int, columns: int) -> str:
    values = ", ".join([f"({', '.join('?' * columns)})"] * rows)
    return statement.format(rows=f"(VALUES {values}) LIMIT ?")


def microseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def to_row(event: Event) -> Row:
    return (
        event.id,
        microseconds(event.time),
        event.type,
        event.level,
        event.source,
        event.message.encode(errors="backslashreplace").decode(),
        _object(event.headers),
        _object(event.data),
        event.stream,
        event.effect,
    )


def _object(values: Mapping[str, Any]) -> str:
    return "{}" if values == {} else _to_json(values)


def from_row(row: Sequence[Any]) -> Event:
    try:
        position, event_id, moment, event_type, level, source, message, headers, data, stream, effect = row
        event = Event(
            position=position,
            id=event_id,
            time=_EPOCH + timedelta(microseconds=moment),
            type=event_type,
            level=level,
            source=source,
            message=message,
            headers=json.loads(headers),
            data=json.loads(data),
            stream=stream,
            effect=effect,
        )
        if isinstance(event.headers, dict) and isinstance(event.data, dict):
            return event
    except (ValueError, TypeError, OverflowError):
        pass
    raise LogError(f"event {row[0]} of the log is damaged. {RESTORE}")
