"""Short commands about many files, sent to vsftpd in one go. Each would else cost a session a round trip."""

import asyncio
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import EndpointError, Passing
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.replies import Reply
from ferrybus.endpoints.ftp.view import View

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

Commands = Sequence[tuple[str, str]]  # verbs with their paths

_LOOKS_AHEAD = 8  # few, so that a look is hardly older when its rename comes than if that went alone


@dataclass(eq=False)
class _Request:
    commands: Commands
    if_free: str | None
    answered: asyncio.Future[Sequence[Reply]] = field(default_factory=asyncio.Future)

    def answer(self, replies: Sequence[Reply]) -> None:
        if not self.answered.done():
            self.answered.set_result(replies)


class Together:
    def __init__(self, pool: Pool, view: View, sessions: int) -> None:
        self._sessions = sessions
        self._pool = pool
        self._view = view
        self._plain: list[_Request] = []
        self._guarded: list[_Request] = []
        self._senders: set[asyncio.Task[None]] = set()

    async def ask(self, *commands: tuple[str, str], if_free: str | None = None) -> Sequence[Reply]:
        """One reply for each, or none if they were not sent, and must go the usual way.

        With `if_free`, they are sent only right after a look has shown that this path is not taken.
        """
        # A name that ends in a space needs questions of its own, and a write's feeder may need that write's session.
        if self._pool.is_feeding or any(posixpath.normpath(path)[-1].isspace() for _, path in commands):
            return ()
        request = _Request(commands, if_free)
        (self._guarded if if_free else self._plain).append(request)
        self._senders = {each for each in self._senders if not each.done()}
        if len(self._senders) < min(self._sessions, 1 + len(self._guarded) // (2 * _LOOKS_AHEAD)):
            self._senders.add(asyncio.create_task(self._send_all()))
        return await request.answered

    async def _send_all(self) -> None:
        # Not for callers that have all gone: it might log in again to a server that they have left.
        while any(not each.answered.done() for each in self._plain + self._guarded):
            taken: list[_Request] = []
            try:
                async with self._pool.session() as session:  # requests go on coming meanwhile
                    await session.set_type("I")  # in ASCII mode SIZE is refused
                    await self._send(session, taken)
            except Exception as error:
                for each in taken or self._plain + self._guarded:
                    if not each.answered.done():
                        each.answered.set_exception(error)
        self._plain, self._guarded = [], []

    async def _send(self, session: "FtpSession", taken: list[_Request]) -> None:
        """Each flight ends with the looks for the next one."""
        due, self._plain = self._plain, []
        taken += due
        while due or self._guarded:
            next_due, self._guarded = self._guarded[:_LOOKS_AHEAD], self._guarded[_LOOKS_AHEAD:]
            taken += next_due
            paths = [each.if_free or "" for each in next_due]
            looks = [_Request([("SIZE", path)], None) for path in paths]
            await _exchange(session, due + looks)
            due, seen = [], set()
            for request, path, look in zip(next_due, paths, looks, strict=True):
                name, replies = posixpath.basename(path).casefold(), look.answered.result()
                if replies and self._view.shows_free(path, replies[0]) and name not in seen:
                    due.append(request)
                else:
                    request.answer(())
                seen.add(name)


async def _exchange(session: "FtpSession", requests: list[_Request]) -> None:
    spelt = [(each, await _spelt(session, each.commands)) for each in requests if not each.answered.done()]
    replies = iter(await session.ask_all([command for _, commands in spelt for command in commands]))
    for request, commands in spelt:
        request.answer([next(replies) for _ in commands])


async def _spelt(session: "FtpSession", commands: Commands) -> list[tuple[str, str]]:
    try:
        return [(verb, await session.place(path)) for verb, path in commands]
    except Passing:
        raise
    except EndpointError:  # the fault of this one name
        return []
