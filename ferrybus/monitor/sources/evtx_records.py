"""A Windows event, from the JSON that the `evtx` package makes of it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.monitor.sources.external import external_event

_AUDIT_FAILURE, _AUDIT_SUCCESS = 1 << 52, 1 << 53  # bits of Keywords
_BY_LEVEL = {1: "Error", 2: "Error", 3: "Warning"}  # 1 is Critical


def windows_event(text: str) -> Event | None:
    """None if the record is too damaged to be an event."""
    try:
        return _event(json.loads(text)["Event"])
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError):
        return None


def _event(record: dict[str, Any]) -> Event:
    system = record["System"]
    provider = _attributes(system.get("Provider"))
    event_id, task = _number(system["EventID"]), _number(system.get("Task"))
    qualifiers = _number(_attributes(system["EventID"]).get("Qualifiers"))
    rendered = record.get("RenderingInfo") or {}  # forwarded events can bring their text along
    parts = ("EventData", "UserData", "ProcessingErrorData", "BinaryEventData", "DebugData")
    lines = [line for part in parts for line in _lines("", record.get(part))]
    written = datetime.fromisoformat(_attributes(system["TimeCreated"])["SystemTime"])
    return external_event(
        _entry_type(_number(system.get("Level")), _number(system.get("Keywords"))),
        time=written.astimezone(UTC),
        source=str(provider.get("EventSourceName") or provider.get("Name") or ""),
        message=str(rendered.get("Message") or "\n".join(lines) or f"Event {event_id}"),
        headers={"host": str(system.get("Computer") or ""), "channel": str(system.get("Channel") or "")},
        event_id=event_id,
        instance_id=qualifiers << 16 | event_id,
        category=str(rendered.get("Task") or f"({task})"),
        category_number=task,
        index=_number(system["EventRecordID"]),
    )


def _entry_type(level: int, keywords: int) -> str:
    if keywords & _AUDIT_FAILURE:
        return "FailureAudit"
    return _BY_LEVEL.get(level) or ("SuccessAudit" if keywords & _AUDIT_SUCCESS else "Information")


def _attributes(element: Any) -> dict[str, Any]:
    return element.get("#attributes", {}) if isinstance(element, dict) else {}


def _number(element: Any) -> int:
    value = element.get("#text") if isinstance(element, dict) else element
    return int(value, 0) if value and isinstance(value, str) else int(value or 0)


def _lines(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, child in value.items():
            if not key.startswith("xmlns"):
                yield from _lines(name if key.startswith("#") else "" if key == "Data" else key, child)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(name, item)
    elif value not in (None, ""):
        text = json.dumps(value) if isinstance(value, bool) else str(value).strip()
        yield f"{name}: {text}" if name else text
