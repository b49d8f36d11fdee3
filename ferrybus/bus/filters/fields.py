"""An event as filters and mail templates see it."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple

from ferrybus.bus.event_types import EVENT_TYPES, EXTERNAL_TYPE
from ferrybus.bus.events import Event
from ferrybus.bus.filters.terms import Kind, in_range
from ferrybus.bus.wire import OUTSIDE_TYPES

ENTRY_TYPES = ("Information", "Warning", "Error", "SuccessAudit", "FailureAudit")  # in order of ErrorLevel
_BY_LEVEL = {"info": "Information", "warning": "Warning", "error": "Error"}
_NOT_THE_ENGINES = {*OUTSIDE_TYPES, EXTERNAL_TYPE}


class Field(NamedTuple):
    variable: str  # its name in a template
    kind: Kind
    read: Callable[[Event], Any]


def event_fields(event: Event) -> dict[str, Any]:
    """All that a filter can see, under the names that templates use, such as `entry_type`."""
    return {field.variable: field.read(event) for field in FIELDS.values()}


def _external(event: Event, key: str) -> object:
    return event.data.get(key) if event.type == EXTERNAL_TYPE else None


def _whole(value: object, otherwise: int = 0) -> int:
    return value if type(value) is int and in_range(value) else otherwise


def _entry_type(event: Event) -> str:
    given = _external(event, "entry_type")
    return str(given) if given in ENTRY_TYPES else _BY_LEVEL.get(event.level, "Error")


def _error_level(event: Event) -> int:
    return _whole(_external(event, "error_level"), ENTRY_TYPES.index(_entry_type(event)))


def _event_id(event: Event) -> int:
    known = EVENT_TYPES.get(event.type)
    return (known.event_id or _whole(event.data.get("event_id"))) if known else 0


def _category(event: Event) -> str:
    given = _external(event, "category")
    return given if isinstance(given, str) else ""


def _external_number(key: str, otherwise: Callable[[Event], int]) -> Callable[[Event], int]:
    return lambda event: _whole(_external(event, key), otherwise(event))


def _local_time(event: Event) -> datetime:
    try:
        return event.time.astimezone()
    except (OverflowError, ValueError, OSError):  # year 1 is how .NET says "no time"
        return event.time


def _engine_header(name: str) -> Callable[[Event], str]:
    """A client chooses its own headers, so only the engine's are believed."""
    return lambda event: "" if event.type in _NOT_THE_ENGINES else event.headers.get(name, "")


FIELDS = {
    "EntryType": Field("entry_type", Kind.ENTRY_TYPE, _entry_type),
    "ErrorLevel": Field("error_level", Kind.WHOLE, _error_level),
    "Source": Field("source", Kind.TEXT, lambda event: event.source),
    "Message": Field("message", Kind.TEXT, lambda event: event.message),
    "EventID": Field("event_id", Kind.WHOLE, _event_id),
    "Category": Field("category", Kind.TEXT, _category),
    "CategoryNumber": Field("category_number", Kind.WHOLE, _external_number("category_number", lambda _: 0)),
    "InstanceID": Field("instance_id", Kind.WHOLE, _external_number("instance_id", _event_id)),
    "Index": Field("index", Kind.WHOLE, _external_number("index", lambda event: event.position)),
    "TimeGenerated": Field("time_generated", Kind.TIME, _local_time),
    "Type": Field("type", Kind.EVENT_TYPE, lambda event: event.type),
    "Transfer": Field("transfer", Kind.TEXT, _engine_header("transfer")),
    "FileName": Field("file_name", Kind.TEXT, _engine_header("file")),
    "Headers": Field("headers", Kind.HEADERS, lambda event: event.headers),
}
