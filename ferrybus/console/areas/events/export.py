"""Events as files to download."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.foundation.text import printable

_COLUMNS = ("position", "time", "level", "type", "source", "message", "headers", "data", "stream", "id")
# Also after a semicolon: where that is the list separator, a spreadsheet starts a new cell there.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


class Format(NamedTuple):
    media_type: str
    start: bytes
    encode: Callable[[Sequence[Event]], bytes]


def readable(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent)


def _cell(value: object) -> str:
    text = readable(value) if isinstance(value, dict) else "" if value is None else str(value)
    return _FORMULA.sub(r"\1'", printable(text))


def _rows(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode()


def _as_csv(events: Sequence[Event]) -> bytes:
    return _rows(map(event.as_json().get, _COLUMNS) for event in events)


FORMATS = {
    "jsonl": Format("application/x-ndjson", b"", wire.encode),
    "csv": Format(
        "text/csv", codecs.BOM_UTF8 + _rows([_COLUMNS]), _as_csv
    ),  # the mark tells Excel the encoding
}
