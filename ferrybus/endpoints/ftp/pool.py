"""The sessions of one connection. It grows one login at a time, and only while someone waits."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import EndpointError, LoginFailed, Passing, Unreachable, classify
from ferrybus.endpoints.resting import ANSWER_WITHIN

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

_FRESH = 5  # seconds of silence after which a session must prove that it lives

_feeding: ContextVar[tuple["Pool", Callable[[], Awaitable[None]]] | None] = ContextVar(
    "feeding", default=None
)


class Pool:
    def __init__(
        self, log_in: Callable[[bool], Awaitable["FtpSession"]], *, limit: int, keep_alive: float
    ) -> None:
        """`log_in` is told whether there is no other session."""
        self._log_in = log_in
        self._limit = limit
        self._keep_alive = keep_alive
        self._all: set[FtpSession] = set()
        self._idle: list[FtpSession] = []
        self._waiters: deque[asyncio.Future[FtpSession]] = deque()
        self._opening: asyncio.Task[None] | None = None
        self._tending: asyncio.Task[None] | None = None
        self._refusal: str | None = None
        self.is_resting = False

    @property
    def is_wanted(self) -> bool:
        return any(not waiter.done() for waiter in self._waiters)

    @property
    def is_feeding(self) -> bool:
        """Whether the caller is making the chunks of a write on this pool."""
        return self._let_go is not None

    @property
    def _let_go(self) -> Callable[[], Awaitable[None]] | None:
        """What frees the session of the write that the caller is feeding."""
        feeding = _feeding.get()
        return feeding[1] if feeding and feeding[0] is self else None

    @asynccontextmanager
    async def session(self) -> AsyncIterator["FtpSession"]:
        """One that is alive as far as can be known, so that a failure to get it means that nothing was sent."""
        while True:
            session = await self._take()
            has_rested, self.is_resting = self.is_resting, False
            try:
                fresh = session.link.is_quiet() and time.monotonic() - session.heard_at < _FRESH
                if (fresh and not has_rested) or await session.is_alive(
                    ANSWER_WITHIN if has_rested else None
                ):
                    break
                if session not in self._all:  # else we would log in again, and nobody would log out
                    raise Unreachable("the connection was closed")
            except BaseException:
                self._give_back(session)
                raise
            self._discard(session, *self._idle)  # what ended one has likely ended them all
        try:
            yield session
        finally:
            if session.lost and len(self._all) > 1:  # some servers make room by ending the older session
                self._limit = min(self._limit, len(self._all) - 1)
            self._give_back(session)

    @contextmanager
    def feeding(self, let_go: Callable[[], Awaitable[None]]) -> Iterator[None]:
        """Around a write's wait for chunks. If their maker needs a session and none is free, `let_go` frees one."""
        token = _feeding.set((self, let_go))
        try:
            yield
        finally:
            _feeding.reset(token)

    async def rest(self) -> bool:
        """Log out of all sessions but one. False if there is none, or work is still under way."""
        self.is_resting = True
        if self._opening:
            self._opening.cancel()
            await asyncio.wait([self._opening])
            self._opening = None
        spare, self._idle = self._idle[:-1], self._idle[-1:]
        self._all.difference_update(spare)
        await asyncio.gather(*map(_quit, spare))
        return len(self._all) == 1

    async def close(self) -> None:
        self._fail_waiters(Unreachable("the connection was closed"))
        tasks = [task for task in (self._opening, self._tending) if task]
        idle, busy = self._idle, self._all.difference(self._idle)
        self._all, self._idle, self._opening, self._tending = set(), [], None, None
        for session in busy:
            session.link.interrupt()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*map(_quit, idle), *tasks, return_exceptions=True)

    async def _take(self) -> "FtpSession":
        if not self._idle and (let_go := self._let_go):
            self._grow()
            if self._opening:
                await asyncio.wait([self._opening], timeout=_FRESH)
            if not self._idle:
                await let_go()
        if self._idle:
            return self._idle.pop()
        if self._refusal:
            raise LoginFailed(self._refusal)
        waiter: asyncio.Future[FtpSession] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._grow()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled() and not waiter.exception():
                self._give_back(waiter.result())
            raise

    def _grow(self) -> None:
        if not (self._opening or self._refusal) and len(self._all) < self._limit:
            self._opening = asyncio.create_task(self._open(alone=not self._all))

    async def _open(self, *, alone: bool) -> None:
        try:
            session = await self._log_in(alone)
        except Exception as error:
            if alone:
                self._refusal = str(error) if isinstance(error, LoginFailed) else None
                self._fail_waiters(classify(error))
            else:  # the login is good, so this is the server's limit
                self._limit = max(1, len(self._all))
        else:
            self._all.add(session)
            self._give_back(session)
            if self._keep_alive and not self._tending:
                self._tending = asyncio.create_task(self._tend())
        self._opening = None
        if self.is_wanted:
            self._grow()

    def _give_back(self, session: "FtpSession") -> None:
        if session.lost or session.owed or session not in self._all:
            return self._discard(session)
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                return waiter.set_result(session)
        return self._idle.append(session)

    def _discard(self, *sessions: "FtpSession") -> None:
        for session in sessions:
            session.link.close()
            self._all.discard(session)
        self._idle = [session for session in self._idle if session in self._all]
        if self.is_wanted:
            self._grow()

    def _fail_waiters(self, error: EndpointError) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_exception(type(error)(*error.args))

    async def _tend(self) -> None:
        while True:
            await asyncio.sleep(self._keep_alive / 4)
            due = time.monotonic() - self._keep_alive * 3 / 4
            while session := next((each for each in self._idle if each.heard_at < due), None):
                self._idle.remove(session)
                try:
                    await session.is_alive()
                finally:
                    self._give_back(session)


async def _quit(session: "FtpSession") -> None:
    try:
        with suppress(Passing, TimeoutError):
            async with asyncio.timeout(1):
                await session.ask("QUIT")
                await session.link.end_writing()
    finally:
        session.link.close()
