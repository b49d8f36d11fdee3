"""Events and selections as the database takes and gives them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.rows import microseconds
from ferrybus.bus.store import INDEXED_HEADERS, LogError, Mark, Query
from ferrybus.bus.trail.records import entry_for

COLUMNS = "position, time, id, type, level, source, message, headers, data, stream, effect"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SUBJECT_BYTES = 1000
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def raw(text: str) -> bytes:
    """Any text comes back from this unchanged, and sorts by its characters."""
    return text.encode(errors="surrogatepass")


def text(stored: bytes) -> str:
    return stored.decode(errors="surrogatepass")


def pack_events(events: Sequence[Event], *, with_positions: bool = False) -> str:
    return _to_json([_row(event, event.position if with_positions else None) for event in events])


def pack_marks(marks: Mapping[str, Mark | None]) -> str:
    return _to_json(
        {raw(name).hex(): None if mark is None else json.dumps(mark) for name, mark in marks.items()}
    )


def pack_cursors(cursors: Mapping[str, int | None]) -> str:
    return _to_json({raw(name).hex(): position for name, position in cursors.items()})


def _row(event: Event, position: int | None) -> tuple[object, ...]:
    subject = event.headers.get(INDEXED_HEADERS[event.type]) if event.type in INDEXED_HEADERS else None
    return (
        microseconds(event.time),
        raw(event.id).hex(),
        raw(event.type).hex(),
        event.level,
        raw(event.source).hex(),
        raw(event.message).hex(),
        _to_json(event.headers),
        _to_json(event.data),
        None if event.stream is None else raw(event.stream).hex(),
        event.effect,
        raw(subject)[:_SUBJECT_BYTES].hex() if isinstance(subject, str) else None,
        position,
        None if position else entry_for(event),  # a log that is moved brings its own trail
    )


def from_row(row: Sequence[Any]) -> Event:
    position, moment, event_id, event_type, level, source, message, headers, data, stream, effect = row
    try:
        return Event(
            position=position,
            id=text(event_id),
            time=_EPOCH + timedelta(microseconds=moment),
            type=text(event_type),
            level=level,
            source=text(source),
            message=text(message),
            headers={**json.loads(headers)},
            data={**json.loads(data)},
            stream=None if stream is None else text(stream),
            effect=effect,
        )
    except (ValueError, TypeError, OverflowError):
        raise LogError(
            f"event {position} of the log is damaged. Restore the database from a backup."
        ) from None


def _conditions(query: Query) -> Iterator[tuple[Any, ...]]:
    """Each is SQL, followed by its values."""
    stream, types, where = query.stream, query.types, query.where
    yield "position > %s", query.after
    if query.before is not None:
        yield "position < %s", query.before
    if stream is not None:
        yield "ferrybus.head(stream) = ferrybus.head(%s) AND stream = %s", raw(stream), raw(stream)
    if where.positions:
        yield "position = ANY (%s::bigint[])", list(where.positions)
    if where.levels:
        yield "level = ANY (%s)", list(where.levels)
    if where.levels and "info" not in where.levels:
        yield ("level <> 'info'",)
    if where.since:
        yield "time >= %s", microseconds(where.since)
    if where.until:
        yield "time <= %s", microseconds(where.until)
    if where.source is not None:
        yield "source = %s", raw(where.source)
    for name, value in where.headers:
        if len(types) == 1 and INDEXED_HEADERS.get(types[0]) == name:
            yield "subject = %s", raw(value)[:_SUBJECT_BYTES]
        pair = f"{json.dumps(name)}:{json.dumps(value)}"  # a quote within either is escaped
        yield "(strpos(headers, %s) > 0 OR strpos(headers, %s) > 0)", "{" + pair, "," + pair
    for part in where.in_message:
        yield "position(%s IN message) > 0", raw(part)
    for part in where.in_headers:
        yield "strpos(headers, %s) > 0", json.dumps(part)[1:-1]


def selecting(query: Query) -> tuple[str, list[object]]:
    """One branch a type, since only then does the index of types give events in order."""
    order = f"ORDER BY position {'DESC' if query.from_end else 'ASC'} LIMIT {int(query.limit)}"
    tests = list(_conditions(query))
    branches = [[*tests, ("type = %s", raw(each))] for each in dict.fromkeys(query.types)] or [[*tests]]
    union = " UNION ALL ".join(
        f"(SELECT {COLUMNS} FROM ferrybus.events WHERE {' AND '.join(test for test, *_ in branch)} {order})"
        for branch in branches
    )
    values = [value for branch in branches for _, *own in branch for value in own]
    return f"SELECT * FROM ({union}) AS found {order}", values


def page_of(table: str, prefix: str, after: str, limit: int | None) -> tuple[str, dict[str, object]]:
    """Rows of a table with long names, in order. No text holds the byte FF."""
    query = f"""SELECT * FROM ferrybus.{table}
        WHERE ferrybus.head(name) BETWEEN ferrybus.head(%(first)s) AND ferrybus.head(%(end)s)
            AND name >= %(first)s AND name <> %(after)s AND name < %(end)s
        ORDER BY ferrybus.head(name), name LIMIT %(limit)s"""
    ends = {"first": raw(max(prefix, after)), "after": raw(after), "end": raw(prefix) + b"\xff"}
    return query, {**ends, "limit": limit}
