"""SFTP's packets on one SSH channel.

asyncssh's own SFTP client takes an SSH packet and two system calls for each request, and a task for each one
that is under way. Here, all requests of one turn of the event loop leave together, and an answer is a future.
"""

import asyncio
import struct
import time
from collections import deque
from typing import Any, Protocol, TypeVar

import asyncssh
from asyncssh import SFTPBadMessage, SFTPError
from asyncssh.constants import FXP_INIT, FXP_VERSION
from asyncssh.packet import PacketDecodeError, SSHPacket

from ferrybus.endpoints.sftp.answers import NUMBER, VERSION, Expected, outcome
from ferrybus.endpoints.sftp.connect import reason_of
from ferrybus.endpoints.window import Window

T = TypeVar("T")
Bytes = bytes | memoryview

_HEADER = struct.Struct(">IBI")  # the length of all that follows it, the type, and the request's number
_LONGEST_PACKET = 4 * 2**20 + 1024
_BURST = 256 * 1024  # handed to asyncssh at a time, as it keeps a copy of what must wait for the window
_MOST_FRAGMENTS = 1024
_INIT = _HEADER.pack(5, FXP_INIT, VERSION)


class Owner(Protocol):
    """What a wire needs of the session that it belongs to."""

    lost: str | None
    window: Window

    def progress(self, moved: int) -> None: ...
    def fault(self) -> Exception: ...
    def drop(self, reason: str) -> Exception: ...


class Wire(asyncssh.SSHClientSession[bytes]):
    """Requests leave in the order in which they were made, even if nobody waits for the answer any more."""

    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self, session: Owner) -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._greeting: asyncio.Future[dict[bytes, bytes]] = self._loop.create_future()
        self._is_up = False
        self._number = 0
        self._unanswered: dict[int, tuple[asyncio.Future[Any], Expected[Any], int]] = {}  # with its size
        self._sent_at: dict[int, float] = {}  # those that the server has
        self._held_back: deque[tuple[int, tuple[Bytes, ...]]] = deque()  # beyond the window
        self._outgoing: deque[Bytes] = deque()
        self._is_paused = False
        self._fragments: list[Bytes] = []  # of an answer that has begun to arrive
        self._missing = 0

    @property
    def waiting(self) -> int:
        """Requests that the server has, and has not answered."""
        return len(self._sent_at)

    async def start(self, connection: asyncssh.SSHClientConnection) -> dict[bytes, bytes]:
        """The extensions that the server offers, with their versions. Raises SFTPError."""
        await connection.create_session(lambda: self, subsystem="sftp", encoding=None)
        return await self._greeting

    def request(
        self, type: int, expected: Expected[T], fields: bytes, block: Bytes = b""
    ) -> asyncio.Future[T]:
        """The answer, a refusal as SFTPError, or Passing if no clear answer came."""
        if self._session.lost:
            return failed(self._session.fault())
        size = len(fields) + len(block)
        self._number = number = (self._number + 1) % 2**32
        packet = (_HEADER.pack(size + 5, type, number) + fields, block)
        if self._held_back or len(self._sent_at) >= self._session.window.width:
            self._held_back.append((number, packet))
        else:
            self._sent_at[number] = time.monotonic()
            self._send(packet)
        answer: asyncio.Future[T] = asyncio.Future(loop=self._loop)
        self._unanswered[number] = answer, expected, size
        return answer

    def abandon(self) -> None:
        unanswered, self._unanswered = self.unanswered(), {}
        self._sent_at.clear()
        self._held_back.clear()
        self._outgoing.clear()
        for answer in unanswered:
            _fail(answer, self._session.fault())

    def unanswered(self) -> list[asyncio.Future[Any]]:
        return [answer for answer, _, _ in self._unanswered.values()]

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan
        self._send((_INIT,))  # it leaves right behind the request for SFTP, as it does with OpenSSH's client

    def data_received(self, data: Bytes, datatype: asyncssh.DataType) -> None:
        if datatype is not None or self._session.lost:
            return
        if fragments := self._fragments:
            fragments.append(data)
            self._missing -= len(data)
            if self._missing > 0 and len(fragments) < _MOST_FRAGMENTS:
                return
            data = b"".join(fragments)
            fragments.clear()
        rest = memoryview(data)
        try:
            while rest:
                end = 4 + NUMBER.unpack_from(rest)[0] if len(rest) >= 4 else 4
                if end > _LONGEST_PACKET:
                    raise SFTPBadMessage("what came is not SFTP")
                if end > len(rest):
                    fragments.append(rest)
                    self._missing = end - len(rest)
                    return
                (self._take_answer if self._is_up else self._take_greeting)(rest[:end])
                rest = rest[end:]
        except struct.error:
            self._end("the server's answer is cut short")
        except (PacketDecodeError, SFTPError) as error:
            self._end(reason_of(error))

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        self._loop.call_soon(self._flush)

    def eof_received(self) -> bool:
        self._end("")
        return False

    def connection_lost(self, exc: Exception | None) -> None:
        self._end(reason_of(exc) if exc else "")

    def _send(self, packet: tuple[Bytes, ...]) -> None:
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing += packet

    def _flush(self) -> None:
        while self._outgoing and not (self._is_paused or self._channel.is_closing()):
            burst, size = [], 0
            while self._outgoing and size < _BURST:
                burst.append(part := self._outgoing.popleft())
                size += len(part)
            self._channel.write(b"".join(burst))

    def _take_greeting(self, greeting: memoryview) -> None:
        packet = SSHPacket(bytes(greeting[4:]))
        if (packet.get_byte(), packet.get_uint32()) != (FXP_VERSION, VERSION):
            raise SFTPBadMessage(f"the server does not speak version {VERSION}")
        extensions = {}
        while packet:
            name = packet.get_string()
            extensions[name] = packet.get_string()
        if not self._greeting.done():
            self._is_up = True
            self._greeting.set_result(extensions)

    def _take_answer(self, packet: memoryview) -> None:
        length, type, number = _HEADER.unpack_from(packet)
        if number not in self._sent_at:
            raise SFTPBadMessage("the server answered a request that was not made")
        answer, expected, size = self._unanswered[number]
        result = outcome(packet[_HEADER.size :], type, expected)
        window = self._session.window
        window.answered(self._sent_at.pop(number), len(self._unanswered))
        del self._unanswered[number]
        while self._held_back and len(self._sent_at) < window.width:
            number, held = self._held_back.popleft()
            self._sent_at[number] = time.monotonic()
            self._send(held)
        self._session.progress(max(length, size))
        if isinstance(result, SFTPError):
            _fail(answer, result)
        elif not answer.done():
            answer.set_result(result)

    def _end(self, reason: str) -> None:
        if self._is_up:
            self._session.drop(f"the connection was lost: {reason}" if reason else "the connection was lost")
        else:  # a channel that never started does not take the others with it
            _fail(self._greeting, asyncssh.SFTPConnectionLost(reason or "the server closed the channel"))


def failed(error: Exception) -> asyncio.Future[Any]:
    answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
    _fail(answer, error)
    return answer


def _fail(answer: asyncio.Future[Any], error: Exception) -> None:
    if not answer.done():
        answer.set_exception(error)
        answer.exception()  # or asyncio would log it where the caller has gone, after an earlier failure
