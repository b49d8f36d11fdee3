"""What `read` asks for, as SQL. A partial index serves only a query that repeats its condition word for word."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ferrybus.bus.sqlite.rows import microseconds
from ferrybus.bus.store import INDEXED_HEADERS, Query


def conditions(query: Query) -> Iterator[tuple[Any, ...]]:
    """Each is SQL, followed by its values. A `+` keeps SQLite from the index that would find more rows."""
    stream, types, where = query.stream, query.types, query.where
    yield "position > ?", query.after
    if query.before is not None:
        yield "position < ?", query.before
    if where.positions:
        yield _among("position", where.positions)
    if stream is not None:
        yield "stream = ?", stream
    by_level = bool(where.levels) and "info" not in where.levels and stream is None
    if types:
        yield _among("+type" if by_level or stream is not None else "type", types)
    if where.levels:
        yield _among("level", where.levels)
    if by_level:
        yield ("level != 'info'",)
    if where.since:
        yield "time >= ?", microseconds(where.since)
    if where.until:
        yield "time <= ?", microseconds(where.until)
    if where.source is not None:
        yield "source = ?", _storable(where.source)
    for name, value in where.headers:
        if len(types) == 1 and INDEXED_HEADERS.get(types[0]) == name and value.isprintable():
            yield f"type = '{types[0]}' AND json_extract(headers, '$.{name}') = ?", value
        else:  # a quote within a name or a value is escaped, so neither can look like this
            pair = f"{json.dumps(name)}:{json.dumps(value)}"
            yield (
                "instr(headers, ?) AND (instr(headers, ?) OR instr(headers, ?))",
                pair,
                "{" + pair,
                "," + pair,
            )
    for text in where.in_message:
        yield "instr(message, ?)", _storable(text)
    for text in where.in_headers:
        yield "instr(headers, ?)", json.dumps(text)[1:-1]


def _among(column: str, values: Sequence[object]) -> tuple[Any, ...]:
    return f"{column} IN ({', '.join('?' * len(values))})", *values


def _storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
