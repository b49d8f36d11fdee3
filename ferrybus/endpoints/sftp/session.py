"""One login: its channels, its limits, and the watch on its progress."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self, TypeVar

import asyncssh

from ferrybus.endpoints.errors import Passing, Unreachable
from ferrybus.endpoints.sftp.connect import connect, reason_of
from ferrybus.endpoints.sftp.settings import SftpSettings

T = TypeVar("T")

SMALL_BLOCK = 32 * 1024  # every server must take this much in one request
_LARGE_BLOCK = 128 * 1024
_BUDGET = 8 * 2**20  # for all files together, beyond the one block that each may always have
_TICKS = 10  # in one `timeout`
_REMOTE_BAD_MESSAGE = "Bad message"  # OpenSSH's word for EINVAL and ENAMETOOLONG


class Session:
    def __init__(
        self, settings: SftpSettings, chain: list[asyncssh.SSHClientConnection], *, cautious: bool
    ) -> None:
        self.settings = settings
        self._chain = chain
        self.openssh = "OpenSSH" in chain[-1].get_extra_info("server_version", "")
        self.max_requests = settings.max_requests or (256 if self.openssh else 1 if cautious else 32)
        self.channels: list[Channel] = []
        self.lost: str | None = None
        self.choked = False
        """Whether it stalled with several requests outstanding."""
        self.waiting = 0
        self.buffered = 0
        self._tasks: set[asyncio.Task[Any]] = set()
        self._watchers: list[asyncio.Task[None]] = []
        self._idle_ticks = 0
        self._moved = 0
        self._brisk = False

    @classmethod
    async def open(cls, settings: SftpSettings, *, cautious: bool) -> Self:
        session = cls(settings, await connect(settings), cautious=cautious)
        try:
            await session._open_channels()
        except BaseException:
            session.drop("it could not be set up")
            raise
        return session

    async def _open_channels(self) -> None:
        for _ in range(self.settings.channels):
            try:
                async with asyncio.timeout(self.settings.timeout):
                    client = await self._chain[-1].start_sftp_client(path_encoding=None)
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
            self.channels.append(Channel(self, client))
            self._watchers.append(asyncio.create_task(self._watch_for_end(client)))
        self._watchers.append(asyncio.create_task(self._watch_progress()))

    def channel(self) -> "Channel":
        return min(self.channels, key=lambda channel: channel.open_files)

    def block_size(self, server_limit: int) -> int:
        """Only an answered request shows progress, so blocks stay small until the link has proved fast."""
        if not (self.openssh and self._brisk):
            return SMALL_BLOCK
        crowded = sum(channel.open_files for channel in self.channels) * _LARGE_BLOCK > _BUDGET
        return SMALL_BLOCK if crowded else min(_LARGE_BLOCK, max(server_limit, SMALL_BLOCK))

    def has_room(self) -> bool:
        """Whether a file may have one more block under way. Nobody waits for room, so nobody deadlocks."""
        return self.buffered < _BUDGET and not self.settings.in_order

    def progress(self, moved: int = 0) -> None:
        self._idle_ticks = 0
        self._moved += moved
        self._brisk |= self._moved >= _LARGE_BLOCK

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run to its end, whether or not anyone still wants the result."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.exception()

    def drop(self, reason: str) -> Passing:
        """End the connection now. Whatever waits on it fails with the first reason given."""
        if self.lost is None:
            self.lost = reason
            for connection in reversed(self._chain):
                connection.abort()
            for watcher in self._watchers:
                watcher.cancel()
        return Passing(self.lost)

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(1):
                if self._tasks:
                    await asyncio.wait(self._tasks)
                for connection in reversed(self._chain):
                    connection.close()
                    await connection.wait_closed()
        self.drop("the connection was closed")

    async def _watch_for_end(self, client: asyncssh.SFTPClient) -> None:
        await client.wait_closed()
        self.drop("the connection was lost")

    async def _watch_progress(self) -> None:
        # Counting ticks instead of reading a clock keeps a pause of our own from looking like the server's.
        while self._idle_ticks <= _TICKS:
            await asyncio.sleep(self.settings.timeout / _TICKS)
            self._idle_ticks = self._idle_ticks + 1 if self.waiting else 0
            self._brisk, self._moved = self._moved >= _LARGE_BLOCK, 0
        self.choked = self.waiting > 1
        advice = ", or lower 'max_requests'" if self.choked else ""
        self.drop(f"the server did not answer for {self.settings.timeout:g} s. Raise 'timeout'{advice}.")


class Channel:
    """One SFTP conversation. Requests leave in the order in which they were made."""

    def __init__(self, session: Session, client: asyncssh.SFTPClient) -> None:
        self.session = session
        self.client = client
        self.open_files = 0
        self._slots = asyncio.Semaphore(session.max_requests)

    async def ask(self, request: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """The answer, a refusal as SFTPError, or Passing if no clear answer came."""
        session = self.session
        async with self._slots:
            if session.lost:
                raise Passing(session.lost)
            session.waiting += 1
            try:
                return await request(*arguments)
            except (OSError, asyncssh.Error, asyncssh.packet.PacketDecodeError) as error:
                if _is_refusal(error):
                    raise
                raise session.drop(f"the connection was lost: {reason_of(error)}") from None
            finally:
                session.waiting -= 1
                session.progress()

    def send(self, request: Callable[..., Awaitable[T]], *arguments: Any) -> asyncio.Task[T]:
        """Ask without waiting for the answer."""
        return self.session.start(self.ask(request, *arguments))


def _is_refusal(error: Exception) -> bool:
    if isinstance(
        error, asyncssh.SFTPBadMessage
    ):  # asyncssh also raises it for an answer that it cannot read
        return error.reason == _REMOTE_BAD_MESSAGE
    lost = asyncssh.SFTPNoConnection | asyncssh.SFTPConnectionLost
    return isinstance(error, asyncssh.SFTPError) and not isinstance(error, lost)
