"""The two ways to read an entity: message by message, or session by session."""

import asyncio
import time

from azure.servicebus import ServiceBusReceivedMessage

from ferrybus.endpoints.errors import Missing, Passing
from ferrybus.endpoints.queue import Message, Outcome
from ferrybus.endpoints.servicebus.faults import NoSessionFree, lock_lost
from ferrybus.endpoints.servicebus.link import Account
from ferrybus.endpoints.servicebus.messages import identify
from ferrybus.endpoints.servicebus.reader import Reader

_LOOK_FOR_SESSIONS_EVERY = 10  # seconds, while those at hand have messages; a vain look costs `wait`


class PlainSource:
    def __init__(self, account: Account) -> None:
        self._wait = account.settings.wait
        self._reader = Reader(account)
        self._handed_out: set[str] = set()
        self._receiving = asyncio.Lock()

    @property
    def readers(self) -> list[Reader]:
        return [self._reader]

    async def receive(self, limit: int) -> list[ServiceBusReceivedMessage]:
        reader = self._reader
        async with self._receiving:
            link_is_old = reader.link.is_open
            if not (self._ready() or await reader.pull(limit, self._wait)):
                patience = await reader.patience()
                if patience and not self._handed_out:
                    # Another consumer has locked the message, or our link is deaf. A new link tells which.
                    if link_is_old:
                        await reader.link.reset()
                    await reader.pull(limit, patience)
            ready = self._ready()[:limit]
            self._handed_out.update(map(identify, ready))
            return ready

    async def settle(self, message: Message, outcome: Outcome, reason: str) -> None:
        if message.id not in self._handed_out:
            raise lock_lost()
        try:
            await self._reader.settle(message.id, outcome, reason)
        finally:
            self._handed_out.discard(message.id)

    async def peek(self, limit: int) -> list[ServiceBusReceivedMessage]:
        return await self._reader.peek(limit)

    def _ready(self) -> list[ServiceBusReceivedMessage]:
        return [message for key, message in self._reader.locked.items() if key not in self._handed_out]


class SessionSource:
    """Each session has a reader of its own, which locks one message at a time."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._readers: dict[str, Reader] = {}
        self._handed_out: dict[str | None, str] = {}  # a message's id by its session
        self._receiving = asyncio.Lock()
        self._next_look = 0.0

    @property
    def readers(self) -> list[Reader]:
        return list(self._readers.values())

    async def receive(self, limit: int) -> list[ServiceBusReceivedMessage]:
        async with self._receiving:
            while not self._ready() and (
                idle := [key for key in self._readers if key not in self._handed_out]
            ):
                for fault in await asyncio.gather(*map(self._advance, idle[:limit]), return_exceptions=True):
                    if fault:
                        raise fault
            for _ in range(limit + len(self._handed_out)):
                if (count := len(self._ready())) >= limit or (count and time.monotonic() < self._next_look):
                    break
                if (session := await self._accept()) is None:
                    break
                await self._advance(session)
            ready = dict(list(self._ready().items())[:limit])
            self._handed_out.update({session: identify(message) for session, message in ready.items()})
            return list(ready.values())

    async def settle(self, message: Message, outcome: Outcome, reason: str) -> None:
        session = message.session or ""
        if self._handed_out.get(session) != message.id:
            raise lock_lost()
        reader = self._readers.get(session)
        try:
            if not reader:
                raise lock_lost()
            await reader.settle(message.id, outcome, reason)
        except BaseException:
            if reader:  # going on over this link could pass the message by
                self._leave(session, reader)
            raise
        finally:
            del self._handed_out[session]

    async def peek(self, limit: int) -> list[ServiceBusReceivedMessage]:
        """The SDK looks into a session only while it has it locked."""
        async with self._receiving:
            found: list[ServiceBusReceivedMessage] = []
            borrowed: list[str] = []
            own = list(self._readers)
            try:
                while len(found) < limit and len(borrowed) < limit:
                    if own:
                        session = own.pop(0)
                    elif (accepted := await self._accept()) is not None:
                        borrowed.append(session := accepted)
                    else:
                        break
                    if reader := self._readers.get(session):
                        found += await reader.peek(limit - len(found))
            finally:
                for session in borrowed:
                    self._leave(session, self._readers[session])
            return found

    def _ready(self) -> dict[str, ServiceBusReceivedMessage]:
        return {
            session: message
            for session, reader in self._readers.items()
            for message in reader.locked.values()
            if session not in self._handed_out
        }

    async def _accept(self) -> str | None:
        reader = Reader(self._account)
        try:
            session = await reader.accept_session()
        except NoSessionFree:
            self._next_look = time.monotonic() + _LOOK_FOR_SESSIONS_EVERY
            return None
        if lapsed := self._readers.get(session):
            lapsed.close()
        self._readers[session] = reader
        return session

    async def _advance(self, session: str) -> None:
        """Lock the session's next message, or else let the session go."""
        reader = self._readers[session]
        try:
            if await reader.pull(1, self._account.settings.wait) or not (patience := await reader.patience()):
                return
            if not await reader.pull(1, patience) and await reader.patience():
                raise Passing(
                    "a session has messages, but the broker hands none out. Try again, or raise 'wait'."
                )
        except Missing:
            pass  # the session can be accepted anew
        finally:
            if not reader.locked:
                self._leave(session, reader)

    def _leave(self, session: str, reader: Reader) -> None:
        reader.close()
        if self._readers.get(session) is reader:
            del self._readers[session]
