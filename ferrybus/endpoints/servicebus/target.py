"""Which entity of which namespace the settings mean. No error here quotes the connection string."""

import re
from dataclasses import dataclass, field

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
    parts = _parts(settings.connection_string.reveal())
    endpoint = re.fullmatch(r"(?:sb|amqps)://([a-z0-9.-]+(?::\d+)?)/?", parts.get("endpoint", "").lower())
    if not endpoint:
        raise _malformed("it has no Endpoint=sb://HOST/")
    login = f"Endpoint=sb://{endpoint[1]}/;{_key(parts)}"
    if parts.get("usedevelopmentemulator", "").lower() == "true":
        login += ";UseDevelopmentEmulator=true"
    return Target(endpoint[1], *_entity(settings, parts.get("entitypath")), login)


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(str.strip, text.strip().strip("\"'").split(";")):
        name, equals, value = part.partition("=")
        if not equals:
            raise _malformed("one of its parts is not NAME=VALUE")
        if parts.setdefault(name.strip().lower(), value.strip()) != value.strip():
            raise _malformed("it has a part twice")
    return parts


def _key(parts: dict[str, str]) -> str:
    name, key, signature = (parts.get(f"sharedaccess{part}") for part in ("keyname", "key", "signature"))
    if name and key and not signature:
        return f"SharedAccessKeyName={name};SharedAccessKey={key}"
    if signature and not key:
        return f"SharedAccessSignature={signature}"
    raise _malformed("it needs either SharedAccessKeyName and SharedAccessKey, or SharedAccessSignature")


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
        raise _malformed("its EntityPath is not the name of a queue or topic") from None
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


def _malformed(cause: str) -> SettingError:
    return SettingError("connection_string", f"{cause}. Copy it whole from the shared access policy.")
