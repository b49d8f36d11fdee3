"""Forwarding the log to a queue or topic of Azure Service Bus."""

from collections.abc import Sequence

from ferrybus.bus import wire
from ferrybus.bus.events import Event, new_event_id
from ferrybus.bus.transports.servicebus import ENVELOPE_BYTES
from ferrybus.endpoints.kept_connection import KeptConnection
from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.servicebus import ServiceBusEndpoint, ServiceBusSettings
from ferrybus.log_addins.base import Addin, CannotHandle


class ServiceBusForwarder(Addin):
    """Sends events to Azure Service Bus, many to a message, as JSON Lines."""

    settings: ServiceBusSettings
    extra = ServiceBusEndpoint.extra

    def __init__(self, settings: ServiceBusSettings) -> None:
        super().__init__(settings)
        self._queue = KeptConnection(lambda: QueueConnection(ServiceBusEndpoint(settings), "servicebus"))

    def check(self) -> None:
        ServiceBusEndpoint(self.settings).check()

    async def handle(self, events: Sequence[Event]) -> None:
        limit = min(self.settings.max_message_size - ENVELOPE_BYTES, wire.MAX_MESSAGE_BYTES)
        bodies = list(wire.pack((event for event in events if not wire.is_echo(event)), limit))
        if (largest := max(map(len, bodies), default=0)) > limit:
            raise CannotHandle(
                f"the event has {largest:,} bytes as JSON, and a message has room for {limit:,}. "
                "Raise 'max_message_size' if the entity takes more."
            )
        session = self.context.log_id or self.context.name  # a worker has no log
        queue = await self._queue.get()
        for body in bodies:
            message_id = new_event_id()  # not the event's, or duplicate detection would swallow a replay
            await queue.send(Message(message_id, f"{message_id}.jsonl", body, session=session))

    async def close(self) -> None:
        await self._queue.close()
