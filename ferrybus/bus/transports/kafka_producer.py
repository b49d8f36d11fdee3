# mypy: disable-error-code="import-untyped"
"""Writing to Kafka through aiokafka, and what its faults mean."""

import asyncio
import logging
import ssl
from collections.abc import Sequence
from typing import Any

from aiokafka import AIOKafkaProducer, errors
from aiokafka.conn import create_conn
from aiokafka.protocol.metadata import MetadataRequest

from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.kafka_address import KafkaAddress
from ferrybus.foundation.errors import describe

# Faults are raised with their cause. Without a handler, Python would also print each of the library's retries.
logging.getLogger("aiokafka").addHandler(logging.NullHandler())

_NO_IDEMPOTENCE = (
    errors.ClusterAuthorizationFailedError,
    errors.IncompatibleBrokerVersion,
    errors.UnsupportedForMessageFormatError,
    errors.UnsupportedVersionError,
)
_ADVICE: Sequence[tuple[Any, str]] = (
    (ssl.SSLCertVerificationError, "Check the host's name, or name the broker's authority with 'ca_file'."),
    (
        (
            errors.AuthenticationFailedError,
            errors.SaslAuthenticationFailed,
            errors.UnsupportedSaslMechanismError,
        ),
        "Check the user, the password and 'sasl'.",
    ),
    (errors.UnknownTopicOrPartitionError, "Check the topic's name, or create it."),
    (
        (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError),
        "Check the user's rights.",
    ),
    ((OSError, errors.KafkaConnectionError), "Check the hosts, 'tls', and whether a login is needed."),
)


class TooLarge(Exception):
    """The topic takes no message of this size."""


def fault(address: KafkaAddress, error: BaseException) -> TransportDown:
    if isinstance(error, TransportDown):
        return error
    cause = "no answer in time" if isinstance(error, TimeoutError) else describe(error)
    if isinstance(error, errors.KafkaError):
        cause = str(error)  # which has the class's name already
    if address.password:
        cause = cause.replace(address.password, "********")
    advice = next((text for kind, text in _ADVICE if isinstance(error, kind)), "")
    return TransportDown(f"{address}: {cause.rstrip('.')}. {advice}".strip())


async def reach(address: KafkaAddress) -> None:
    """Log in and look the topic up. aiokafka's own start would not tell why that fails."""
    for number, (host, port) in enumerate(address.hosts, 1):
        try:
            async with asyncio.timeout(address.timeout / (len(address.hosts) + 1)):
                connection = await create_conn(host, port, **address.connection_options())
            break
        except (OSError, errors.KafkaConnectionError):
            if number == len(address.hosts):
                raise
    try:
        for pause in (0, 0.2, 0.5):  # a broker that creates topics on demand denies them at first
            await asyncio.sleep(pause)
            answer = await connection.send(MetadataRequest([address.topic]))
            problem = errors.for_code(answer.topics[0][0])
            if problem in (errors.NoError, errors.LeaderNotAvailableError):
                return
        raise problem()
    finally:
        connection.close()


class Producer:
    """Connects when needed. After a failure, close it before the next use."""

    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._idempotent = True
        self._client: Any = None
        self._connecting = asyncio.Lock()

    async def put(self, key: bytes | None, body: bytes, headers: Sequence[tuple[str, bytes]] = ()) -> None:
        """Return once every in-sync replica has the message."""
        try:
            async with asyncio.timeout(self._address.timeout):
                client = await self._connected()
                await client.send_and_wait(self._address.topic, body, key, headers=list(headers))
        except (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError):
            raise TooLarge from None
        except Exception as error:
            raise fault(self._address, error) from None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            # Not stop(), which would first try to deliver what has been reported as failed, for ever.
            client._closed = True
            while (task := client._sender.sender_task) and task.cancel():  # it outlasts the first
                await asyncio.wait([task], timeout=0.05)
            await client.client.close()

    async def _connected(self) -> Any:
        async with self._connecting:
            if self._client is None:
                await reach(self._address)
                try:
                    await self._start()
                except _NO_IDEMPOTENCE:
                    self._idempotent = False
                    await self.close()
                    await self._start()
            return self._client

    async def _start(self) -> None:
        self._client = AIOKafkaProducer(
            bootstrap_servers=self._address.servers,
            acks="all",
            enable_idempotence=self._idempotent,
            **self._address.connection_options(),
        )
        await self._client.start()
