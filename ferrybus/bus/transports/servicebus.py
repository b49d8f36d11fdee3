"""Sending events to a queue or topic of Azure Service Bus, with the blocking SDK."""

import hashlib
import logging
import re
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from ferrybus.bus import wire
from ferrybus.bus.events import Event, new_event_id
from ferrybus.bus.transports import Sender, TransportDown
from ferrybus.bus.transports.servicebus_address import ConnectionString
from ferrybus.foundation.errors import UsageError, describe
from ferrybus.foundation.text import printable

if TYPE_CHECKING:
    import azure.servicebus as sdk

ENVELOPE_BYTES = 512  # kept free in each message, for its properties and AMQP's framing
_LONGEST_CLOSE = 1
_LONGEST_IDLE = 60  # seconds; nothing keeps the connection alive between sends


class ServiceBusSender(Sender):
    """All messages of a machine carry one session id, so an entity with sessions keeps their order."""

    def __init__(self, connection_string: str, *, timeout: float = 30) -> None:
        try:
            import_module("azure.servicebus")  # now, and not in the background, where a fork may cut it
        except ImportError:
            raise UsageError(
                "Service Bus needs an extra. In ferrybus's folder: pip install '.[servicebus]'"
            ) from None
        parts = ConnectionString.parse(connection_string)
        self._login = parts.login
        if not parts.entity_path:
            raise UsageError("the connection string names no queue or topic. Add ;EntityPath=NAME to it.")
        self._entity = parts.entity_path
        self.address = f"sb://{parts.host}/{self._entity}".lower()
        if not re.fullmatch(r"[\w.$~/-]+", self._entity):
            raise UsageError("the connection string's EntityPath is wrong. End each part with a ;")
        self._timeout = timeout
        self._session = hashlib.sha256(socket.gethostname().encode()).hexdigest()[:16]
        self._link: sdk.ServiceBusSender | None = None
        self._last_used = 0.0
        if not logging.getLogger("azure").handlers:  # else Python prints the SDK's tracebacks
            logging.getLogger("azure").addHandler(logging.NullHandler())

    def send(self, events: Sequence[Event]) -> None:
        from azure.servicebus import ServiceBusMessage

        try:
            link = self._opened()
            limit = (getattr(link, "_max_message_size_on_link", 0) or 256 * 1024) - ENVELOPE_BYTES
            bodies = list(wire.pack(events, limit))
            if (largest := max(map(len, bodies), default=0)) > limit:
                raise wire.BadEvent(f"an event has {largest:,} bytes, and {self.address} takes {limit:,}.")
            for body in bodies:
                message = ServiceBusMessage(body, message_id=new_event_id(), session_id=self._session)
                with _cut_off_after(self._timeout, link):
                    link.send_messages(message, timeout=self._timeout)
        except wire.BadEvent:
            raise
        except Exception as error:
            self.close()
            said = re.sub(
                r"(sig|SharedAccessKey)=[^&;\s]+", "********", describe(error)
            )  # it may quote our token
            raise TransportDown(f"cannot send to {self.address}: {printable(said[:600])}") from None
        finally:
            self._last_used = time.monotonic()

    def close(self) -> None:
        link, self._link = self._link, None
        if link:
            with suppress(Exception), _cut_off_after(_LONGEST_CLOSE, link):
                link.close()

    def _opened(self) -> "sdk.ServiceBusSender":
        from azure.servicebus import ServiceBusClient

        if time.monotonic() - self._last_used > _LONGEST_IDLE:
            self.close()
        if not self._link:
            client = ServiceBusClient.from_connection_string(
                self._login, retry_total=0, try_timeout=self._timeout
            )
            self._link = client.get_queue_sender(self._entity, keep_alive=0)  # a topic is sent to alike
            with _cut_off_after(self._timeout, self._link):
                self._link.__enter__()
        return self._link


@contextmanager
def _cut_off_after(seconds: float, link: Any) -> Iterator[None]:
    """Whatever time-out it is given, the SDK waits for ever on a broker that accepts a connection and is silent."""
    is_late = threading.Event()

    def cut_off() -> None:
        is_late.set()
        with suppress(AttributeError, OSError):  # private, and absent until there is a connection
            link._handler._connection._transport.sock.shutdown(socket.SHUT_RDWR)

    timer = threading.Timer(seconds, cut_off)
    timer.daemon = True
    with suppress(RuntimeError):  # Python is exiting, and will not wait for us
        timer.start()
    try:
        yield
    except Exception:
        if is_late.is_set():
            raise TransportDown(f"the broker did not answer in {seconds:g} s.") from None
        raise
    finally:
        timer.cancel()
