"""HTTP/1.1 connections to one service, kept between requests.

They are built on h11, the parser of httpx. httpx itself takes several times as much CPU time for each request, and
its pool slows down with the square of its size.
"""

import asyncio
import base64
import ssl
import time
import urllib.request
from collections import deque
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from typing import Any, Literal, cast
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

import h11

from ferrybus.endpoints.errors import Passing, Unfinished, Unreachable
from ferrybus.endpoints.http.faults import broke_off, no_connection, not_connected, refused_certificate
from ferrybus.endpoints.proxy import ProxySettings, connect_through
from ferrybus.foundation.tls import client_context

Body = bytes | bytearray | AsyncGenerator[bytes, None]
"""Its length is in the request's headers."""

# A put on a connection that the server is just closing would end in doubt. Servers wait 5 s.
_IDLE_SECONDS = 3
_SLICE = 2**18  # the timeout is for each, so that it measures progress
_NEXT_ADDRESS = 0.25  # seconds after which a host's other address is tried too
_EXPECT = ("expect", "100-continue")
_CONTINUE_SECONDS = 1  # as curl waits
_FAULTS = (OSError, h11.ProtocolError)


class _Link(asyncio.Protocol):
    """One connection. Unlike asyncio's streams, it keeps an answer that came just before a reset."""

    transport: asyncio.Transport

    def __init__(self, timeout: float) -> None:
        self.http = h11.Connection(h11.CLIENT)
        self.idle_since = 0.0
        self.is_written = False  # the present request, to its last byte
        self.lost_to: Exception | None = None
        self._timeout = timeout
        self._received: deque[bytes] = deque()  # an empty piece stands for the end
        self._unread = 0
        self._is_full = False
        self._news: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._received.append(data)
        self._unread += len(data)
        if self._unread >= _SLICE:
            self.transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self.lost_to = error
        self._received.append(b"")
        self._wake()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self._wake()

    @property
    def certificate(self) -> bytes | None:
        tls: ssl.SSLObject | None = self.transport.get_extra_info("ssl_object")
        return tls.getpeercert(True) if tls else None

    @property
    def is_fresh(self) -> bool:
        if self._received or self.transport.is_closing():
            return False
        return time.monotonic() < self.idle_since + _IDLE_SECONDS

    async def ask(self, request: h11.Request, body: Body) -> h11.Response:
        self.is_written = False
        return await self.finish(self.http.send(request) or b"", body)

    async def announce(self, request: h11.Request) -> h11.Response | h11.InformationalResponse | None:
        """Send only the head of a request with `Expect`. None if the server just waits for the body."""
        self.is_written = False
        self.transport.write(self.http.send(request) or b"")
        with suppress(TimeoutError):
            async with asyncio.timeout(_CONTINUE_SECONDS):
                return cast(h11.Response | h11.InformationalResponse, await self.next_event())
        return None

    async def finish(self, pending: bytes, body: Body) -> h11.Response:
        """A server that refuses a large body may answer before it has read it."""
        async with aclosing(_slices(body)) as slices:
            piece = await anext(slices, None)
            while piece is not None:
                pending += self.http.send(h11.Data(piece)) or b""
                if (piece := await anext(slices, None)) is None:
                    break
                if not self.transport.is_closing():
                    self.transport.write(pending)
                pending = b""
                while self._is_full and not self._received:
                    await self._wait()
                has_news = self._received or self.transport.is_closing()
                if has_news and isinstance(early := await self.next_event(), h11.Response):
                    return early
        self.http.send(h11.EndOfMessage())
        if not self.transport.is_closing():
            self.is_written = True
            self.transport.write(pending)
        while not isinstance(event := await self.next_event(), h11.Response):
            pass
        return event

    async def next_event(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            while not self._received:
                await self._wait()
            self.http.receive_data(data := self._received[0] and self._received.popleft())
            if self._unread >= _SLICE > self._unread - len(data):
                self.transport.resume_reading()
            self._unread -= len(data)
        return event

    async def _wait(self) -> None:
        loop = asyncio.get_running_loop()
        self._news = loop.create_future()
        timer = loop.call_later(self._timeout, self._wake, TimeoutError())
        try:
            await self._news
        finally:
            timer.cancel()

    def _wake(self, error: Exception | None = None) -> None:
        if self._news and not self._news.done():
            self._news.set_exception(error) if error else self._news.set_result(None)


async def _slices(body: Body) -> AsyncGenerator[bytes, None]:
    if isinstance(body, bytes | bytearray):
        for start in range(0, len(body), _SLICE):
            yield bytes(memoryview(body)[start : start + _SLICE])
        return
    async with aclosing(body):
        async for chunk in body:
            for start in range(0, len(chunk), _SLICE):
                yield chunk[start : start + _SLICE]


class Reply:
    """Its body is yet to be read. Close it in any case."""

    def __init__(self, head: h11.Response, link: _Link, idle: deque[_Link] | None) -> None:
        self.status = head.status_code
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.is_early = not link.is_written
        self.content = b""  # once `read` has returned
        self._link, self._idle = link, idle

    @property
    def certificate(self) -> bytes | None:
        return self._link.certificate

    async def chunks(self, at_once: int = _SLICE) -> AsyncGenerator[bytes, None]:
        """As they are stored: a Content-Encoding is not undone."""
        pieces, size = [], 0
        try:
            while self._link.http.their_state is h11.SEND_BODY:
                if isinstance(event := await self._link.next_event(), h11.Data):
                    pieces.append(event.data)
                    size += len(event.data)
                if size >= at_once or (size and not isinstance(event, h11.Data)):
                    chunk, pieces, size = b"".join(pieces), [], 0
                    yield chunk
        except _FAULTS as error:
            raise broke_off(error) from None

    async def read(self) -> bytes:
        self.content += b"".join([chunk async for chunk in self.chunks()])
        return self.content

    def close(self) -> None:
        link = self._link
        is_done = link.http.our_state is link.http.their_state is h11.DONE and not link.http.trailing_data[0]
        if is_done and self._idle is not None:
            link.http.start_next_cycle()
            link.idle_since = time.monotonic()
            self._idle.append(link)
        else:
            link.transport.abort()


class Sender:
    """It opens a connection whenever none is idle, so its callers limit their number.

    `proxy` is None for that of the environment, and False for none.

    A server may close a used connection at any moment, which looks just like a lost answer. So with `is_careful`, a
    body goes over a used connection only once the server has said "100 Continue".
    """

    def __init__(
        self,
        service: str,
        trust: ssl.SSLContext | None,
        proxy: ProxySettings | str | Literal[False] | None,
        timeout: float,
        *,
        is_careful: bool = False,
    ) -> None:
        self._service, self._trust, self._timeout = urlsplit(service), trust, timeout
        self._is_careful = is_careful
        self._continues = True
        self._through = proxy if isinstance(proxy, ProxySettings) else None
        self._proxy = _proxy_for(self._service, proxy) if isinstance(proxy, str | None) else None
        self._proxy_trust = client_context(None) if self._proxy and self._proxy.scheme == "https" else None
        self._idle: deque[_Link] = deque()

    async def send(self, method: str, url: str, headers: Mapping[str, str], body: Body = b"") -> Reply:
        service, proxy = self._service, self._proxy
        headers = {"host": service.netloc, **headers}
        if proxy and not self._trust:
            headers |= _login_to(proxy)
        else:
            url = url.removeprefix(f"{service.scheme}://{service.netloc}") or "/"
        ask = partial(h11.Request, method=method, target=url)
        may_reuse = not self._is_careful or (self._continues and headers.get("content-length", "0") != "0")
        link = self._idle_link() if may_reuse else None
        if link and self._is_careful:
            with self._guarding(link):
                head = await self._ask_first(link, ask(headers=[*headers.items(), _EXPECT]), body)
            if head:
                return Reply(head, link, self._idle)
            link.transport.abort()
            link = None
        link = link or await self._connect()
        with self._guarding(link):
            head = await link.ask(ask(headers=list(headers.items())), body)
        return Reply(head, link, self._idle if may_reuse else None)

    async def peer_certificate(self) -> bytes | None:
        """Connect, and make no request."""
        link = await self._connect()
        try:
            return link.certificate
        finally:
            link.transport.abort()

    async def _ask_first(self, link: _Link, request: h11.Request, body: Body) -> h11.Response | None:
        """None if the request is to be made on a new connection, and without `Expect`."""
        try:
            said = await link.announce(request)
        except _FAULTS:
            return None
        if not isinstance(said, h11.Response):
            self._continues &= said is not None
            return await link.finish(b"", body)
        if said.status_code < 400 or said.status_code in (401, 413, 429):
            return said
        self._continues = False  # some firewalls refuse the header itself
        return None

    @contextmanager
    def _guarding(self, link: _Link) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            link.transport.abort()
            if isinstance(error, _FAULTS):
                kind = Passing if link.is_written else Unfinished
                raise refused_certificate(link.lost_to) or broke_off(error, kind) from None
            raise

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()

    def _idle_link(self) -> _Link | None:
        while self._idle and not self._idle[0].is_fresh:
            self._idle.popleft().transport.abort()
        while self._idle:
            if (link := self._idle.pop()).is_fresh:
                return link
            link.transport.abort()
        return None

    async def _connect(self) -> _Link:
        first, trust = (self._proxy, self._proxy_trust) if self._proxy else (self._service, self._trust)
        host, port = first.hostname or "", _port_of(first)
        way: dict[str, Any] = {"host": host, "port": port, "happy_eyeballs_delay": _NEXT_ADDRESS}
        if self._through:
            way = {"sock": await connect_through(self._through, host, port, self._timeout)}
        try:
            async with asyncio.timeout(self._timeout):
                _, link = await asyncio.get_running_loop().create_connection(
                    lambda: _Link(self._timeout),
                    ssl=trust,
                    server_hostname=host if trust else None,
                    ssl_handshake_timeout=self._timeout if trust else None,
                    **way,
                )
                try:
                    if self._proxy and self._trust:
                        await self._tunnel(link, self._proxy, self._trust)
                except BaseException:
                    link.transport.abort()
                    raise
        except _FAULTS as error:
            raise not_connected(error) from None
        return link

    async def _tunnel(self, link: _Link, proxy: SplitResult, trust: ssl.SSLContext) -> None:
        service = self._service
        target = service.netloc if service.port else f"{service.netloc}:443"
        headers = list({"host": target, **_login_to(proxy)}.items())
        answer = await link.ask(h11.Request(method="CONNECT", target=target, headers=headers), b"")
        if not 200 <= answer.status_code < 300:
            raise no_connection("the proxy refused")
        link.http = h11.Connection(h11.CLIENT)
        secured = await asyncio.get_running_loop().start_tls(
            link.transport, link, trust, server_hostname=service.hostname, ssl_handshake_timeout=self._timeout
        )
        link.transport = cast(asyncio.Transport, secured)


def _proxy_for(service: SplitResult, named: str | None) -> SplitResult | None:
    if not named and not urllib.request.proxy_bypass(service.netloc):
        proxies = urllib.request.getproxies()
        named = proxies.get(service.scheme) or proxies.get("all")
    if not named:
        return None
    with suppress(ValueError):  # which may quote the proxy's password
        proxy = urlsplit(named if "://" in named else f"http://{named}")
        if proxy.scheme in ("http", "https") and proxy.hostname and proxy.port != 0:
            return proxy
    raise Unreachable("the environment's proxy cannot be used. Name one as http://HOST:PORT.")


def _port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _login_to(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = unquote_to_bytes(f"{proxy.username}:{proxy.password or ''}")
    return {"proxy-authorization": f"Basic {base64.b64encode(login).decode()}"}
