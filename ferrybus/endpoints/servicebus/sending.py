"""Sending. Messages that wait for the link go together, as a batch, which the broker stores whole or not at all."""

import asyncio
from dataclasses import dataclass

from azure.servicebus import ServiceBusMessage
from azure.servicebus.aio import ServiceBusSender
from azure.servicebus.exceptions import MessageSizeExceededError

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Passing
from ferrybus.endpoints.queue import Message
from ferrybus.endpoints.servicebus.link import Account, AmqpLink
from ferrybus.endpoints.servicebus.messages import outgoing

# Seconds. A send into a connection that died while idle would leave the message in doubt.
_LONGEST_IDLE = 15


@dataclass(eq=False)
class _Waiting:
    message: ServiceBusMessage
    size: int
    is_over: bool = False
    fault: EndpointError | None = None


class Sending:
    def __init__(self, account: Account) -> None:
        self._settings = account.settings
        self._link = AmqpLink(account, account.sender)
        self._waiting: list[_Waiting] = []
        self._turn = asyncio.Lock()
        self._takes_batches = True

    async def send(self, message: Message) -> None:
        own = _Waiting(*outgoing(message, self._settings))
        limit = self._settings.max_message_size
        _require_fit(own.size, limit, "'max_message_size'", "raise it if the entity takes more")
        self._waiting.append(own)
        try:
            async with self._turn:
                while not own.is_over:
                    await self._send_with_others(own)
        finally:
            self._waiting.remove(own)
        if own.fault:
            raise type(own.fault)(str(own.fault))

    async def probe(self) -> None:
        """The broker checks the right to send when a link is attached."""
        await self._link.reset()
        await self._link.ask_once(lambda _: asyncio.sleep(0))

    def close(self) -> None:
        self._link.close()

    async def _send_with_others(self, own: _Waiting) -> None:
        sent: list[_Waiting] = []

        async def send(sender: ServiceBusSender) -> None:
            # The broker may answer too large a message by closing the link, which would leave it in doubt.
            announced = getattr(sender, "_max_message_size_on_link", 0) or self._settings.max_message_size
            sent.append(own)
            _require_fit(own.size, announced, "the entity's limit", "raise that limit")
            batch, fitting = await sender.create_message_batch(), []
            for each in (own, *others) if (others := self._company_for(own)) else ():
                try:
                    batch.add_message(each.message)
                except MessageSizeExceededError:
                    break
                fitting.append(each)
            sent.extend(fitting[1:])
            await sender.send_messages(batch if sent[1:] else own.message, timeout=self._settings.timeout)

        fault: EndpointError | None = Passing("the send was cut short.")  # if this caller is cancelled
        try:
            await self._link.reset(if_idle_for=_LONGEST_IDLE)
            await self._link.ask_once(send)
            fault = None
        except EndpointError as error:
            fault = error
            if sent[1:] and not isinstance(error, Passing | LoginFailed):
                # One of them may be at fault. Or the entity has both partitions and duplicate detection.
                self._takes_batches = False
                sent.clear()
            elif not sent:  # there is no link, and those who waited for it do not each wait again
                sent += [each for each in self._waiting if not each.is_over]
        finally:
            for each in sent:
                each.is_over, each.fault = True, fault

    def _company_for(self, own: _Waiting) -> list[_Waiting]:
        """A batch stays within one partition, and so within one session."""
        others = (each for each in self._waiting if not (each is own or each.is_over))
        return [
            each
            for each in others
            if self._takes_batches and each.message.session_id == own.message.session_id
        ]


def _require_fit(size: int, limit: int, whose: str, remedy: str) -> None:
    if size > limit:
        raise EndpointError(
            f"the message is {size:,} bytes with its properties, and {whose} is {limit:,} bytes."
            f" Send smaller files, or {remedy}."
        )
