"""A Service Bus connection string, as people paste it."""

import re
from dataclasses import dataclass, field

from ferrybus.foundation.errors import UsageError


class BadConnectionString(UsageError):
    """The message never quotes the string: in a mistyped one, any part may be the key."""

    def __init__(self, cause: str) -> None:
        self.advice = f"{cause}. Copy it whole from the shared access policy."
        super().__init__(f"the connection string is wrong: {self.advice}")


@dataclass(frozen=True)
class ConnectionString:
    host: str
    entity_path: str | None = field(repr=False)  # unchecked
    login: str = field(repr=False)  # the rest, as the SDK wants it spelt

    @classmethod
    def parse(cls, text: str) -> "ConnectionString":
        parts = _parts(text)
        endpoint = re.fullmatch(
            r"(?:sb|amqps)://([a-z0-9._-]+(?::\d+)?)/?", parts.get("endpoint", "").lower()
        )
        if not endpoint:
            raise BadConnectionString("it has no Endpoint=sb://HOST/")
        login = f"Endpoint=sb://{endpoint[1]}/;{_key(parts)}"
        if parts.get("usedevelopmentemulator", "").lower() == "true":
            login += ";UseDevelopmentEmulator=true"
        return cls(endpoint[1], parts.get("entitypath"), login)


def _parts(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(str.strip, text.strip().strip("\"'").split(";")):
        name, equals, value = part.partition("=")
        if not equals:
            raise BadConnectionString("one of its parts is not NAME=VALUE")
        if parts.setdefault(name.strip().lower(), value.strip()) != value.strip():
            raise BadConnectionString("it has a part twice")
    return parts


def _key(parts: dict[str, str]) -> str:
    name, key, signature = (parts.get(f"sharedaccess{part}") for part in ("keyname", "key", "signature"))
    if name and key and not signature:
        return f"SharedAccessKeyName={name};SharedAccessKey={key}"
    if signature and not key:
        return f"SharedAccessSignature={signature}"
    raise BadConnectionString(
        "it needs either SharedAccessKeyName and SharedAccessKey, or SharedAccessSignature"
    )
