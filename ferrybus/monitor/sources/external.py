"""The events that every outside source gives."""

from collections.abc import Mapping
from datetime import datetime

from ferrybus.bus.event_types import EXTERNAL_TYPE
from ferrybus.bus.events import Event, Level

_LEVELS: dict[str, Level] = {"Warning": "warning", "Error": "error", "FailureAudit": "error"}


def external_event(
    entry_type: str,
    *,
    time: datetime,
    source: str,
    message: str,
    headers: Mapping[str, str] | None = None,
    **fields: int | str,
) -> Event:
    """`fields` are those that filters read from `data`, such as `event_id`."""
    return Event(
        type=EXTERNAL_TYPE,
        level=_LEVELS.get(entry_type, "info"),
        time=time,
        source=source,
        message=message,
        headers={name: value for name, value in (headers or {}).items() if value},
        data={"entry_type": entry_type, **fields},
    )


def notice(message: str) -> Event:
    """Says that a part of the source could not be read, where raising would hide the rest for good."""
    return Event(type=EXTERNAL_TYPE, level="error", message=message, data={"notice": True})


def is_notice(event: Event) -> bool:
    """Such an event is for the recipients whatever their filter, which what was unreadable might have passed."""
    return event.type == EXTERNAL_TYPE and event.data.get("notice") is True
