"""Renames on vsftpd that must not replace, at one round trip each.

Each still goes alone, straight after the look at its target. But that look travels behind the rename before it.
"""

import asyncio
from collections import deque
from typing import TYPE_CHECKING, NamedTuple

from ferrybus.endpoints.errors import Passing, Unreachable
from ferrybus.endpoints.ftp import changes
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.view import View

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession


class _Rename(NamedTuple):
    source: str
    target: str
    outcome: asyncio.Future[None]

    def end(self, error: Exception | None = None) -> None:
        if not self.outcome.done():
            self.outcome.set_exception(error) if error else self.outcome.set_result(None)


class Renames:
    def __init__(self, pool: Pool, view: View, sessions: int) -> None:
        self._pool, self._view, self._sessions = pool, view, sessions
        self._waiting: deque[_Rename] = deque()
        self._workers: set[asyncio.Task[None]] = set()

    async def rename(self, source: str, target: str) -> None:
        self._waiting.append(rename := _Rename(source, target, asyncio.get_running_loop().create_future()))
        self._workers = {each for each in self._workers if not each.done()}
        if len(self._workers) < self._sessions:
            self._workers.add(asyncio.create_task(self._work()))
        await rename.outcome

    async def close(self) -> None:
        """Call it before the pool's own, so that no worker logs in again."""
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)
        self._fail_waiting(Unreachable("the connection was closed"))

    def _fail_waiting(self, error: Exception) -> None:
        while rename := self._take():
            rename.end(type(error)(*error.args))

    def _take(self) -> _Rename | None:
        while self._waiting:
            if not (rename := self._waiting.popleft()).outcome.done():
                return rename
        return None

    async def _work(self) -> None:
        while any(not each.outcome.done() for each in self._waiting):
            try:
                async with self._pool.session() as session:
                    await self._work_on(session)
            except Exception as error:  # there is no session to be had
                self._fail_waiting(error)

    async def _work_on(self, session: "FtpSession") -> None:
        """After a fault, the next rename starts over with a session from the pool and a look of its own."""
        seen_free = None
        while rename := self._take():
            try:
                if rename is not seen_free:
                    await changes.require_free(session, self._view, rename.target)
                seen_free = None if rename.outcome.cancelled() else await self._move(session, rename)
            except Exception as error:
                rename.end(error)
                return
            except asyncio.CancelledError:
                rename.end(Passing("the connection was closed"))
                raise
            rename.end()

    async def _move(self, session: "FtpSession", rename: _Rename) -> _Rename | None:
        """Returns the next one if its target is free. That is at the head of the line again, in any case."""
        following = self._take()
        try:
            is_free = await changes.move(
                session,
                self._view,
                rename.source,
                rename.target,
                replace=False,
                then_look_at=following.target if following else None,
            )
        finally:
            if following:
                self._waiting.appendleft(following)
        return following if is_free else None
