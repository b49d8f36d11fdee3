"""A topic's address: kafka://[user:password@]host:port[,host:port]/topic[?options]."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ferrybus.foundation.errors import SettingError, UsageError, describe
from ferrybus.foundation.tls import client_context

TOPIC = r"[A-Za-z0-9._-]{1,249}"
_FORM = "kafka://[user:password@]host:port[,host:port]/topic[?options]"
_URL = re.compile(
    r"(?i:kafka)://(?:(?P<user>[^:/?]+):(?P<password>[^/?]+)@)?(?P<hosts>[^/?@]+)"
    rf"/(?P<topic>{TOPIC})/?(?:\?(?P<options>[^@]*))?"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<name>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_FILES = ("ca_file", "cert_file", "key_file")
_OPTIONS = ("tls", "sasl", *_FILES, "key", "timeout")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


class BadAddress(UsageError, ValueError):
    """The message never quotes the address: in a mistyped one, any part may be the password."""


@dataclass(frozen=True)
class KafkaAddress:
    hosts: tuple[tuple[str, int], ...]
    topic: str
    user: str | None
    password: str | None = field(repr=False)
    mechanism: str
    tls: bool
    files: Mapping[str, Path]
    key: str | None
    timeout: float

    @classmethod
    def parse(cls, url: str, folder: Path = Path()) -> "KafkaAddress":
        """Relative paths of certificates start at `folder`."""
        if not (parts := _URL.fullmatch(url.strip())):
            raise BadAddress(
                f"a Kafka address has the form {_FORM}. In a password or an option, "
                "write %2F for /, %3F for ?, %40 for @ and %25 for %."
            )
        options = _options(parts["options"] or "")
        user, password = (parts[name] and unquote(parts[name]) for name in ("user", "password"))
        files = {name: folder / Path(options[name]).expanduser() for name in _FILES if name in options}
        tls = options.get("tls", "true" if password or files else "false").lower()
        mechanism = options.get("sasl", "plain").upper()
        timeout = re.fullmatch(r"([1-9][0-9]{0,3})s?", options.get("timeout", "20s"))
        if tls not in ("true", "false"):
            raise BadAddress("the Kafka option 'tls' must be true or false.")
        if files and tls == "false":
            raise BadAddress("the Kafka address has certificates, and tls=false. Remove one or the other.")
        if "key_file" in files and "cert_file" not in files:
            raise BadAddress("the Kafka option 'key_file' needs 'cert_file' too.")
        if mechanism not in _MECHANISMS:
            raise BadAddress(f"the Kafka option 'sasl' must be one of {', '.join(_MECHANISMS).lower()}.")
        if "sasl" in options and not password:
            raise BadAddress("the Kafka option 'sasl' needs user:password@ before the hosts.")
        if not timeout:
            raise BadAddress("the Kafka option 'timeout' must be whole seconds, such as 20s.")
        return cls(
            hosts=tuple(_host(text) for text in parts["hosts"].split(",")),
            topic=parts["topic"],
            user=user,
            password=password,
            mechanism=mechanism,
            tls=tls == "true",
            files=files,
            key=options.get("key"),
            timeout=int(timeout[1]),
        )

    @property
    def servers(self) -> list[str]:
        return [f"[{host}]:{port}" if ":" in host else f"{host}:{port}" for host, port in self.hosts]

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.topic}"

    def connection_options(self) -> dict[str, Any]:
        """What every aiokafka client takes. It reads the certificates."""
        protocols = ("SASL_PLAINTEXT", "SASL_SSL") if self.password else ("PLAINTEXT", "SSL")
        return {
            "client_id": "ferrybus",
            "request_timeout_ms": int(self.timeout * 1000),
            "security_protocol": protocols[self.tls],
            "ssl_context": self._tls_context() if self.tls else None,
            "sasl_mechanism": self.mechanism,
            "sasl_plain_username": self.user,
            "sasl_plain_password": self.password,
        }

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = client_context(self.files.get("ca_file"))
            if "cert_file" in self.files:
                # Without a passphrase given, OpenSSL would ask for one at the terminal.
                context.load_cert_chain(self.files["cert_file"], self.files.get("key_file"), password="")
        except SettingError as error:
            raise BadAddress(f"cannot use the Kafka option 'ca_file': {error}") from None
        except OSError as error:
            raise BadAddress(
                f"cannot use the Kafka option 'cert_file' or 'key_file': {describe(error)}. Name a PEM file with"
                " no passphrase."
            ) from None
        return context


def _options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        if name not in _OPTIONS or name in options or not value:
            raise BadAddress(
                f"an option of the Kafka address is unknown, repeated or empty. There are: {', '.join(_OPTIONS)}."
            )
        options[name] = unquote(value)
    return options


def _host(text: str) -> tuple[str, int]:
    found = _HOST.fullmatch(text.strip())
    if not found or not 0 < (port := int(found["port"] or 9092)) < 65536:
        raise BadAddress(f"a Kafka broker is written as host:port. The whole address has the form {_FORM}.")
    return found["ipv6"] or found["name"], port
