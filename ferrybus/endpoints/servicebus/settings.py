"""What can be said about a Service Bus queue, topic or subscription."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.proxy import HostName
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Duration, Settings, Size


def entity_name(text: str) -> str:
    if not re.fullmatch(r"[\w.$~-]+(?:/[\w.$~-]+)*", text, re.ASCII):
        raise ValueError("write the name alone, in letters, digits and . - _ /, such as orders.")
    return text


def _without_scheme(value: object) -> object:
    """The portal shows a namespace as an address."""
    if not isinstance(value, str):
        return value
    return re.sub(r"^(?:sb|https|amqps)://|(?::443)?/?$", "", value.strip())


def _full_name(host: str) -> str:
    return host if "." in host else f"{host}.servicebus.windows.net"


EntityName = Annotated[str, AfterValidator(entity_name)]


class ServiceBusSettings(Settings):
    connection_string: Secret | None = None
    """As the portal shows it, from `Endpoint=sb://` on. An `EntityPath` in it names the queue or topic."""
    namespace: Annotated[HostName, BeforeValidator(_without_scheme), AfterValidator(_full_name)] | None = None
    """Such as `acme.servicebus.windows.net`. With `credential`, it takes the place of `connection_string`."""
    credential: EntraSettings | None = None
    """The Entra ID identity that logs in to `namespace`."""
    queue: EntityName | None = None
    """The queue to read or send to."""
    topic: EntityName | None = None
    """The topic to send to, or the one that `subscription` belongs to."""
    subscription: EntityName | None = None
    """The topic's subscription to read."""
    name_property: Annotated[str, Field(min_length=1)] = "FileName"
    """The application property that carries the file's name. All the others are headers."""
    sessions: bool = False
    """Whether the queue or subscription that is read requires sessions. Each is read in order."""
    session_id: Annotated[str, Field(min_length=1, max_length=128)] | None = None
    """The session of every message that is sent. Without it, a forwarded message keeps its own."""
    duplicate_window: Annotated[Duration, Field(ge=0, le=7 * 86400)] = 0
    """How long the queue or topic drops a repeated message id, if it has duplicate detection. More than the
    entity's own window can double a message."""
    max_message_size: Annotated[Size, Field(ge=1024, le=100 * 2**20)] = 256 * 2**10
    """The entity's limit for a message with its properties. The default is the Standard tier's."""
    wait: Annotated[Duration, Field(ge=0.01, le=60)] = 2
    """How long to wait for a message before the queue counts as empty."""
    timeout: Annotated[Duration, Field(gt=0)] = 60
    """How long to wait for a connection, and for the broker's answer to one request."""

    @model_validator(mode="after")
    def _one_login_and_one_entity(self) -> Self:
        if self.connection_string:
            if self.namespace or self.credential:
                key = "namespace" if self.namespace else "credential"
                raise SettingError(key, "'connection_string' is the whole login. Remove one of the two.")
        elif not (self.namespace or self.credential):
            raise SettingError("connection_string", "add this, or 'namespace' and 'credential'.")
        elif not self.credential:
            raise SettingError("credential", "'namespace' needs one, such as {type: managed_identity}.")
        elif not self.namespace:
            raise SettingError("namespace", "'credential' needs one, such as acme.servicebus.windows.net.")
        if self.queue and (self.topic or self.subscription):
            key = "topic" if self.topic else "subscription"
            raise SettingError(key, "write either 'queue', or 'topic' and its 'subscription'.")
        return self
