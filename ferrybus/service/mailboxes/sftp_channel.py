"""SFTP's packets on one SSH channel.

asyncssh's own SFTP server closes the files of a lost connection just as if the client had, so that a broken upload
looks finished. It also answers one request at a time. Here, only requests about the same path wait for each other,
so many uploads share a sync.
"""

import asyncio
import struct
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import asyncssh
from asyncssh import constants
from asyncssh.packet import PacketDecodeError, SSHPacket, String

from ferrybus.bus.store import LogError
from ferrybus.service.mailboxes import sftp_packets as packets
from ferrybus.service.mailboxes.logins import Login
from ferrybus.service.mailboxes.sftp_packets import DONE, Answer
from ferrybus.service.mailboxes.sftp_requests import EXTENSIONS, LONGEST_PACKET, Outcome, Request, Requests

_HEADER = struct.Struct(">IBI")  # the length of all that follows it, the type, and the request's number
_MOST_WAITING, _MOST_WAITING_BYTES = 128, 4 * 2**20
_BURST = 256 * 1024

Start = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class SftpChannel(asyncssh.SSHServerSession[bytes]):
    """It refuses a shell, a command and a terminal."""

    _channel: asyncssh.SSHServerChannel[bytes]

    def __init__(self, login: Login, client_version: str, start: Start, on_end: Callable[[], object]) -> None:
        self._login, self._start, self._on_end = login, start, on_end
        self._requests = Requests(login, client_version)
        self._incoming = bytearray()
        self._outgoing: list[bytes] = []
        self._outgoing_bytes = 0
        self._latest: dict[str, asyncio.Task[None]] = {}  # the last unanswered request about each path
        self._waiting: dict[asyncio.Task[None], int] = {}  # with their sizes
        self._client_is_slow = self._is_paused = self._is_at_end = self._is_over = False

    def connection_made(self, chan: asyncssh.SSHServerChannel[bytes]) -> None:
        self._channel = chan

    def pty_requested(self, *_: object) -> bool:
        return False

    def subsystem_requested(self, subsystem: str) -> bool:
        return subsystem == "sftp"

    def data_received(self, data: bytes, datatype: asyncssh.DataType) -> None:
        self._login.last_active = time.monotonic()
        self._incoming += data
        self._go_on()

    def pause_writing(self) -> None:
        self._client_is_slow = True

    def resume_writing(self) -> None:
        self._client_is_slow = False
        asyncio.get_running_loop().call_soon(self._go_on)

    def eof_received(self) -> bool:
        self._is_at_end = True
        self._go_on()
        return True

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_over = True
        self._on_end()
        self._start(self._tidy())

    async def _tidy(self) -> None:
        await asyncio.gather(*self._waiting, return_exceptions=True)
        await self._requests.abandon(all_was_sent=not self._client_is_slow)

    def _is_held_up(self) -> bool:
        waiting = self._waiting
        return (
            self._client_is_slow
            or len(waiting) >= _MOST_WAITING
            or sum(waiting.values()) > _MOST_WAITING_BYTES
        )

    def _go_on(self) -> None:
        incoming = self._incoming
        while len(incoming) >= _HEADER.size and not (self._is_over or self._is_held_up()):
            length, type, number = _HEADER.unpack_from(incoming)
            if not 5 <= length <= LONGEST_PACKET:
                self._break_off()
            elif len(incoming) < length + 4:
                break
            else:
                body = bytes(memoryview(incoming)[_HEADER.size : length + 4])
                del incoming[: length + 4]
                self._take(type, number, body)
        if self._is_over:
            return
        self._flush()
        if self._is_paused != (is_held_up := self._is_held_up()):
            self._is_paused = is_held_up
            (self._channel.pause_reading if is_held_up else self._channel.resume_reading)()
        if self._is_at_end and not (self._waiting or is_held_up):
            self._channel.exit(0)

    def _break_off(self) -> None:
        """After a request that cannot be read. It may have been a write, so no close may follow it."""
        self._is_over = True
        self._channel.abort()

    def _take(self, type: int, number: int, body: bytes) -> None:
        if type == constants.FXP_INIT:
            offered = b"".join(String(name) + String("1") for name in EXTENSIONS)
            self._answer(packets.VERSION, Answer(constants.FXP_VERSION, offered))
            return
        try:
            request = self._requests.parse(type, SSHPacket(body))
        except PacketDecodeError:
            self._break_off()
            return
        before = [self._latest[path] for path in request.paths if path in self._latest]
        outcome = self._after(before, request) if before else self._attempt(request)
        if outcome is None or isinstance(outcome, Answer):
            self._answer(number, outcome)
            return
        task = self._start(self._answer_later(number, request, outcome))
        self._waiting[task] = len(body)
        self._latest |= dict.fromkeys(request.paths, task)

    def _attempt(self, request: Request) -> Outcome:
        try:
            return None if self._is_over else request.act()
        except OSError as error:
            return packets.refusal(error)
        except (PacketDecodeError, asyncssh.SFTPError):
            self._break_off()
            return None

    async def _after(self, before: list[asyncio.Task[None]], request: Request) -> Answer | None:
        await asyncio.wait(before)
        outcome = self._attempt(request)
        return outcome if outcome is None or isinstance(outcome, Answer) else await outcome

    async def _answer_later(self, number: int, request: Request, outcome: Awaitable[Answer | None]) -> None:
        task = asyncio.current_task()
        assert task
        try:
            self._answer(number, await outcome)
        except OSError as error:
            self._answer(number, packets.refusal(error))
        except LogError:
            self._answer(
                number, packets.status(constants.FX_FAILURE, "it cannot be recorded now. Try again later")
            )
        except BaseException:
            self._break_off()
            raise
        finally:
            del self._waiting[task]
            for path in request.paths:
                if self._latest.get(path) is task:
                    del self._latest[path]
        self._go_on()

    def _answer(self, number: int, answer: Answer | None) -> None:
        type, body = answer or DONE
        self._outgoing += _HEADER.pack(len(body) + 5, type, number), body
        self._outgoing_bytes += len(body)
        if self._outgoing_bytes > _BURST:
            self._flush()

    def _flush(self) -> None:
        outgoing, self._outgoing, self._outgoing_bytes = self._outgoing, [], 0
        if outgoing and not (self._is_over or self._channel.is_closing()):
            self._channel.write(b"".join(outgoing))
