"""The SDK's senders and receivers, each with a connection of its own, made safe to share and bounded in time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

from azure.servicebus import NEXT_AVAILABLE_SESSION
from azure.servicebus.aio import ServiceBusClient, ServiceBusReceiver, ServiceBusSender
from azure.servicebus.exceptions import MessageLockLostError

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Passing, Unreachable
from ferrybus.endpoints.servicebus.decoding import complete_the_decoder
from ferrybus.endpoints.servicebus.faults import (
    NoAnswer,
    NoSessionFree,
    is_brokers_timeout,
    lock_lost,
    sort_fault,
)
from ferrybus.endpoints.servicebus.settings import ServiceBusSettings
from ferrybus.endpoints.servicebus.target import Target

T = TypeVar("T")
Handler = TypeVar("Handler", ServiceBusSender, ServiceBusReceiver)

_POLL = 0.05  # how long the SDK waits for a frame before it looks at its deadlines
_GOODBYE = 1
_LONGEST_CLOSE = 10

# Without a handler, Python prints the SDK's warnings and tracebacks. We report each fault ourselves.
logging.getLogger("azure").addHandler(logging.NullHandler())
complete_the_decoder()


class Account:
    """The login, and the chores that nobody waits for."""

    def __init__(self, settings: ServiceBusSettings, target: Target) -> None:
        self.settings = settings
        self.target = target
        self.refusal: LoginFailed | None = None
        self._chores: set[asyncio.Task[None]] = set()
        self._sockets: set[asyncio.WriteTransport] = set()
        self._credential = settings.credential.async_credential() if settings.credential else None
        if self._credential:
            self._client = ServiceBusClient(target.host, self._credential, retry_total=0)
        else:
            assert target.login
            self._client = ServiceBusClient.from_connection_string(target.login, retry_total=0)

    def sender(self) -> ServiceBusSender:
        """To the SDK, a topic differs from a queue in nothing, and a subscription only in its path."""
        return self._client.get_queue_sender(self.target.entity, socket_timeout=_POLL, keep_alive=0)

    def receiver(self) -> ServiceBusReceiver:
        return self._client.get_queue_receiver(
            self.target.path,
            session_id=NEXT_AVAILABLE_SESSION if self.settings.sessions else None,
            max_wait_time=self.settings.wait,
            prefetch_count=0,
            socket_timeout=_POLL,
        )

    def in_background(self, chore: Awaitable[object]) -> asyncio.Task[None]:
        async def quietly() -> None:
            with suppress(Exception):
                await asyncio.wait_for(chore, _LONGEST_CLOSE)

        task = asyncio.create_task(quietly())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)
        return task

    def hang_up(self, closing: Awaitable[object], socket: asyncio.WriteTransport | None) -> None:
        """The SDK forgets to close the socket of a broken connection."""
        chore = self.in_background(closing)
        if socket:
            self._sockets.add(socket)
            chore.add_done_callback(lambda _: self._abort(socket))

    async def close(self) -> None:
        """It does not wait for the SDK, which sleeps for up to a second after it has closed a socket."""
        with suppress(Exception):
            async with asyncio.timeout(_GOODBYE):
                while not all(socket.is_closing() for socket in self._sockets):
                    await asyncio.sleep(0.01)
        for socket in list(self._sockets):
            self._abort(socket)
        if self._credential:
            await asyncio.wait([self.in_background(self._credential.close())], timeout=_GOODBYE)

    def _abort(self, socket: asyncio.WriteTransport) -> None:
        self._sockets.discard(socket)
        if not socket.is_closing():
            socket.abort()


def _socket_of(handler: Any) -> asyncio.WriteTransport | None:
    with suppress(AttributeError):  # private, and absent until there is a connection
        socket: asyncio.WriteTransport = handler._handler._connection._transport.writer.transport
        return socket
    return None


class AmqpLink(Generic[Handler]):
    """One request at a time, as the SDK's handlers are not coroutine-safe.

    After a fault the next request opens a new link, unless this held a session.
    """

    def __init__(self, account: Account, make: Callable[[], Handler], *, reopens: bool = True) -> None:
        self._account = account
        self._make: Callable[[], Handler] = make
        self._reopens = reopens
        self._handler: Handler | None = None
        self._socket: asyncio.WriteTransport | None = None
        self._turn = asyncio.Lock()
        self._is_ended = False
        self._failed_opening: EndpointError | None = None
        self._last_used = 0.0

    @property
    def is_open(self) -> bool:
        return self._handler is not None

    async def ask(self, request: Callable[[Handler], Coroutine[Any, Any, T]], *, waits: float = 0) -> T:
        """For a request that is safe to repeat. It is repeated if an older connection proves to be broken."""
        was_open = self.is_open
        try:
            return await self.ask_once(request, waits=waits)
        except Passing as fault:
            if not was_open or isinstance(fault, Unreachable) or isinstance(fault.__cause__, NoAnswer):
                raise
        return await self.ask_once(request, waits=waits)

    async def ask_once(self, request: Callable[[Handler], Coroutine[Any, Any, T]], *, waits: float = 0) -> T:
        """`waits` is how long the request takes when all is well."""
        failed_before = self._failed_opening
        async with self._turn:
            if self._failed_opening and self._failed_opening is not failed_before:
                raise self._failed_opening  # those who waited for it do not each wait again
            handler = self._handler or await self._open()
            try:
                return await self._bounded(request(handler), waits)
            except (MessageLockLostError, EndpointError) as error:  # the link itself is sound
                raise sort_fault(error) from None
            except Exception as error:
                self._drop()
                fault = sort_fault(error)
                if isinstance(
                    fault, LoginFailed
                ):  # a token is renewed in mid-request, so the outcome is open
                    self._account.refusal, fault = fault, Passing(str(fault))
                raise fault from (error if isinstance(error, NoAnswer) else None)
            except asyncio.CancelledError:
                self._drop()
                raise
            finally:
                self._last_used = time.monotonic()

    async def reset(self, *, if_idle_for: float = 0) -> None:
        async with self._turn:
            if time.monotonic() - self._last_used >= if_idle_for:
                self._drop()

    def close(self) -> None:
        self._is_ended = True
        self._drop()

    async def _open(self) -> Handler:
        if self._account.refusal:
            raise self._account.refusal
        if self._is_ended:
            raise Unreachable("the endpoint was closed.") if self._reopens else lock_lost()
        self._is_ended = not self._reopens
        self._handler = handler = self._make()
        try:
            await self._bounded(handler.__aenter__(), 0 if self._reopens else self._account.settings.wait)
        except Exception as error:
            self._drop()
            if not self._reopens and is_brokers_timeout(error):
                raise NoSessionFree from None
            fault = sort_fault(error)
            if isinstance(fault, LoginFailed):
                self._account.refusal = fault
            elif isinstance(fault, Passing):
                fault = Unreachable(f"cannot reach {self._account.target.host}: {fault}")
            self._failed_opening = fault
            raise fault from None
        except asyncio.CancelledError:
            self._drop()
            raise
        self._socket = _socket_of(handler)
        return handler

    async def _bounded(self, work: Coroutine[Any, Any, T], waits: float) -> T:
        """In a task of its own, because the SDK can take long to clean up after a cancellation."""
        seconds = self._account.settings.timeout
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task], timeout=waits + seconds)
        finally:
            if not task.done():
                task.cancel()
                self._account.in_background(task)
        if not task.done():
            raise NoAnswer(f"the broker did not answer in {seconds:g} s")
        return task.result()

    def _drop(self) -> None:
        handler, self._handler = self._handler, None
        if handler:
            self._account.hang_up(handler.close(), _socket_of(handler) or self._socket)
        self._socket = None
