"""The three shapes that readers give, and how each becomes the one that a writer needs."""

import marshal
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ferrybus.foundation.headroom import room_for
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, StepContext, StepError
from ferrybus.processing_steps.formats.limits import MAX_COLUMNS, MAX_DEPTH, shown, too_deep, too_many_columns
from ferrybus.processing_steps.formats.tables import Table, batched, sliced

TEXT_KEY = "#text"  # an XML element's own text, beside its attributes


class Bare(str):
    """A JSON number, as it was written. A float would turn 10.50 into 10.5."""

    __slots__ = ()


Value = Any
"""A str, Bare, bool or None, or a list or dict of values."""


@dataclass(frozen=True)
class Document:
    value: Value


@dataclass(frozen=True)
class Records:
    items: Iterator[tuple[int, Value]]  # each after its number
    unit: str = "line"


Content = Table | Records | Document


def text_of(value: Value) -> str:
    return value if isinstance(value, str) else {None: "", True: "true", False: "false"}[value]


def leaves(value: Value, place: str, path: str = "") -> Iterator[tuple[str, str]]:
    """Each key and text after its place, for finding what a message is about."""
    here = f"{place}, key {shown(path[-40:])}" if path else place
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value, start=1):
            yield here, str(key)
            yield from leaves(each, place, f"{path}.{key}" if path else str(key))
    else:
        yield here, text_of(value)


def as_records(content: Records | Document) -> Records:
    if isinstance(content, Records):
        return content
    value = content.value
    while (
        isinstance(value, dict)
        and len(value) == 1
        and isinstance(inner := next(iter(value.values())), list | dict)
    ):
        value = inner  # a mere wrapper, such as {"orders": [...]}
    items = value if isinstance(value, list) else [content.value]
    return Records(enumerate(items, start=1), "record")


@contextmanager
def as_table(content: Content, context: StepContext) -> Iterator[Table]:
    """Any record may bring a new column, so the rows wait on disk until all are known."""
    if isinstance(content, Table):
        yield content
        return
    records = as_records(content)
    blanks: dict[str, str] = {}

    def packed() -> Iterator[bytes]:
        for number, record in records.items:
            cells = _flat(record, records.unit, number)
            if not cells.keys() <= blanks.keys():
                blanks.update(dict.fromkeys(cells, ""))
                if len(blanks) > MAX_COLUMNS:
                    raise too_many_columns(f"{records.unit} {number}")
            yield marshal.dumps((number, dict(zip(cells, map(str, cells.values()), strict=True))))

    folder = context.scratch or tempfile.gettempdir()
    with tempfile.SpooledTemporaryFile(CHUNK_SIZE, dir=str(folder)) as spool:
        sizes = []
        for group in in_groups(packed()):
            context.check_stop()
            data = marshal.dumps(group)
            with room_for(len(data), folder):
                sizes.append(spool.write(data))
        spool.seek(0)
        waiting = (marshal.loads(each) for size in sizes for each in marshal.loads(spool.read(size)))
        rows = ((number, list((blanks | cells).values())) for number, cells in waiting)
        yield Table(list(blanks), sliced(batched(rows, records.unit), list(blanks)), records.unit)


def in_groups(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Enough of them at a time to be worth a write to disk."""
    group, size = [], 0
    for chunk in chunks:
        group.append(chunk)
        if (size := size + len(chunk)) >= CHUNK_SIZE:
            yield group
            group, size = [], 0
    yield group


def _flat(record: Value, unit: str, number: int) -> dict[str, str]:
    if not isinstance(record, dict):
        if isinstance(record, str) and not record.strip():  # an empty XML element
            return {}
        raise BadContent(
            f"{unit} {number}: the record is a plain value or a list, so it has no names for columns."
        )
    if {str, Bare}.issuperset(map(type, record.values())) and TEXT_KEY not in record:
        return record
    cells: dict[str, str] = {}
    _flatten(record, "", cells, f"{unit} {number}", 1)
    return cells


def _flatten(value: Value, path: str, cells: dict[str, str], place: str, depth: int) -> None:
    if isinstance(value, dict):
        if depth > MAX_DEPTH:
            raise too_deep(place)
        for key, each in value.items():
            name = key if not path else path if key == TEXT_KEY else f"{path}.{key}"
            _flatten(each, name, cells, place, depth + 1)
    elif isinstance(value, list):
        if value:
            raise StepError(
                f"{place}: {shown(path)} is a list, which one cell cannot hold. If its items are the rows, "
                "name it in 'record'. Or else convert to json, jsonl or xml."
            )
    elif path in cells:
        raise BadContent(f"{place}: two values would both go to the column {shown(path)}.")
    else:
        cells[path] = text_of(value)
