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
_GOODBYE = 0.3  # the SDK has closed the socket by then, and goes on to sleep for up to a second
_LONGEST_CLOSE = 10

# Without a handler, Python prints the SDK's warnings and tracebacks. We report each fault ourselves.
logging.getLogger("azure").addHandler(logging.NullHandler())


class Account:
    """The login, and the chores that nobody waits for."""

    def __init__(self, settings: ServiceBusSettings, target: Target) -> None:
        self.settings = settings
        self.target = target
        self.refusal: LoginFailed | None = None
        self._chores: set[asyncio.Task[None]] = set()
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

    def in_background(self, chore: Awaitable[object]) -> None:
        async def quietly() -> None:
            with suppress(Exception):
                await asyncio.wait_for(chore, _LONGEST_CLOSE)

        task = asyncio.create_task(quietly())
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def close(self) -> None:
        if self._credential:
            self.in_background(self._credential.close())
        if self._chores:
            await asyncio.wait(self._chores, timeout=_GOODBYE)


class Link(Generic[Handler]):
    """One request at a time. After a fault the next request opens a new link, unless this held a session."""

    def __init__(self, account: Account, make: Callable[[], Handler], *, reopens: bool = True) -> None:
        self._account = account
        self._make: Callable[[], Handler] = make
        self._reopens = reopens
        self._handler: Handler | None = None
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
            self._account.in_background(handler.close())
