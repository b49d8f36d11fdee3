"""Events from outside: what a client may say, and how events travel.

A message on a transport is one or more events as JSON Lines. Nothing that comes this way can pass for an
event of the engine: it gets one of two types, no stream, and never the source `ferrybus`.
"""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast, get_args

from ferrybus.bus.events import Event, Level, new_event_id
from ferrybus.foundation.errors import FerrybusError

CLIENT_TYPE = "log.message"
FORWARDED_TYPE = "log.forwarded"  # an engine event of another bus
OUTSIDE_TYPES = (CLIENT_TYPE, FORWARDED_TYPE)
ENGINE_SOURCE = "ferrybus"
FORWARDED_SOURCE = "ferrybus (forwarded)"

# One event must fit a Service Bus message of the Standard tier, with room for the broker's own headers.
MAX_EVENT_BYTES = 192 * 1024
MAX_MESSAGE_BYTES = 1024 * 1024
MAX_POSTED_EVENTS = 10_000
MAX_HEADERS = 64
MAX_NAME = 200  # characters of a source, or of a header's name
# Below an event's limit, so that one which the other side may refuse for its size takes no others with it.
_PACKED_BYTES = 128 * 1024
_MAX_DEPTH = 32  # of forwarded data; what is merely parseable here could overflow the stack of a later reader
_MAX_ENGINE_ID = 1000
_HEADER_VALUES = (str, int, float)
_ID = re.compile(r"[0-9a-f]{32}")
_FROM_A_LOG = re.compile(r'\{"position":[1-9]')  # how `encode` begins an event that has been in a log
_POSTED_KEYS = ("message", "level", "source", "headers", "event_id", "id", "time")
_NOT_A_CLIENTS = f"it claims to be an event of the engine. Only the type {CLIENT_TYPE} is taken here."
_KEYS_OF_A_LOG = ("position", "type", "data", "stream")
_LEVELS = get_args(Level)
_to_json = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class BadEvent(FerrybusError, ValueError):
    """The message never quotes the event, which may hold anything."""


def client_event(
    message: object,
    *,
    level: object = "info",
    source: object,
    headers: object = None,
    event_id: object = 0,
) -> Event:
    """`event_id` is the sender's own number for this kind of event, which filters call EventID."""
    if not isinstance(message, str):
        raise BadEvent("the message must be text.")
    if level not in _LEVELS:
        raise BadEvent(f"the level must be one of {', '.join(_LEVELS)}.")
    if not isinstance(source, str) or not 0 < len(source) <= MAX_NAME or not source.isprintable():
        raise BadEvent(f"the source must be one line of 1 to {MAX_NAME} characters.")
    if is_reserved(source):
        raise BadEvent(f"the source '{ENGINE_SOURCE}' is the engine's own. Choose another.")
    if type(event_id) is not int or not 0 <= event_id < 2**31:
        raise BadEvent("the event id must be a whole number from 0 to 2,147,483,647.")
    if not message.isascii():  # as the log will hold it, so that it still fits when it is forwarded
        message = message.encode(errors="backslashreplace").decode()
    own_headers = _headers(headers)
    data = {"event_id": event_id} if event_id else {}
    event = Event(
        type=CLIENT_TYPE,
        message=message,
        level=cast(Level, level),
        source=source,
        headers=own_headers,
        data=data,
    )
    # A character takes at most 12 bytes in JSON, so most events need no measuring.
    if characters(event) > MAX_EVENT_BYTES // 16:
        _require_fit(size(event))
    return event


def is_reserved(source: str) -> bool:
    return source.strip().casefold() in (ENGINE_SOURCE, FORWARDED_SOURCE)


def characters(event: Event) -> int:
    """Of the message and the headers: a quick measure of an event from a client."""
    total = len(event.message)
    for name, value in event.headers.items():
        total += len(name) + len(value)
    return total


def size(event: Event) -> int:
    """Bytes as JSON."""
    return len(_to_json(event.as_json()))


def encode(events: Sequence[Event]) -> bytes:
    return "".join(_to_json(event.as_json()) + "\n" for event in events).encode()


def pack(events: Iterable[Event], limit: int = _PACKED_BYTES) -> Iterator[bytes]:
    """The bodies of messages, in order. An event that is over `limit` bytes gets one to itself.

    Clients' events never share one with the engine's, which the other side may refuse, message and all.
    """
    limit = min(limit, _PACKED_BYTES)
    body, holds_clients = bytearray(), False
    for event in events:
        line, is_clients = encode([event]), event.type == CLIENT_TYPE
        if body and (len(body) + len(line) > limit or is_clients != holds_clients):
            yield bytes(body)
            body.clear()
        body += line
        holds_clients = is_clients
    if body:
        yield bytes(body)


def is_echo(event: Event) -> bool:
    """It records the refusal of what a bus forwarded. Sent on, it could be refused in turn, without end."""
    return event.type == "input.rejected" and bool(_FROM_A_LOG.match(str(event.data.get("beginning"))))


def decode(body: bytes, *, forwarded: bool = False) -> list[Event]:
    """What a transport brought, as events for our log. One bad event refuses its whole message.

    With `forwarded`, engine events of another bus are taken too, each wrapped as `log.forwarded`.
    """
    events = []
    for fields in _lines(body):
        if _is_clients(fields):
            events.append(_as_client_event(fields))
        elif forwarded:
            events.append(_wrapped(_as_sent(fields)))
        else:
            raise BadEvent(_NOT_A_CLIENTS)
    return events


def decode_posted(body: bytes, sender: str) -> list[Event]:
    """What came over HTTP. People write that by hand too, so it may be a list, and only `message` is needed.

    `sender` has been proved. It is recorded in `data`, where no client can put it.
    """
    items = _lines(body, lists=True)
    if len(items) > MAX_POSTED_EVENTS:
        raise BadEvent(f"there are {len(items):,} events, and the limit is {MAX_POSTED_EVENTS:,}.")
    events, source = [], "api" if is_reserved(sender) else sender[:MAX_NAME]
    for number, fields in enumerate(items, 1):
        try:
            if not _is_clients(fields):
                raise BadEvent(_NOT_A_CLIENTS)
            if fields.keys() - {*_POSTED_KEYS, *_KEYS_OF_A_LOG}:
                raise BadEvent(f"it has an unknown key. There are: {', '.join(_POSTED_KEYS)}.")
            defaults = {
                "id": new_event_id(),
                "source": source,
                "data": {"event_id": fields.get("event_id", 0)},
            }
            event = _as_client_event(defaults | fields)
        except BadEvent as error:
            raise BadEvent(f"event {number}: {error}") from None
        events.append(replace(event, data={**event.data, "sent_by": sender}))
    return events


def _is_clients(fields: Mapping[str, Any]) -> bool:
    return bool(fields.get("type", CLIENT_TYPE) == CLIENT_TYPE and fields.get("stream") is None)


def decode_trusted(body: bytes) -> list[Event]:
    """Events exactly as a bus forwarded them, for addins that read a topic to which only that bus can write."""
    return [_as_sent(fields) for fields in _lines(body)]


def _lines(body: bytes, *, lists: bool = False) -> list[dict[str, Any]]:
    if len(body) > MAX_MESSAGE_BYTES:
        raise BadEvent(f"the message has {len(body):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}.")
    try:
        try:
            items = [json.loads(body, parse_constant=_no_constant)]  # one event may span lines
        except json.JSONDecodeError as error:
            if error.msg != "Extra data" and body.strip():
                raise
            items = [
                json.loads(line, parse_constant=_no_constant) for line in body.splitlines() if line.strip()
            ]
    except (ValueError, RecursionError) as error:
        cause = (
            f" ({error.msg}, at character {error.pos + 1})" if isinstance(error, json.JSONDecodeError) else ""
        )
        raise BadEvent(f"it is not JSON, nor JSON Lines in UTF-8{cause}.") from None
    if lists and len(items) == 1 and isinstance(items[0], list):
        items = items[0]
    if not items or not all(isinstance(item, dict) for item in items):
        raise BadEvent("each event must be a JSON object.")
    return items


def _no_constant(name: str) -> None:
    raise ValueError(name)


def _as_client_event(fields: Mapping[str, Any]) -> Event:
    data = fields.get("data") or {}
    # Another bus may forward its `sent_by`. We cannot vouch for that, so it is left out.
    if not isinstance(data, dict) or set(data) - {"event_id", "sent_by"}:
        raise BadEvent("'data' may hold only 'event_id'. Use 'headers' for the rest.")
    event = client_event(
        fields.get("message"),
        level=fields.get("level", "info"),
        source=fields.get("source"),
        headers=fields.get("headers"),
        event_id=data.get("event_id", 0),
    )
    return replace(event, id=_id(fields), time=_time(fields) if "time" in fields else event.time)


def _as_sent(fields: Mapping[str, Any]) -> Event:
    kinds = {"type": str, "message": str, "source": str, "data": dict, "position": int, "stream": str | None}
    if (
        not all(isinstance(fields.get(key), kind) for key, kind in kinds.items())
        or fields.get("level") not in _LEVELS
    ):
        raise BadEvent("it lacks a field that a forwarded event has.")
    _require_storable(fields["data"])
    own = {key: fields[key] for key in (*kinds, "level") if key in fields}
    given = fields.get("id")
    if not (isinstance(given, str) and 0 < len(given) <= _MAX_ENGINE_ID and given.isprintable()):
        raise BadEvent(
            f"'id' must be one line of 1 to {_MAX_ENGINE_ID} characters. Repeats are dropped by it."
        )
    return Event(**own, id=given, time=_time(fields), headers=_headers(fields.get("headers")))


def _wrapped(event: Event) -> Event:
    data = event.data if event.type == FORWARDED_TYPE else {"type": event.type, "data": event.data}
    # An engine derives some ids, such as a rejection's. Taken as it is, one could displace a later event of ours.
    if not _ID.fullmatch(event.id):
        event = replace(event, id=hashlib.sha256(event.id.encode()).hexdigest()[:32])
    wrapped = replace(event, type=FORWARDED_TYPE, source=FORWARDED_SOURCE, data=data, stream=None, position=0)
    _require_fit(size(wrapped))
    return wrapped


def _require_storable(value: object, depth: int = 0) -> None:
    if depth > _MAX_DEPTH:
        raise BadEvent(f"its 'data' is nested more than {_MAX_DEPTH} deep.")
    if isinstance(value, float) and not math.isfinite(value):
        raise BadEvent("its 'data' holds a number that is too large.")
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _require_storable(item, depth + 1)


def _id(fields: Mapping[str, Any]) -> str:
    given = fields.get("id")
    plain = given.lower().replace("-", "") if isinstance(given, str) else ""
    if not _ID.fullmatch(plain):
        raise BadEvent("'id' must be a UUID, or 32 hex digits. Repeats are dropped by it.")
    return plain


def _time(fields: Mapping[str, Any]) -> datetime:
    try:
        time = datetime.fromisoformat(fields["time"])
        if time.tzinfo and 1970 <= time.year < 9999:
            return time.astimezone(UTC)
    except (KeyError, TypeError, ValueError):
        pass
    raise BadEvent("'time' must be ISO 8601 with an offset, such as 2027-01-04T06:30:00Z.")


def _headers(headers: object) -> dict[str, str]:
    if headers is None:
        return {}
    if not isinstance(headers, Mapping) or len(headers) > MAX_HEADERS:
        raise BadEvent(f"the headers must be a mapping of at most {MAX_HEADERS} names to texts.")
    own = {}
    for key, value in headers.items():
        if not (isinstance(key, str) and 0 < len(key) <= MAX_NAME and isinstance(value, _HEADER_VALUES)):
            raise BadEvent(
                f"a header needs a name of 1 to {MAX_NAME} characters, and a text or number as its value."
            )
        own[key] = str(value)
    return own


def _require_fit(count: int) -> None:
    if count > MAX_EVENT_BYTES:
        raise BadEvent(f"the event has {count:,} bytes as JSON, and the limit is {MAX_EVENT_BYTES:,}.")
