"""Blocking HTTP requests to an address that may be secret: for the webhook, the heartbeat and the client library.

It follows no redirect, and uses no proxy of the environment's. It is built on httpcore, the engine of httpx, since
httpx itself cannot use a socket that is handed to it, or limit the time of a whole exchange.
"""

import base64
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from string import punctuation
from typing import Self
from urllib.parse import quote, unquote_to_bytes, urlsplit

import httpcore

from ferrybus.foundation.errors import FerrybusError, SettingError

_LONGEST_ANSWER = 2**20
_FOR_ANOTHER_HOST = (62, 64)  # OpenSSL's codes, whose texts name the host
_CUT_OFF = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)
_FAULTS = (OSError, httpcore.ProtocolError)


@dataclass(frozen=True, repr=False)
class Target:
    secure: bool
    host: str
    port: int
    path: str
    headers: Mapping[str, str]  # by their names in lower case

    @classmethod
    def parse(cls, url: str, headers: Mapping[str, str]) -> Self:
        try:
            parts = urlsplit(url := url.strip())
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
            if parts.scheme not in ("http", "https") or not host or " " in host or not url.isprintable():
                raise ValueError
        except ValueError:
            raise SettingError("url", "'url' must be one line such as https://example.com/events.") from None
        all_headers = {}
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
    def scheme(self) -> str:
        return "https" if self.secure else "http"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class NoAnswer(FerrybusError):
    """Its text has no part of the address, the headers or the answer."""

    def __init__(self, cause: str, *settings: str) -> None:
        super().__init__(cause)
        self.settings = settings  # those that may be at fault


def connect_directly(target: Target, timeout: float) -> socket.socket:
    return socket.create_connection((target.host, target.port), timeout)


class HttpLink:
    """One connection, kept between requests. `timeout` is for connecting, and then for each whole exchange."""

    def __init__(
        self,
        timeout: float,
        trust: Callable[[], ssl.SSLContext],
        connect: Callable[[Target, float], socket.socket] = connect_directly,
    ) -> None:
        self._timeout, self._trust, self._connect = timeout, trust, connect
        self._kept: tuple[httpcore.HTTP11Connection, _Stream] | None = None
        self._is_aborted = False

    def request(self, method: str, target: Target, body: bytes | None = None) -> tuple[int, bytes]:
        """The answer's status, and the start of its body. Raises NoAnswer."""
        url = httpcore.URL(scheme=target.scheme, host=target.host, port=target.port, target=target.path)
        host = target.authority.removesuffix(":443" if target.secure else ":80")
        headers = list({"host": host, "accept-encoding": "identity", **target.headers}.items())

        def exchange(connection: httpcore.HTTP11Connection, stream: _Stream) -> tuple[int, bytes]:
            if self._is_aborted:
                raise ConnectionAbortedError
            stream.deadline, stream.has_heard, content = time.monotonic() + self._timeout, False, b""
            with connection.stream(method, url, headers=headers, content=body) as answer, suppress(*_FAULTS):
                for piece in answer.iter_stream():  # the status stands, whatever follows it
                    if len(content := content + piece) > _LONGEST_ANSWER:
                        break
            return answer.status, content

        try:
            if self._kept and self._kept[0].is_idle() and self._kept[0].can_handle_request(url.origin):
                with suppress(ConnectionError, ssl.SSLError):  # servers close idle connections
                    return exchange(*self._kept)
            self.close()
            stream = _Stream(self._open(target))
            self._kept = httpcore.HTTP11Connection(url.origin, stream), stream
            return exchange(*self._kept)
        except _FAULTS as error:
            problem = self._explain(error)
        self.close()
        raise problem  # out here, so that it is chained to nothing

    def peer_certificate(self, target: Target) -> bytes | None:
        try:
            with self._open(target) as link:
                return link.getpeercert(binary_form=True) if isinstance(link, ssl.SSLSocket) else None
        except OSError as error:
            raise self._explain(error) from None

    def abort(self) -> None:
        """From another thread: ends the request that is under way, and refuses all later ones."""
        self._is_aborted = True
        if kept := self._kept:
            with suppress(OSError):  # SSLSocket's own method would take TLS away from under the request
                socket.socket.shutdown(kept[1].link, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._kept:
            self._kept[0].close()

    def _open(self, target: Target) -> socket.socket:
        context = self._trust() if target.secure else None
        link = self._connect(target, self._timeout)
        link.settimeout(self._timeout)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return context.wrap_socket(link, server_hostname=target.host) if context else link

    def _explain(self, error: Exception) -> NoAnswer:
        if isinstance(error, ssl.SSLCertVerificationError):
            why = "it is for another host" if error.verify_code in _FOR_ANOTHER_HOST else error.verify_message
            return NoAnswer(f"its certificate was refused ({why})", "url", "ca_file")
        if isinstance(error, TimeoutError):
            return NoAnswer(f"it did not answer in {self._timeout:g} s", "url", "timeout")
        if isinstance(error, ssl.SSLError):
            return NoAnswer(f"TLS failed ({error.reason}), so the scheme or port may be wrong", "url")
        if isinstance(error, OSError):
            return NoAnswer(f"it cannot be reached ({error.strerror or 'it closed the connection'})", "url")
        return NoAnswer("its answer is not HTTP, so the scheme or port may be wrong", "url")


class _Stream(httpcore.NetworkStream):
    """A socket with a deadline. Its own timeout starts anew with each byte, so a trickle would never end."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.deadline, self.has_heard = link, 0.0, False

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        piece = self._in_time().recv(max_bytes)
        if not (self.has_heard or piece):
            raise ConnectionResetError
        if not (self.has_heard or b"HTTP/".startswith(piece[:5])):  # httpcore would wait for an empty line
            raise httpcore.RemoteProtocolError
        self.has_heard = True
        return piece

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        rest = memoryview(buffer)
        with suppress(*_CUT_OFF):  # a server that refuses a large body may answer before it has read it
            while rest:
                rest = rest[self._in_time().send(rest) :]

    def close(self) -> None:
        self.link.close()

    def _in_time(self) -> socket.socket:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self.link.settimeout(left)
        return self.link
