"""From a connection string to where its events go. No error here quotes what may hold a secret."""

import os
import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

from ferrybus.bus.client.embedded import EmbeddedLog, configured_state, is_state_folder, require_embedded
from ferrybus.bus.client.outbox import Outbox
from ferrybus.bus.client.sink import Sink
from ferrybus.bus.postgres.address import SCHEME, Address
from ferrybus.bus.transports import Sender
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.bus.transports.servicebus import ServiceBusSender
from ferrybus.foundation.errors import UsageError

_FORMS = "Give a state folder, postgresql://HOST/DATABASE, https://HOST:PORT, Endpoint=sb://...;EntityPath=... or kafka://HOST:PORT/TOPIC."


def open_sink(
    connection: str | os.PathLike[str],
    *,
    create: bool,
    spool: str | os.PathLike[str] | None,
    spool_limit: int,
    linger: float,
    token: str | None,
    ca_file: str | os.PathLike[str] | None,
) -> Sink:
    text = os.fspath(connection).strip() if isinstance(connection, str | os.PathLike) else ""
    if not text:
        raise UsageError(f"the connection string is empty. {_FORMS}")
    broker = _service(text, token, ca_file)
    if not broker and (token or ca_file):
        raise UsageError("token= and ca_file= are only for an address that starts with https://.")
    if broker := broker or _broker(text) or (_spooled_database(text, create=create) if spool else None):
        return Outbox(*broker, spool=spool, limit=spool_limit, linger=linger)
    if SCHEME.match(text):
        return _database(text, create=create)
    if re.search(r"(?i)://|sharedaccess", text):
        raise UsageError(f"the connection string is of no known form. {_FORMS}")
    folder = Path(os.path.abspath(os.path.expanduser(text)))
    if folder.is_file():
        meant = configured_state(folder) if folder.suffix in (".yaml", ".yml") else folder.parent
        raise UsageError(f"{folder} is a file. Name the state folder, such as {meant or '.ferrybus'}.")
    require_embedded(folder)
    if not (create or is_state_folder(folder)):
        shown = "the path" if re.search("[=@]", text) else folder  # it may be a broken connection string
        raise UsageError(
            f"{shown} is not a state folder: it has no log, and no ferrybus.yaml beside it names it. That is "
            "usually .ferrybus in the configuration's folder. To start a new log there, pass create=True."
        )
    return EmbeddedLog(folder)


def _database(url: str, *, create: bool) -> Sink:
    address = Address.parse(url)
    from ferrybus.bus.postgres.sending import PostgresLog

    log = PostgresLog(address, create=create)
    log.open()
    return log


def _spooled_database(url: str, *, create: bool) -> tuple[str, Callable[[], Sender]] | None:
    if not SCHEME.match(url):
        return None
    address = Address.parse(url)
    from ferrybus.bus.postgres.sending import PostgresSender

    return str(address), partial(PostgresSender, address, create=create)


def _service(
    text: str, token: str | None, ca_file: str | os.PathLike[str] | None
) -> tuple[str, Callable[[], Sender]] | None:
    if not re.match(r"(?i)https?://", text):
        return None
    from ferrybus.bus.transports.http import HttpAddress, HttpSender

    address = HttpAddress.parse(text, token, ca_file)
    return address.url, partial(HttpSender, address)


def _broker(text: str) -> tuple[str, Callable[[], Sender]] | None:
    """Its address without secrets, and what makes a sender."""
    if re.search(r"(?i)\bendpoint\s*=\s*sb://", text):
        return ServiceBusSender(text).address, partial(ServiceBusSender, text)
    if text.lower().startswith("kafka://"):
        from ferrybus.bus.transports.kafka import KafkaSender

        KafkaSender(text)  # refuses a bad address now
        import_module(
            "ferrybus.bus.transports.kafka_producer"
        )  # not in the background, where a fork may cut it
        return str(KafkaAddress.parse(text)), partial(KafkaSender, text, folder=Path.cwd())
    return None
