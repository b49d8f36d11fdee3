"""Which entity of which namespace the settings mean. No error here quotes the connection string."""

import re
from dataclasses import dataclass, field

from ferrybus.bus.transports.servicebus_address import BadConnectionString, ConnectionString
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings, entity_name
from ferrybus.foundation.errors import SettingError


@dataclass(frozen=True)
class Target:
    host: str
    entity: str  # the queue or topic
    subscription: str | None
    login: str | None = field(default=None, repr=False)  # a connection string as the SDK wants it spelt

    @property
    def path(self) -> str:
        """What is read."""
        return f"{self.entity}/Subscriptions/{self.subscription}" if self.subscription else self.entity


def find_target(settings: ServiceBusSettings) -> Target:
    """Raises UnresolvedReference while the connection string has no value."""
    if not settings.connection_string:
        assert settings.namespace
        return Target(settings.namespace, *_entity(settings, None))
    try:
        given = ConnectionString.parse(settings.connection_string.reveal())
        return Target(given.host, *_entity(settings, given.entity_path), given.login)
    except BadConnectionString as error:
        raise SettingError("connection_string", error.advice) from None


def _entity(settings: ServiceBusSettings, entity_path: str | None) -> tuple[str, str | None]:
    named = settings.queue or settings.topic
    key = "topic" if settings.topic or settings.subscription else "queue"
    if not entity_path:
        if not named:
            raise SettingError(key, "add the name of the queue or topic.")
        return named, settings.subscription
    try:
        entity, *subscriptions = re.split("(?i)/subscriptions/", entity_name(entity_path), maxsplit=1)
    except ValueError:
        raise BadConnectionString("its EntityPath is not the name of a queue or topic") from None
    subscription = subscriptions[0] if subscriptions else settings.subscription
    for setting, given, fixed in (
        (key, named, entity),
        ("subscription", settings.subscription, subscription),
    ):
        if given and fixed and given.lower() != fixed.lower():
            raise SettingError(
                setting, f"the connection string's EntityPath is '{entity_path}'. Make them agree."
            )
    return entity, subscription
