"""POST over one kept connection. No error tells any part of the address, the headers or the answer."""

import asyncio
import base64
import os
import socket
import ssl
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from string import punctuation
from typing import Self, cast
from urllib.parse import quote, unquote_to_bytes, urlsplit

from ferrybus import __version__
from ferrybus.endpoints import Endpoint
from ferrybus.endpoints.errors import EndpointError, LoginFailed
from ferrybus.endpoints.proxy import ProxySettings, connect_through, host_and_port
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.threads import in_thread
from ferrybus.foundation.tls import client_context
from ferrybus.foundation.waiting import shielded
from ferrybus.log_addins.base import Unavailable

_LONGEST_ANSWER = 64 * 1024  # it is read only so that the connection can be used again
_FOR_ANOTHER_HOST = (62, 64)  # OpenSSL's codes, whose texts name the host
_CUT_OFF = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


@dataclass(frozen=True, repr=False)
class Target:
    secure: bool
    host: str
    port: int
    path: str
    headers: dict[str, str]

    @classmethod
    def parse(cls, url: str, headers: dict[str, str]) -> Self:
        try:
            parts = urlsplit(url := url.strip())
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in ("http", "https") or not host or " " in host or not url.isprintable():
                raise ValueError
        except ValueError:
            raise SettingError("url", "'url' must be one line such as https://example.com/events.") from None
        all_headers = {"user-agent": f"ferrybus/{__version__}"}
        if parts.username is not None:
            login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
            all_headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
        for name, value in headers.items():
            if not (value.isascii() and value.strip().isprintable()):
                raise SettingError("headers", f"the header {name} must be one line of ASCII.")
            all_headers[name.lower()] = value.strip()
        path = quote((parts.path or "/") + (parts.query and f"?{parts.query}"), safe=punctuation)
        secure = parts.scheme == "https"
        return cls(secure, host, port or (443 if secure else 80), path, all_headers)

    @property
    def origin(self) -> tuple[bool, str, int]:
        return self.secure, self.host, self.port


class Poster:
    def __init__(self, timeout: float, ca_file: Path | None, proxy: ProxySettings | None) -> None:
        self._timeout = timeout
        self._ca_file = ca_file
        self._proxy = proxy
        self._proxy_refusal = ""
        self._refused_at = 0.0  # on the monotonic clock
        self._connection: HTTPConnection | None = None
        self._origin: tuple[bool, str, int] | None = None

    async def post(self, target: Target, body: bytes) -> int:
        """The answer's status. Raises Unavailable if none came."""
        try:
            if self._connection and self._connection.sock and self._origin == target.origin:
                with suppress(ConnectionError, ssl.SSLError):  # servers close idle connections
                    return await self._ask(self._connection, target, body)
            self.close()
            self._connection, self._origin = await self._connect(target), target.origin
            return await self._ask(self._connection, target, body)
        except (OSError, HTTPException) as error:
            problem = self._explain(error)
        except EndpointError as error:  # the proxy's
            problem = str(error).replace(host_and_port(target.host, target.port), "the receiver", 1)
            if isinstance(error, LoginFailed):
                self._proxy_refusal, self._refused_at = problem, time.monotonic()
        raise Unavailable(problem)  # out here, so that it is chained to nothing

    async def peer_certificate(self, target: Target) -> bytes | None:
        try:
            with closing(await self._connect(target)) as connection:
                return cast(ssl.SSLSocket, connection.sock).getpeercert(binary_form=True)
        except OSError as error:
            raise Unavailable(self._explain(error)) from None

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _connect(self, target: Target) -> HTTPConnection:
        if self._proxy_refusal and time.monotonic() < self._refused_at + Endpoint.login_pause:
            raise Unavailable(self._proxy_refusal)
        context = client_context(self._ca_file) if target.secure else None
        if self._proxy and self._proxy.applies_to(target.host):
            link = await connect_through(self._proxy, target.host, target.port, self._timeout)
        else:
            link = await in_thread(
                lambda: socket.create_connection((target.host, target.port), self._timeout)
            )
        link.settimeout(self._timeout)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            plain = link
            link = await in_thread(lambda: context.wrap_socket(plain, server_hostname=target.host))
        connection = HTTPConnection(target.host, target.port)
        connection.default_port = 443 if target.secure else 80  # which the Host header leaves out
        connection.sock, connection.auto_open = link, 0  # by itself it would reconnect without TLS
        return connection

    async def _ask(self, connection: HTTPConnection, target: Target, body: bytes) -> int:
        # A socket's own time-out starts anew with each byte, so an answer that trickles is cut from outside.
        with socket.socket(fileno=os.dup(connection.sock.fileno())) as handle:
            exchange = asyncio.ensure_future(asyncio.to_thread(_exchange, connection, target, body))
            try:
                return await asyncio.wait_for(shielded(exchange), self._timeout)
            except BaseException:
                with suppress(OSError):
                    handle.shutdown(socket.SHUT_RDWR)
                await asyncio.gather(exchange, return_exceptions=True)
                self.close()
                raise

    def _explain(self, error: OSError | HTTPException) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            why = "it is for another host" if error.verify_code in _FOR_ANOTHER_HOST else error.verify_message
            return f"the receiver's certificate was refused: {why}. Check 'url' and 'ca_file'."
        if isinstance(error, TimeoutError):
            return f"the receiver did not answer in {self._timeout:g} s. Check 'url', or raise 'timeout'."
        if isinstance(error, ssl.SSLError):
            return f"TLS with the receiver failed ({error.reason}). Check the scheme and port in 'url'."
        if isinstance(error, OSError):
            return f"cannot reach the receiver: {error.strerror or 'it closed the connection'}."
        return "the receiver's answer is not HTTP. Check the scheme and port in 'url'."


def _exchange(connection: HTTPConnection, target: Target, body: bytes) -> int:
    with suppress(*_CUT_OFF):  # a server that refuses a large body may answer before it has read it
        connection.request("POST", target.path, body, target.headers)
    with connection.getresponse() as answer:
        with suppress(OSError, HTTPException):  # the status stands, whatever follows it
            answer.read(_LONGEST_ANSWER)
        if not answer.isclosed() or answer.status < 200:
            connection.close()
        return answer.status
