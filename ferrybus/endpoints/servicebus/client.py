"""All that an endpoint has open between its first request and `close`."""

import asyncio
from contextlib import suppress

from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.servicebus.link import Account
from ferrybus.endpoints.servicebus.messages import incoming
from ferrybus.endpoints.servicebus.sending import Sending
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings
from ferrybus.endpoints.servicebus.sources import PlainSource, SessionSource
from ferrybus.endpoints.servicebus.target import Target

_TIME_TO_ABANDON = 3  # seconds


class Client:
    def __init__(self, settings: ServiceBusSettings, target: Target) -> None:
        self._settings = settings
        self.account = Account(settings, target)
        self.source = (SessionSource if settings.sessions else PlainSource)(self.account)
        self.sending = Sending(self.account)

    async def receive(self, limit: int) -> list[Message]:
        return [incoming(message, self._settings) for message in await self.source.receive(limit)]

    async def peek(self, limit: int) -> list[Message]:
        return [incoming(message, self._settings) for message in await self.source.peek(limit)]

    async def close(self) -> None:
        readers = self.source.readers
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_TIME_TO_ABANDON, self._settings.timeout)):
                    await asyncio.gather(*(each.abandon_all() for each in readers), return_exceptions=True)
        finally:
            for reader in readers:
                reader.close()
            self.sending.close()
        await self.account.close()
