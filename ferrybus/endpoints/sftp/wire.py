"""SFTP's packets on one SSH channel.

asyncssh's own SFTP client takes an SSH packet and two system calls for each request, and a task for each one
that is under way. Here, all requests of one turn of the event loop leave together, and an answer is a future.
"""

import asyncio
import struct
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import asyncssh
from asyncssh import SFTPBadMessage, SFTPError
from asyncssh.constants import FXP_INIT, FXP_STATUS, FXP_VERSION
from asyncssh.packet import PacketDecodeError, SSHPacket

from ferrybus.endpoints.sftp.connect import reason_of

if TYPE_CHECKING:
    from ferrybus.endpoints.sftp.session import Session

T = TypeVar("T")
Bytes = bytes | memoryview

VERSION = 3
_HEADER = struct.Struct(">IBI")  # the length of all that follows it, the type, and the request's number
_LONGEST_PACKET = 4 * 2**20 + 1024
_BURST = 256 * 1024  # handed to asyncssh at a time, as it keeps a copy of what must wait for the window
_REMOTE_BAD_MESSAGE = "Bad message"  # OpenSSH's word for EINVAL and ENAMETOOLONG


class Expected(NamedTuple, Generic[T]):
    """The answer to a request that succeeds."""

    type: int
    read: Callable[[SSHPacket], T]
    at_end: T | None = None  # stands for "end of file", where that is no refusal


class _Request(NamedTuple):
    answer: asyncio.Future[Any]
    expected: Expected[Any]
    size: int
    made_at: float


class Wire(asyncssh.SSHClientSession[bytes]):
    """Requests leave in the order in which they were made, even if nobody waits for the answer any more."""

    _channel: asyncssh.SSHClientChannel[bytes]

    def __init__(self, session: "Session") -> None:
        self._session = session
        self._loop = asyncio.get_running_loop()
        self._greeting: asyncio.Future[dict[bytes, bytes]] = self._loop.create_future()
        self._is_up = False
        self._number = 0
        self._unanswered: dict[int, _Request] = {}
        self._held_back: deque[tuple[Bytes, ...]] = deque()  # beyond `max_requests`
        self._outgoing: deque[Bytes] = deque()
        self._is_paused = False
        self._incoming = bytearray()

    @property
    def waiting(self) -> int:
        """Requests that the server has, and has not answered."""
        return len(self._unanswered) - len(self._held_back)

    async def greet(self) -> dict[bytes, bytes]:
        """The extensions that the server offers, with their versions. Raises SFTPError."""
        self._send((_HEADER.pack(5, FXP_INIT, VERSION),))
        return await self._greeting

    def request(self, type: int, expected: Expected[T], *parts: Bytes) -> asyncio.Future[T]:
        """The answer, a refusal as SFTPError, or Passing if no clear answer came."""
        if self._session.lost:
            return failed(self._session.fault())
        size = sum(map(len, parts))
        self._number = number = (self._number + 1) % 2**32
        packet = (_HEADER.pack(size + 5, type, number), *parts)
        if self.waiting < self._session.max_requests:
            self._send(packet)
        else:
            self._held_back.append(packet)
        answer: asyncio.Future[T] = self._loop.create_future()
        self._unanswered[number] = _Request(answer, expected, size, self._loop.time())
        return answer

    def abandon(self) -> None:
        unanswered, self._unanswered = self._unanswered, {}
        self._held_back.clear()
        self._outgoing.clear()
        for request in unanswered.values():
            _fail(request.answer, self._session.fault())

    def unanswered(self) -> list[asyncio.Future[Any]]:
        return [request.answer for request in self._unanswered.values()]

    def connection_made(self, chan: asyncssh.SSHClientChannel[bytes]) -> None:
        self._channel = chan

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        if datatype is not None or self._session.lost:
            return
        incoming = self._incoming
        incoming += data
        try:
            while len(incoming) >= 4:
                end = 4 + int.from_bytes(incoming[:4])
                if end > _LONGEST_PACKET:
                    raise SFTPBadMessage("what came is not SFTP")
                if end > len(incoming):
                    break
                with memoryview(incoming) as view:
                    packet = SSHPacket(bytes(view[4:end]))
                del incoming[:end]
                (self._take_answer if self._is_up else self._take_greeting)(packet, end)
        except (PacketDecodeError, SFTPError) as error:
            incoming.clear()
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

    def _take_greeting(self, packet: SSHPacket, _size: int) -> None:
        if (packet.get_byte(), packet.get_uint32()) != (FXP_VERSION, VERSION):
            raise SFTPBadMessage(f"the server does not speak version {VERSION}")
        extensions = {}
        while packet:
            name = packet.get_string()
            extensions[name] = packet.get_string()
        if not self._greeting.done():
            self._is_up = True
            self._greeting.set_result(extensions)

    def _take_answer(self, packet: SSHPacket, size: int) -> None:
        type, number = packet.get_byte(), packet.get_uint32()
        if (request := self._unanswered.get(number)) is None:
            raise SFTPBadMessage("the server answered a request that was not made")
        outcome = _outcome(packet, type, request.expected)
        del self._unanswered[number]
        if self._held_back:
            self._send(self._held_back.popleft())
        self._session.round_trip = min(self._session.round_trip, self._loop.time() - request.made_at)
        self._session.progress(max(size, request.size))
        if isinstance(outcome, SFTPError):
            _fail(request.answer, outcome)
        elif not request.answer.done():
            request.answer.set_result(outcome)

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


def _outcome(packet: SSHPacket, type: int, expected: Expected[T]) -> T | SFTPError:
    """Returns a refusal. Raises for an answer that leaves open what happened."""
    if type == FXP_STATUS and (refusal := SFTPError.construct(packet, "replace")):
        if isinstance(refusal, asyncssh.SFTPEOFError) and expected.at_end is not None:
            return expected.at_end
        if isinstance(refusal, asyncssh.SFTPNoConnection | asyncssh.SFTPConnectionLost) or (
            isinstance(refusal, SFTPBadMessage) and refusal.reason != _REMOTE_BAD_MESSAGE
        ):
            raise refusal
        return refusal
    if type != expected.type:
        raise SFTPBadMessage("the server's answer does not fit the request")
    result = expected.read(packet)
    packet.check_end()
    return result
