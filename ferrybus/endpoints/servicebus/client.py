"""All that an endpoint has open between its first request and `close`."""

import asyncio
from contextlib import suppress

from azure.servicebus.aio import ServiceBusSender

from ferrybus.endpoints.errors import EndpointError
from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.servicebus.link import Account, AmqpLink
from ferrybus.endpoints.servicebus.messages import incoming, outgoing
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings
from ferrybus.endpoints.servicebus.sources import PlainSource, SessionSource
from ferrybus.endpoints.servicebus.target import Target

# Seconds. A send into a connection that died while idle would leave the message in doubt.
_LONGEST_IDLE = 15
_TIME_TO_ABANDON = 3


class Client:
    def __init__(self, settings: ServiceBusSettings, target: Target) -> None:
        self._settings = settings
        self.account = Account(settings, target)
        self.source = (SessionSource if settings.sessions else PlainSource)(self.account)
        self._sending = AmqpLink(self.account, self.account.sender)

    async def receive(self, limit: int) -> list[Message]:
        return [incoming(message, self._settings) for message in await self.source.receive(limit)]

    async def peek(self, limit: int) -> list[Message]:
        return [incoming(message, self._settings) for message in await self.source.peek(limit)]

    async def send(self, message: Message) -> None:
        built, size = outgoing(message, self._settings)
        limit = self._settings.max_message_size
        _require_fit(size, limit, "'max_message_size'", "raise it if the entity takes more")

        async def send(sender: ServiceBusSender) -> None:
            # The broker may answer too large a message by closing the link, which would leave it in doubt.
            announced = getattr(sender, "_max_message_size_on_link", 0) or limit
            _require_fit(size, announced, "the entity's limit", "raise that limit")
            await sender.send_messages(built, timeout=self._settings.timeout)

        await self._sending.reset(if_idle_for=_LONGEST_IDLE)
        await self._sending.ask_once(send)

    async def probe_sending(self) -> None:
        """The broker checks the right to send when a link is attached."""
        await self._sending.reset()
        await self._sending.ask_once(lambda _: asyncio.sleep(0))

    async def close(self) -> None:
        readers = self.source.readers
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_TIME_TO_ABANDON, self._settings.timeout)):
                    await asyncio.gather(*(each.abandon_all() for each in readers), return_exceptions=True)
        finally:
            for reader in readers:
                reader.close()
            self._sending.close()
        await self.account.close()


def _require_fit(size: int, limit: int, whose: str, remedy: str) -> None:
    if size > limit:
        raise EndpointError(
            f"the message is {size:,} bytes with its properties, and {whose} is {limit:,} bytes."
            f" Send smaller files, or {remedy}."
        )
