"""Between the SDK's messages and ours."""

import json
from datetime import UTC, datetime, timedelta
from typing import Any

from azure.servicebus import ServiceBusMessage, ServiceBusReceivedMessage
from azure.servicebus.amqp import AmqpMessageBodyType

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.servicebus.metadata import SYSTEM_PROPERTIES, metadata_of, typed_headers
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LONGEST_ID = 128


def identify(received: ServiceBusReceivedMessage) -> str:
    """The time is part of it, because a queue that is made anew starts its sequence numbers again."""
    moment = received.enqueued_time_utc or _EPOCH
    return f"{moment:%Y%m%dT%H%M%S}{moment.microsecond // 1000:03}Z-{received.sequence_number}"


def incoming(received: ServiceBusReceivedMessage, settings: ServiceBusSettings) -> Message:
    properties = {_text(key): value for key, value in (received.application_properties or {}).items()}
    name = _text(properties.pop(settings.name_property, None), errors="surrogateescape")
    enqueued = received.enqueued_time_utc
    return Message(
        id=identify(received),
        name=name or f"message-{identify(received)}",
        body=_body(received),
        headers={key: _text(value) for key, value in properties.items()},
        session=received.session_id if settings.sessions else None,
        enqueued_ns=(enqueued - _EPOCH) // timedelta(microseconds=1) * 1000 if enqueued else None,
        metadata=metadata_of(received, properties),
    )


def outgoing(message: Message, settings: ServiceBusSettings) -> tuple[ServiceBusMessage, int]:
    """Also the size, without the few bytes that AMQP adds to each field."""
    properties: dict[Any, Any] = {**message.headers, settings.name_property: message.name}
    system = {name: message.metadata[name] for name in SYSTEM_PROPERTIES if name in message.metadata}
    session = settings.session_id or message.session
    if max(len(message.id), len(session or "")) > _LONGEST_ID:
        raise EndpointError(f"a message id or session id has at most {_LONGEST_ID} characters. Shorten it.")
    try:
        texts = "".join(
            [message.id, session or "", *properties, *properties.values(), *system.values()]
        ).encode()
    except UnicodeEncodeError:
        raise EndpointError("a message's name and headers must be UTF-8 text. Rename the file.") from None
    properties |= typed_headers(message.metadata) | {settings.name_property: message.name}
    built = ServiceBusMessage(
        message.body, message_id=message.id, session_id=session, application_properties=properties, **system
    )
    return built, len(message.body) + len(texts)


def _body(received: ServiceBusReceivedMessage) -> bytes:
    match received.body_type, received.body:
        case AmqpMessageBodyType.DATA, sections:
            return b"".join(sections)
        case AmqpMessageBodyType.SEQUENCE, sections:
            return json.dumps([_plain(item) for section in sections for item in section]).encode()
        case _, None:
            return b""
        case _, bytes(value):
            return bytes(value)
        case _, value:
            return json.dumps(_plain(value)).encode()


def _text(value: object, errors: str = "backslashreplace") -> str:
    match value:
        case None:
            return ""
        case bytes():  # the SDK gives strings, symbols and binary alike as bytes
            return value.decode(errors=errors)
        case bool() | list() | dict():
            return json.dumps(_plain(value))
    return str(_plain(value))


def _plain(value: object) -> object:
    """What JSON can hold. Bytes that are not UTF-8 become surrogate escapes, so that none is lost."""
    match value:
        case None | bool():
            return value
        case int():  # a described number is of a subclass
            return int(value)
        case float():
            return float(value)
        case bytes():
            return value.decode(errors="surrogateescape")
        case list():
            return [_plain(item) for item in value]
        case dict():
            return {_plain(key): _plain(item) for key, item in value.items()}
    return str(value)
