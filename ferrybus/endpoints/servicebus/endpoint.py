"""The endpoint: what it can say without the SDK, and the way to the client for the rest."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from ferrybus.endpoints.errors import LoginFailed
from ferrybus.endpoints.queue import Message, Outcome, QueueEndpoint
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings
from ferrybus.endpoints.servicebus.target import find_target
from ferrybus.foundation.errors import SettingError, UsageError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.references import UnresolvedReference

if TYPE_CHECKING:
    from ferrybus.endpoints.servicebus.client import Client

_BYTES_AT_ONCE = 16 * 2**20


class ServiceBusEndpoint(QueueEndpoint):
    """A queue, topic or subscription of Azure Service Bus."""

    settings: ServiceBusSettings
    records_settings = True
    extra = Extra("servicebus", "azure.servicebus")
    login_pause = 10  # a refused key or token locks no account

    def __init__(self, settings: ServiceBusSettings) -> None:
        super().__init__(settings)
        self._client: Client | None = None
        self._refusal: LoginFailed | None = None

    @property
    def address(self) -> str:
        """While the connection string has no usable value, its reference stands in for the namespace."""
        settings = self.settings
        try:
            target = self._client.account.target if self._client else find_target(settings)
        except UsageError:
            host = settings.namespace or (settings.connection_string and settings.connection_string.reference)
            subscription = f"/subscriptions/{settings.subscription}" if settings.subscription else ""
            return f"sb://{host or '?'}/" + f"{settings.queue or settings.topic or ''}{subscription}".lower()
        return f"sb://{target.host}/{target.path.lower()}"

    @property
    def largest_body(self) -> int:
        return self.settings.max_message_size

    @property
    def repeat_window(self) -> float:
        return self.settings.duplicate_window

    @property
    def files_in_flight(self) -> int:
        return self._within_memory(8 if self.settings.sessions else 32)  # each session takes a connection

    def check(self) -> None:
        with suppress(UnresolvedReference):  # a secret need not have a value until it is used
            find_target(self.settings)

    def check_use(self, use: Literal["source", "destination"]) -> None:
        with suppress(UnresolvedReference):
            if use == "source" and self.settings.topic and not find_target(self.settings).subscription:
                raise SettingError("subscription", "a topic is read through a subscription. Add its name.")

    def with_headers(self, message: Message, headers: Mapping[str, str]) -> Message:
        typed = {
            key: each for key, each in message.metadata.get("typed_headers", {}).items() if key not in headers
        }
        return replace(
            super().with_headers(message, headers), metadata={**message.metadata, "typed_headers": typed}
        )

    async def receive(self, limit: int) -> Sequence[Message]:
        return await self._connected().receive(self._within_memory(limit)) if limit > 0 else []

    async def settle(self, message: Message, outcome: Outcome, reason: str = "") -> None:
        await self._connected().source.settle(message, outcome, reason)

    async def send(self, message: Message) -> None:
        await self._connected().sending.send(message)

    async def peek(self, limit: int) -> Sequence[Message]:
        return await self._connected().peek(self._within_memory(limit)) if limit > 0 else []

    async def probe_sending(self) -> None:
        await self._connected().sending.probe()

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            self._refusal = client.account.refusal
            await client.close()

    def _within_memory(self, count: int) -> int:
        return max(1, min(count, _BYTES_AT_ONCE // self.settings.max_message_size))

    def _connected(self) -> "Client":
        if self._refusal:
            raise self._refusal
        if not self._client:
            from ferrybus.endpoints.servicebus.client import Client

            try:
                self._client = Client(self.settings, find_target(self.settings))
            except SettingError as error:
                raise LoginFailed(f"{error.key}: {error}") from None
            except UnresolvedReference as error:
                raise LoginFailed(str(error)) from None
        return self._client
