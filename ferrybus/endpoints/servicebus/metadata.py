"""What subscriptions filter on besides the headers' text: system properties, and the types of the headers.

It is kept in the log, so it is JSON.
"""

import base64
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

from azure.servicebus import ServiceBusReceivedMessage
from azure.servicebus._pyamqp.types import TYPE, VALUE, AMQPTypes

SYSTEM_PROPERTIES = ("subject", "correlation_id", "content_type", "reply_to", "reply_to_session_id", "to")

_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "null": lambda _: None,
    "boolean": lambda text: text == "True",
    "int": int,
    "long": lambda text: {TYPE: AMQPTypes.long, VALUE: int(text)},
    "ulong": lambda text: {TYPE: AMQPTypes.ulong, VALUE: int(text)},
    "double": float,
    "decimal": Decimal,
    "uuid": UUID,
    "binary": lambda text: {TYPE: AMQPTypes.binary, VALUE: base64.b64decode(text)},
    "string": str,
}


def metadata_of(received: ServiceBusReceivedMessage, properties: Mapping[str, object]) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    for name in SYSTEM_PROPERTIES:
        if (value := getattr(received, name)) is not None:
            metadata[name] = (
                value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
            )
    if typed := {name: found for name, value in properties.items() if (found := _typed(value))}:
        metadata["typed_headers"] = typed
    return metadata


def typed_headers(metadata: Mapping[str, Any]) -> dict[str, object]:
    """The headers that are not plain strings, as the SDK wants them."""
    headers: dict[str, object] = {}
    for name, (kind, text, descriptor) in metadata.get("typed_headers", {}).items():
        value = _FROM_TEXT[kind](text)
        headers[name] = ({TYPE: AMQPTypes.symbol, VALUE: descriptor}, value) if descriptor else value
    return headers


def _typed(value: object) -> list[str] | None:
    """Type, value and descriptor. .NET has a descriptor on a `DateTimeOffset`, a `TimeSpan` and a `Uri`."""
    descriptor = getattr(value, "descriptor", None)
    descriptor = descriptor.decode(errors="replace") if isinstance(descriptor, bytes) else ""
    match value:
        case None:
            return ["null", "", ""]
        case bool():
            return ["boolean", str(value), ""]
        case int():  # the SDK does not tell how wide it was
            is_small = -(2**31) <= value < 2**31 and not descriptor
            return ["int" if is_small else "long" if value < 2**63 else "ulong", str(value), descriptor]
        case float():
            return ["double", str(value), descriptor]
        case Decimal() if value.is_finite():
            return ["decimal", str(value), ""]
        case UUID():
            return ["uuid", str(value), ""]
        case bytes():  # a string, a symbol or binary
            try:
                text = value.decode()
            except UnicodeDecodeError:
                return ["binary", base64.b64encode(value).decode(), descriptor]
            return ["string", text, descriptor] if descriptor else None
    return None
