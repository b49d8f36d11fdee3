"""One login: its channels, its limits, and the watch on its progress."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar

import asyncssh

from ferrybus.endpoints.errors import Overreached, Passing, Unreachable
from ferrybus.endpoints.resting import ANSWER_WITHIN
from ferrybus.endpoints.sftp.channel import SMALL_BLOCK, Channel
from ferrybus.endpoints.sftp.connect import connect, reason_of
from ferrybus.endpoints.sftp.login import hasten_acknowledgements
from ferrybus.endpoints.sftp.settings import FEW_FILES, MOST_FILES, SftpSettings
from ferrybus.endpoints.sftp.wire import Wire
from ferrybus.endpoints.window import Window
from ferrybus.foundation.grouping import in_background

T = TypeVar("T")

_LARGE_BLOCK = 128 * 1024
_SMALL_PIECE, _LARGE_PIECE = 256 * 1024, 2**20
_BUDGET = 8 * 2**20  # for all files together, beyond the one block that each may always have
_SPARE_CHANNELS = 3  # with the first, they hold the budget
_FAR = 0.005  # seconds for a round trip, from which one channel is the limit
_MANY_REQUESTS, _FEWER_REQUESTS = 2048, 256  # on OpenSSH
_FEW_REQUESTS = 32  # which any other server is first given
_TICKS = 10  # in one `timeout`
_TICKS_WHEN_WIDE = 2


class SftpSession:
    def __init__(
        self,
        settings: SftpSettings,
        chain: list[asyncssh.SSHClientConnection],
        *,
        cautious: bool,
        steady: bool,
    ) -> None:
        """`cautious` follows a session that `choked`, and `steady` one that was `too_wide`."""
        self.settings = settings
        self._chain = chain
        version = chain[-1].get_extra_info("server_version", "")
        is_sshd = "OpenSSH" in version or "dropbear" in version  # both start a program for each channel
        self.openssh = False
        """Whether the SFTP program is OpenSSH's, whichever SSH server has started it."""
        self.keeps_order = "mod_sftp" in version and not cautious
        """Whether the server is known to finish each request before it begins the next, as ProFTPD and OpenSSH do."""
        self._may_foresee = is_sshd and not (cautious or settings.in_order or settings.max_open_files)
        self._cautious = cautious
        self.may_widen = not (cautious or steady or settings.in_order)
        self.window = Window(
            _FEW_REQUESTS,
            MOST_FILES if self.may_widen else _FEW_REQUESTS,
            limit=settings.max_requests or (1 if cautious else None),
        )
        """For the requests on each channel."""
        self.channels: list[Channel] = []
        self._may_add_spares = is_sshd and not (
            cautious
            or settings.channels
            or settings.in_order
            or settings.max_requests
            or settings.max_open_files
        )
        self.lost: str | None = None
        self.choked = False
        """Whether it stalled with several requests outstanding, or failed over spare channels."""
        self.too_wide = False
        """Whether it was lost while it had more under way than a server is first given."""
        self._overreached = False
        self.buffered = 0
        self.extra_budget = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self._watcher: asyncio.Task[None] | None = None
        self._spares: list[Channel] = []
        self._adding_spares: asyncio.Task[None] | None = None
        self._idle_ticks = 0
        self._expected = 0
        self._moved = 0
        self._brisk = False

    @classmethod
    async def open(cls, settings: SftpSettings, *, cautious: bool, steady: bool) -> Self:
        session = cls(settings, await connect(settings), cautious=cautious, steady=steady)
        try:
            await session._open_channels()
        except BaseException:
            session.drop("it could not be set up")
            raise
        return session

    async def _open_channels(self) -> None:
        # Once the request for a channel has left, since sending makes the system delay them again.
        asyncio.get_running_loop().call_soon(hasten_acknowledgements, self._chain[-1])
        for _ in range(self.settings.channels or 1):
            try:
                async with asyncio.timeout(self.settings.timeout):
                    self.channels.append(await self._start_channel())
            except (OSError, asyncssh.Error) as error:
                if self.channels and not self._chain[-1].is_closed():
                    break
                advice = (
                    "Set 'channels: 1'."
                    if self.channels
                    else "The account may lack SFTP, have too many sessions, or print a greeting at login."
                )
                raise Unreachable(
                    f"logged in, but SFTP did not start ({reason_of(error)}). {advice}"
                ) from None
        if self.channels[0].openssh:
            self.openssh = self.keeps_order = True
            usual = _FEWER_REQUESTS if self._cautious else _MANY_REQUESTS
            self.window.settle_at(self.settings.max_requests or usual)
        self._watcher = asyncio.create_task(self._watch_progress())

    async def _start_channel(self) -> Channel:
        wire = Wire(self)
        return Channel(wire, await wire.start(self._chain[-1]), may_foresee=self._may_foresee)

    async def spare_channels(self) -> list[Channel]:
        await asyncio.wait([self.add_spares()])
        return self._spares

    def add_spares(self) -> asyncio.Task[None]:
        """They carry only uploads, whose closes are awaited, so all else stays in order on the first channel."""

        async def add() -> None:
            with suppress(OSError, asyncssh.Error):
                async with asyncio.timeout(self.settings.timeout):
                    self._spares.append(await self._start_channel())

        async def add_all() -> None:
            await asyncio.gather(*(add() for _ in range(_SPARE_CHANNELS)))

        self._adding_spares = self._adding_spares or asyncio.create_task(add_all())
        return self._adding_spares

    @property
    def round_trip(self) -> float:
        return self.window.quickest

    @property
    def _is_wide(self) -> bool:
        has_many_files = (
            not self.openssh and not self.settings.max_open_files and self._open_files() > FEW_FILES
        )
        return self.may_widen and (
            has_many_files or any(each.waiting > self.window.start for each in self._wires())
        )

    @property
    def is_far(self) -> bool:
        return self.round_trip >= _FAR

    @property
    def spares_pay(self) -> bool:
        return self._may_add_spares and self.openssh and self.is_far

    @property
    def waiting(self) -> int:
        return sum(wire.waiting for wire in self._wires())

    def _wires(self) -> list[Wire]:
        return [channel.wire for channel in (*self.channels, *self._spares)]

    def channel(self, *, writing: bool) -> Channel:
        return min(
            self.channels + self._spares if writing else self.channels, key=lambda each: each.open_files
        )

    def block_size(self, server_limit: int) -> int:
        """Only an answered request shows progress, so blocks stay small until the link has proved fast."""
        if not (self.openssh and self._brisk):
            return SMALL_BLOCK
        crowded = self._open_files() * _LARGE_BLOCK > _BUDGET
        return SMALL_BLOCK if crowded else min(_LARGE_BLOCK, server_limit)

    def piece_size(self) -> int:
        """Blocks that have already arrived are passed on together, since each piece costs a trip to a thread."""
        return _LARGE_PIECE if self._open_files() * _LARGE_PIECE <= _BUDGET else _SMALL_PIECE

    def _open_files(self) -> int:
        return sum(channel.open_files for channel in (*self.channels, *self._spares))

    @asynccontextmanager
    async def expecting(self, size: int) -> AsyncIterator[None]:
        """Around an upload of at least this size. A file stays on its channel, so it may pay to wait for more."""
        self._expected += size
        try:
            if self._expected > _BUDGET // (1 + _SPARE_CHANNELS) and self.spares_pay and not self._spares:
                await self.spare_channels()
            yield
        finally:
            self._expected -= size

    def queue_up(self, length: int) -> None:
        """Count a block that is being sent."""
        self.buffered += length
        if self.buffered > _BUDGET // 2 and self.spares_pay:
            self.add_spares()

    def has_room(self) -> bool:
        """Whether a file may have one more block under way. Nobody waits for room, so nobody deadlocks."""
        return self.buffered < _BUDGET + self.extra_budget and not self.settings.in_order

    def progress(self, moved: int) -> None:
        self._idle_ticks = 0
        self._moved += moved
        self._brisk |= self._moved >= _LARGE_BLOCK

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run to its end, whether or not anyone still wants the result."""
        self._tasks.add(task := in_background(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def fault(self) -> Passing:
        """What became of a request, once the session is lost."""
        return (Overreached if self._overreached else Passing)(self.lost)

    def drop(self, reason: str, *, overreached: bool = False) -> Passing:
        """End the connection now. Whatever waits on it fails with the first reason given."""
        if self.lost is None:
            self.lost = reason
            # Some servers hang up instead of refusing a channel, at once or when it is used.
            if overreached or (self._adding_spares and (self._open_files() or not self._spares)):
                self.choked = self._overreached = True
            elif self._is_wide:
                self.too_wide = self._overreached = True
            for connection in reversed(self._chain):
                connection.abort()
            for wire in self._wires():
                wire.abandon()
            if self._watcher:
                self._watcher.cancel()
        return self.fault()

    async def is_alive(self) -> bool:
        try:
            async with asyncio.timeout(ANSWER_WITHIN):
                with suppress(asyncssh.SFTPError):  # a refusal is as good a sign of life
                    await self.channels[0].realpath(b".")
        except (Passing, TimeoutError):
            self.drop("the connection was lost while it was idle")
        return not self.lost

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                unanswered = (each for wire in self._wires() for each in wire.unanswered())
                if under_way := [*self._tasks, *unanswered]:
                    await asyncio.wait(under_way)
                for connection in reversed(self._chain):
                    connection.close()
                    await connection.wait_closed()
        self.may_widen = False  # what is cut off now is no fault of the server's
        self.drop("the connection was closed")

    async def _watch_progress(self) -> None:
        # Counting ticks instead of reading a clock keeps a pause of our own from looking like the server's.
        while self._idle_ticks <= _TICKS:
            await asyncio.sleep(self.settings.timeout / _TICKS)
            self._idle_ticks = self._idle_ticks + 1 if self.waiting else 0
            self._brisk, self._moved = self._moved >= _LARGE_BLOCK, 0
            if self._idle_ticks > _TICKS_WHEN_WIDE and self._is_wide:
                self.drop(f"the server stalled over many requests. Set 'max_requests: {_FEW_REQUESTS}'.")
                return
        self.choked = self.waiting > 1
        advice = ", or lower 'max_requests'" if self.choked else ""
        self.drop(
            f"the server did not answer for {self.settings.timeout:g} s. Raise 'timeout'{advice}.",
            overreached=self.waiting > _FEWER_REQUESTS and not self.settings.max_requests,
        )
