"""One receiving link, and the locks that were taken through it."""

import asyncio
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from azure.servicebus import ServiceBusMessageState, ServiceBusReceivedMessage
from azure.servicebus.aio import ServiceBusReceiver

from ferrybus.endpoints.errors import EndpointError, Missing
from ferrybus.endpoints.queue import Outcome
from ferrybus.endpoints.servicebus.faults import lock_lost
from ferrybus.endpoints.servicebus.link import Account, AmqpLink
from ferrybus.endpoints.servicebus.messages import identify
from ferrybus.foundation.text import printable

_TURN = 0.25  # a wait for messages is cut into turns, so that renewing and settling get theirs
_RENEWAL_PAUSE = (0.05, 10)  # the upper bound covers a clock that is behind the broker's
_LONGEST_REASON = 1000


class Reader:
    def __init__(self, account: Account) -> None:
        self.link = AmqpLink(account, account.receiver, reopens=not account.settings.sessions)
        self.locked: dict[str, ServiceBusReceivedMessage] = {}
        self._settings = account.settings
        self._locked_until: dict[str, datetime | None] = {}
        self._renewing: asyncio.Task[None] | None = None

    async def accept_session(self) -> str:
        async def session_id(receiver: ServiceBusReceiver) -> str:
            return receiver.session.session_id

        return await self.link.ask_once(session_id)

    async def pull(self, limit: int, seconds: float) -> bool:
        """Add to `locked`. False if nothing new came. A message that comes again brings its new lock."""

        async def receive(receiver: ServiceBusReceiver) -> bool:
            nonlocal seconds
            started = time.monotonic()
            messages = await receiver.receive_messages(limit, max_wait_time=min(_TURN, self._settings.wait))
            seconds -= time.monotonic() - started
            before = len(self.locked)
            for message in messages:
                self.locked[identify(message)] = message
                self._locked_until[identify(message)] = (receiver.session or message).locked_until_utc
            if messages and (not self._renewing or self._renewing.done()):
                self._renewing = asyncio.create_task(self._keep_locks())
            return len(self.locked) > before

        while seconds > 0:
            if await self.link.ask(receive, waits=_TURN):
                return True
        return False

    async def peek(self, limit: int) -> list[ServiceBusReceivedMessage]:
        """Deferred and scheduled messages are left out, since no receive would get them."""
        found: list[ServiceBusReceivedMessage] = []
        start = 1

        async def page(receiver: ServiceBusReceiver) -> list[ServiceBusReceivedMessage]:
            return await receiver.peek_messages(limit - len(found), sequence_number=start)

        while len(found) < limit and (messages := await self.link.ask(page)):
            found += [message for message in messages if message.state == ServiceBusMessageState.ACTIVE]
            start = (messages[-1].sequence_number or start) + 1
        return found

    async def patience(self) -> float:
        """0 if the broker says that it has nothing. Else how long its first message may take to come.

        Silence proves nothing: the connection may be dead, or the message large and the line slow.
        """

        async def first(receiver: ServiceBusReceiver) -> float:
            started = time.monotonic()
            messages = await receiver.peek_messages(1, sequence_number=1)
            if any(message.state == ServiceBusMessageState.ACTIVE for message in messages):
                return self._settings.wait + 2 * (time.monotonic() - started)
            return 0

        return await self.link.ask(first)

    async def settle(self, key: str, outcome: Outcome, reason: str = "") -> None:
        async def settle(receiver: ServiceBusReceiver) -> None:
            if not (message := self.locked.get(key)):
                raise lock_lost()
            if outcome == "complete":
                await receiver.complete_message(message)
            elif outcome == "abandon":
                await receiver.abandon_message(message)
            else:
                await receiver.dead_letter_message(message, reason=printable(reason)[:_LONGEST_REASON])

        try:
            await self.link.ask(settle)
        finally:
            self._forget(key)

    async def abandon_all(self) -> None:
        for key in list(self.locked):
            with suppress(Missing):
                await self.settle(key, "abandon")

    def close(self) -> None:
        if self._renewing:
            self._renewing.cancel()
        self.link.close()

    async def _keep_locks(self) -> None:
        shortest, longest = _RENEWAL_PAUSE
        while self.locked:
            pause = min(self._seconds_left(key) for key in self.locked) / 3
            await asyncio.sleep(max(shortest, min(longest, pause)))
            for key in list(self.locked):
                try:
                    await self.link.ask(partial(self._renew, key))
                except EndpointError as fault:
                    if isinstance(fault, Missing) or self._seconds_left(key) <= 0:
                        self._forget(key)

    async def _renew(self, key: str, receiver: ServiceBusReceiver) -> None:
        if message := self.locked.get(key):
            renewal = (
                receiver.session.renew_lock() if receiver.session else receiver.renew_message_lock(message)
            )
            self._locked_until[key] = await renewal

    def _seconds_left(self, key: str) -> float:
        until = self._locked_until.get(key)
        return (until - datetime.now(UTC)).total_seconds() if until else _RENEWAL_PAUSE[1]

    def _forget(self, key: str) -> None:
        self.locked.pop(key, None)
        self._locked_until.pop(key, None)
