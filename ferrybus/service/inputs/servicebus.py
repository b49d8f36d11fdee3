"""Events that clients sent to a queue or subscription of Azure Service Bus."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress

from ferrybus.bus.store import LogError, Superseded
from ferrybus.config.sections.inputs import Accept, Input
from ferrybus.endpoints.errors import Missing
from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.servicebus import ServiceBusEndpoint, ServiceBusSettings

_MESSAGES_AT_ONCE = 32
_RETRY_AFTER = 2  # seconds


class ServiceBusInput(Input):
    """Takes events from Azure Service Bus into the log, and dead-letters the messages that it refuses."""

    settings: ServiceBusSettings
    extra = ServiceBusEndpoint.extra

    def check(self) -> None:
        endpoint = ServiceBusEndpoint(self.settings)
        endpoint.check()
        endpoint.check_use("source")

    async def run(self, accept: Accept) -> None:
        endpoint = ServiceBusEndpoint(self.settings)
        try:
            while True:
                messages = await endpoint.receive(_MESSAGES_AT_ONCE)
                for message, refusal in zip(messages, await _commit(messages, accept), strict=True):
                    with suppress(Missing):  # its lock is lost, so it comes again, and is dropped as a repeat
                        await endpoint.settle(
                            message, "dead_letter" if refusal else "complete", refusal or ""
                        )
        finally:
            await endpoint.close()


async def _commit(messages: Sequence[Message], accept: Accept) -> list[str | None]:
    """While the log cannot be written, keep the locks. Given back ten times, a message would be dead-lettered."""
    said = ""
    while True:
        try:
            return await accept([message.body for message in messages])
        except LogError as error:
            if isinstance(error, Superseded) or not messages:
                raise
            if str(error) != said:
                said = str(error)
                logging.getLogger(__name__).error("ferrybus: Service Bus messages are waiting: %s", said)
        await asyncio.sleep(_RETRY_AFTER)
