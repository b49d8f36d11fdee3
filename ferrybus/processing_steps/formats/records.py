"""The three shapes that readers give, and how each becomes the one that a writer needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ferrybus.processing_steps.base import BadContent, StepError
from ferrybus.processing_steps.formats.limits import MAX_COLUMNS, MAX_DEPTH, shown, too_deep, too_many_columns
from ferrybus.processing_steps.formats.tables import Table, batched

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
    read: Callable[[], Iterator[tuple[int, Value]]]  # from the start, each after its number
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
    return Records(lambda: enumerate(items, start=1), "record")


def as_table(content: Content) -> Table:
    """The records are read twice, since any of them may bring a new column."""
    if isinstance(content, Table):
        return content
    records = as_records(content)
    seen: dict[str, str] = {}
    for number, record in records.read():
        seen |= dict.fromkeys(_flat(record, records.unit, number), "")
        if len(seen) > MAX_COLUMNS:
            raise too_many_columns(f"{records.unit} {number}")
    rows = (
        (number, list((seen | _flat(record, records.unit, number)).values()))
        for number, record in records.read()
    )
    return Table(list(seen), batched(rows, records.unit, sum(map(len, seen))), records.unit)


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
