"""Events as files to download."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.foundation import spreadsheet

_COLUMNS = ("position", "time", "level", "type", "source", "message", "headers", "data", "stream", "id")


class Format(NamedTuple):
    media_type: str
    start: bytes
    encode: Callable[[Sequence[Event]], bytes]


def readable(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _as_csv(events: Sequence[Event]) -> bytes:
    rows = (map(event.as_json().get, _COLUMNS) for event in events)
    return spreadsheet.rows(
        (readable(each) if isinstance(each, dict) else each for each in row) for row in rows
    )


FORMATS = {
    "jsonl": Format("application/x-ndjson", b"", wire.encode),
    "csv": Format("text/csv", spreadsheet.heading(_COLUMNS), _as_csv),
}
