"""The part of a filter that a store can test. It never leaves out an event of the log that the filter takes."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

from ferrybus.bus.event_types import EVENT_TYPES
from ferrybus.bus.events import Event, Level
from ferrybus.bus.filters.terms import Term
from ferrybus.bus.store import EVERYTHING, Selection

_ANY = Event(type="", message="")
_HEADER_OF = {"Transfer": "transfer", "FileName": "file"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "=": "="}
_MOST_CONDITIONS = 16  # keeps the store's query small; the filter itself tests the rest


def narrow(term: Term) -> tuple[tuple[str, ...], Selection]:
    """The `types` and `where` of a read. Times such as DateTime.Now are those of this moment."""
    types: tuple[str, ...] = ()
    where = EVERYTHING
    for each in list(conjuncts(term))[:_MOST_CONDITIONS]:
        if not each.fields:
            continue
        if each.fields <= {"EntryType", "ErrorLevel"}:
            levels = where.levels or get_args(Level)
            taken = tuple(level for level in levels if each.evaluate(replace(_ANY, level=level)))
            where = replace(where, levels=taken or where.levels)
        elif each.fields <= {"Type", "EventID"}:
            if not each.evaluate(_ANY):  # else it also takes types that the table lacks
                types = tuple(name for name in types or EVENT_TYPES if _may_take(each, name)) or types
        elif compared := comparison(each):
            where = _with_comparison(where, *compared)
    return types, where


def conjuncts(term: Term) -> Iterator[Term]:
    if term.key == "and":
        for part in term.parts:
            yield from conjuncts(part)
    else:
        yield term


def _may_take(term: Term, type: str) -> bool:
    has_own_number = "EventID" in term.fields and EVENT_TYPES[type].event_id is None
    return has_own_number or bool(term.evaluate(replace(_ANY, type=type)))


def comparison(term: Term) -> tuple[str, Term, Any] | None:
    """Its key, what it reads of the event, and the fixed value that it compares that with."""
    if len(term.parts) != 2:
        return None
    key, (left, right) = term.key, term.parts
    if right.fields and key in _MIRRORED:
        key, left, right = _MIRRORED[key], right, left
    if right.fields or not (value := right.evaluate(_ANY)):  # an empty text also matches what is absent
        return None
    return key, left, value


def _with_comparison(where: Selection, key: str, left: Term, value: Any) -> Selection:
    field, header = field_of(left), header_of(left)
    is_part = key in ("contains", "startswith", "endswith")
    if field == "TimeGenerated" and key in (">", ">="):
        return replace(where, since=value)
    if field == "TimeGenerated" and key in ("<", "<="):
        return replace(where, until=value)
    if field == "Source" and key == "=":
        return replace(where, source=value)
    if field == "Message" and (is_part or key == "="):
        return replace(where, in_message=(*where.in_message, value))
    if header is not None and key == "=":
        return replace(where, headers=(*where.headers, (header, value)))
    if header is not None and is_part:
        return replace(where, in_headers=(*where.in_headers, value))
    return where


def field_of(term: Term) -> str:
    return "" if term.parts else next(iter(term.fields), "")


def header_of(term: Term) -> str | None:
    if term.key == "[" and field_of(term.parts[0]) == "Headers" and term.parts[1].is_constant:
        return str(term.parts[1].value)
    return _HEADER_OF.get(field_of(term))
