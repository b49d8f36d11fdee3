"""Making a gateway's events its own: they must not pass for another run's, nor steer a node that reads them."""

import hashlib
import re
from dataclasses import replace
from datetime import timedelta
from typing import Any

from ferrybus.bus.event_types import EVENT_TYPES, FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import printable
from ferrybus.service.gateway.board import Reach, Work
from ferrybus.service.gateway.shapes import is_readable

MEMBER = r"(?:@\w[\w .-]{0,59})?"
_NUMBERS = (range(1000, 1100), range(2000, 2400), range(3000, 3100), range(4000, 5004))
_TRANSFER_TYPES = {
    name for name, each in EVENT_TYPES.items() if any(each.event_id in span for span in _NUMBERS)
}
_OWN_HEADERS = frozenset({"run", "member", "file", "pickup", "step", "request", "by"})
_LONGEST_HEADER, _LONGEST_MESSAGE = 4096, 100_000
_BELIEVED = timedelta(minutes=10)  # how far an event's time may be from ours


class OutOfReach(FerrybusError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{printable(what[:200])} is outside this gateway's assignment.")


def check_holder(reach: Reach, holder: object) -> str:
    form = rf"(?:spool|retained)/{re.escape(reach.transfer_id)}{MEMBER}(?:/[\w-]{{1,64}}){{0,2}}/?"
    if not (reach.transfer_id and isinstance(holder, str) and re.fullmatch(form, holder)):
        raise OutOfReach(f"the content of {holder}")
    return holder


def check_sha256(text: object) -> str:
    if not (isinstance(text, str) and re.fullmatch("[0-9a-f]{64}", text)):
        raise OutOfReach(f"the content {text}")
    return text


def vetted(event: Event, work: Work, lease: str | None) -> Event:
    """`lease` is one that the assignment holds. Its name is also the start of its transfer's streams."""
    reach = work.reach
    if event.type == "task.message" and reach.headers and event.stream is None:
        headers = reach.headers
    elif event.type in _TRANSFER_TYPES and lease:
        _check_stream(event, lease)
        own = {name: text[:_LONGEST_HEADER] for name, text in event.headers.items() if name in _OWN_HEADERS}
        if own.get("request") not in (None, reach.headers.get("routine_run")):
            raise OutOfReach(f"the request {own['request']}")
        headers = own | {"transfer": reach.transfer}
    else:
        raise OutOfReach(f"an event of type {event.type}")
    if event.type == FileEvent.RETAINED:  # the console and `fetch` follow these
        check_holder(reach, event.data.get("holder"))
        for each in hashes if isinstance(hashes := event.data.get("hashes"), list) else [None]:
            check_sha256(each)
    if not is_readable(event):
        raise OutOfReach(f"a malformed event of type {event.type}")
    is_believed = event.time.tzinfo is not None and abs(event.time - clock.now()) < _BELIEVED
    # No one else's id starts so, and a repeated call still gives the same one.
    id = hashlib.sha256(f"{work.id} {event.id}".encode(errors="backslashreplace")).hexdigest()
    return replace(
        event,
        id=f"gateway:{work.id[:12]}{id[:20]}",
        time=event.time if is_believed else clock.now(),
        source="ferrybus",
        message=printable(event.message[:_LONGEST_MESSAGE]),
        headers=headers | {"gateway": work.gateway},
        data=_without_settings(event.data),
    )


def _check_stream(event: Event, lease: str) -> None:
    form = re.fullmatch(rf"{re.escape(lease)}/([a-z]{{1,20}})/([\w-]{{0,64}})", event.stream or "")
    if event.stream is not None and not form:
        raise OutOfReach(f"the stream {event.stream}")
    if event.headers.get("pickup") != (form[2] if form and form[1] == "file" else None):
        raise OutOfReach(f"the pickup {event.headers.get('pickup')}")


def _without_settings(value: Any) -> Any:
    """From a recorded endpoint's settings a node would connect, with any of its secrets that they refer to."""
    if isinstance(value, dict):
        inner = {key: _without_settings(each) for key, each in value.items()}
        return inner | {"settings": None} if {"address", "settings"} <= inner.keys() else inner
    return list(map(_without_settings, value)) if isinstance(value, list) else value
