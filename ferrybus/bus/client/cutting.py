"""Making an event fit, where there is nobody to tell that it does not."""

from collections.abc import Mapping
from dataclasses import replace

from ferrybus.bus import wire
from ferrybus.bus.events import Event, Level

_MARK = "truncated"  # a header
_GAP = "\n[... cut ...]\n"
_SHORTEST = 64


def fitting_event(
    message: str, *, level: Level, source: str, headers: Mapping[str, str], event_id: int = 0
) -> Event:
    """As `wire.client_event`, but what is too much is cut. Of too many headers, the first are kept."""
    kept = list(headers.items())
    if len(kept) >= wire.MAX_HEADERS:
        kept = [*kept[: wire.MAX_HEADERS - 1], (_MARK, "true")]
    event = wire.client_event("", level=level, source=source, headers=None, event_id=event_id)
    event = replace(
        event,
        message=message.encode(errors="backslashreplace").decode(),
        headers={name[: wire.MAX_NAME]: value for name, value in kept if name},
    )
    if wire.characters(event) <= wire.MAX_EVENT_BYTES // 16:
        return event
    while wire.size(event) > wire.MAX_EVENT_BYTES:
        shorter = cut(event)
        if shorter == event:  # it is the headers' names
            shorter = replace(event, headers={_MARK: "true"})
        event = shorter
    return event


def cut(event: Event) -> Event:
    """Shorten its longest texts by a quarter, or down to the limit, and mark it. Short texts stay whole."""
    longest = max(map(len, [event.message, *event.headers.values()]))
    if longest <= _SHORTEST:
        return event
    length = min(longest * 3 // 4, wire.MAX_EVENT_BYTES)
    others = [(name, value) for name, value in event.headers.items() if name != _MARK]
    headers = {name: _without_middle(value, length) for name, value in others[: wire.MAX_HEADERS - 1]}
    return replace(event, message=_without_middle(event.message, length), headers=headers | {_MARK: "true"})


def _without_middle(text: str, length: int) -> str:
    """A traceback says most at its end."""
    half = (length - len(_GAP)) // 2
    return text if len(text) <= length else text[:half] + _GAP + text[-half:]
