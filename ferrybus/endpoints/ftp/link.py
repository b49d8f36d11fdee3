"""One TCP connection that can turn into TLS.

Not asyncio's streams: they cannot end their own half of a TLS connection and go on reading, which is what
keeps the tail of an upload from being lost.
"""

import asyncio
import socket
import ssl
import struct
import time
from contextlib import suppress
from typing import Self

from ferrybus.endpoints.errors import Passing
from ferrybus.endpoints.ftp.settings import FtpSettings
from ferrybus.endpoints.proxy import connect_through

_SMALL_BLOCK = 64 * 1024
_WRITE_BLOCK = 256 * 1024
_LARGE_BLOCK = 2**20
_LONGEST_LINE = 64 * 1024
_WANTS_P256 = bytes.fromhex(
    "003300020017"
)  # the key_share of a TLS 1.3 HelloRetryRequest, which is not encrypted


class Untrusted(Passing):
    """The certificate did not pass. The text says why."""


class FtpLink:
    def __init__(self, connected: socket.socket, timeout: float) -> None:
        self.socket = connected
        self.tls: ssl.SSLObject | None = None
        self._timeout = timeout
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._unread = bytearray()
        self._ended = False
        self._may_hold_more = True  # TLS has been fed since it last had nothing to give
        self._session: ssl.SSLSession | None = None
        self._session_until = 0.0
        self.asked_for_p256 = False
        self._waits: set[bool] = set()  # True is the wait to write, and False the one to read
        connected.setblocking(False)
        self._set(socket.IPPROTO_TCP, "TCP_NODELAY", 1)
        # Megabytes waiting in the kernel would hide a slow upload's progress.
        self._set(socket.IPPROTO_TCP, "TCP_NOTSENT_LOWAT", _WRITE_BLOCK)

    @classmethod
    async def connect(cls, settings: FtpSettings, host: str, port: int) -> Self:
        """Raises OSError, or the proxy's own errors."""
        if settings.route:
            return cls(await connect_through(settings.route, host, port, settings.timeout), settings.timeout)
        loop = asyncio.get_running_loop()
        try:
            addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST)
        except socket.gaierror:
            addresses = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        failure = OSError("the name has no address")
        for family, *_, address in addresses:
            try:
                return cls(await _dial(family, address, settings.timeout), settings.timeout)
            except OSError as error:
                failure = error
        raise failure

    async def secure(self, context: ssl.SSLContext, host: str, resumed: ssl.SSLSession | None = None) -> bool:
        """False if the server closed the connection instead of completing the handshake."""
        if self._unread:  # it would pass for something that came under TLS
            raise Passing("the server sent more than its reply before TLS began")
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host, session=resumed)
        while True:
            with _SORTED_FAULTS:
                try:
                    self.tls.do_handshake()
                except ssl.SSLWantReadError:
                    await self._flush()
                    if not (received := await self._receive(_SMALL_BLOCK)):
                        return False
                    self.asked_for_p256 |= _WANTS_P256 in received
                    self._incoming.write(received)
                else:
                    await self._flush()
                    return True

    @property
    def tls_session(self) -> ssl.SSLSession | None:
        """Each look copies it, certificate and all, so it is kept. Not for long, since servers renew tickets."""
        if self.tls and (now := time.monotonic()) > self._session_until:
            self._session, self._session_until = self.tls.session, now + 1
        return self._session

    @property
    def certificate(self) -> bytes:
        return (self.tls and self.tls.getpeercert(binary_form=True)) or b""

    async def read(self, most: int = _LARGE_BLOCK) -> bytes:
        """Empty at the end. Many servers leave out close_notify, so the caller must count what came."""
        while not (plain := self._decrypt()) and not self._ended:
            with _SORTED_FAULTS:
                received = await self._receive(most)
            self._ended = not received
            if not self.tls:
                return received
            self._incoming.write(received)
            self._may_hold_more = True
        return plain

    async def readline(self) -> bytes:
        while (end := self._unread.find(b"\n")) < 0:
            if len(self._unread) > _LONGEST_LINE:
                raise Passing("the server's reply has no end")
            if not (more := await self.read(_SMALL_BLOCK)):
                raise Passing("the server closed the connection")
            self._unread += more
        line = bytes(self._unread[: end + 1])
        del self._unread[: end + 1]
        return line

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _WRITE_BLOCK):
            block = memoryview(data)[start : start + _WRITE_BLOCK]
            with _SORTED_FAULTS:
                if self.tls:
                    self.tls.write(block)
                    await self._flush()
                else:
                    await self._send(block)

    async def end_writing(self) -> None:
        """Say close_notify, and wait for no answer to it. Close only after the server's final reply: closing
        with its session tickets unread resets the connection, and the server drops what it has not read."""
        with _SORTED_FAULTS:
            if self.tls:
                with suppress(ssl.SSLError):
                    self.tls.unwrap()
                await self._flush()
            self.socket.shutdown(socket.SHUT_WR)

    def reset_on_close(self, wanted: bool) -> None:
        """A reset tells the server that a file is incomplete, even if this process is killed."""
        self._set(socket.SOL_SOCKET, "SO_LINGER", struct.pack("ii", wanted, 0))

    def is_quiet(self) -> bool:
        """Whether the connection is open and nothing has come unasked."""
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError) and not (self._unread or self._ended)
        return False

    def close(self) -> None:
        if self.socket.fileno() >= 0:
            for writing in list(self._waits):  # else the next socket with this number inherits them
                self._stop_waiting(writing)
            self.socket.close()

    def interrupt(self) -> None:
        """Wake whoever waits on the connection, with a failure."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def _decrypt(self) -> bytes:
        if not (self.tls and self._may_hold_more):
            return b""
        parts, self._may_hold_more = [], False
        try:
            while not self._ended:
                parts.append(self.tls.read(16 * 1024))
                self._ended = not parts[-1]
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        except ssl.SSLError as error:
            self._may_hold_more = True  # so that a second read fails too
            raise Passing(reason_of(error)) from None
        return b"".join(parts)

    async def _receive(self, most: int) -> bytes:
        while True:
            try:
                return self.socket.recv(most)
            except BlockingIOError:
                # A server that holds back small packets until the last is acknowledged would cost 40 ms a file.
                self._set(socket.IPPROTO_TCP, "TCP_QUICKACK", 1)
                await self._wait(writing=False)

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._send(memoryview(self._outgoing.read()))

    async def _send(self, rest: memoryview) -> None:
        while rest:
            try:
                rest = rest[self.socket.send(rest) :]
            except BlockingIOError:
                await self._wait(writing=True)

    async def _wait(self, *, writing: bool) -> None:
        """Only a wait pays for a timer. With asyncio's `sock_recv` under a timeout, every call would."""
        loop = asyncio.get_running_loop()
        in_time: asyncio.Future[bool] = loop.create_future()

        def wake(is_ready: bool) -> None:
            if not in_time.done():
                in_time.set_result(is_ready)

        (loop.add_writer if writing else loop.add_reader)(self.socket.fileno(), wake, True)
        self._waits.add(writing)
        timer = loop.call_later(self._timeout, wake, False)
        try:
            if not await in_time:
                raise Passing(f"the server did not answer for {self._timeout:g} s (see 'timeout')")
        finally:
            timer.cancel()
            self._stop_waiting(writing)

    def _stop_waiting(self, writing: bool) -> None:
        if writing in self._waits:
            self._waits.remove(writing)
            loop = asyncio.get_running_loop()
            (loop.remove_writer if writing else loop.remove_reader)(self.socket.fileno())

    def _set(self, level: int, option: str, value: int | bytes) -> None:
        with suppress(AttributeError, OSError):  # not every system has each
            self.socket.setsockopt(level, getattr(socket, option), value)


class _SortedFaults:
    """Not a generator, which would cost more than most of the calls that this surrounds."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, ssl.SSLCertVerificationError):
            raise Untrusted(error.verify_message.rstrip(".")) from None
        if isinstance(error, OSError):
            raise Passing(reason_of(error)) from None


_SORTED_FAULTS = _SortedFaults()


async def _dial(family: int, address: tuple[object, ...], timeout: float) -> socket.socket:
    dialling = socket.socket(family)
    try:
        dialling.setblocking(False)
        async with asyncio.timeout(timeout):
            await asyncio.get_running_loop().sock_connect(dialling, address)
    except BaseException:
        dialling.close()
        raise
    return dialling


def reason_of(error: OSError) -> str:
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({(error.reason or 'no reason given').lower().replace('_', ' ')})"
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused"
    return "no answer came in time" if isinstance(error, TimeoutError) else error.strerror or str(error)
