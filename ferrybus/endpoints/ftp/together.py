"""Short commands about many files, sent to vsftpd in one go. Each would else cost a session a round trip."""

import asyncio
import posixpath
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import EndpointError, Passing
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.replies import Reply
from ferrybus.foundation.grouping import Grouper

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

Commands = tuple[tuple[str, str], ...]  # verbs with their paths


class _Request:
    answered: asyncio.Future[None]

    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self.replies: Sequence[Reply] = ()

    @property
    def is_wanted(self) -> bool:
        return not self.answered.cancelled()


class Together:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._groups: dict[str, Grouper[_Request, None]] = {}

    async def ask(self, *commands: tuple[str, str]) -> Sequence[Reply]:
        """One reply for each, or none if they were not sent, and must go the usual way."""
        # A name that ends in a space needs questions of its own, and a write's feeder may need that write's session.
        if self._pool.is_feeding or any(posixpath.normpath(path)[-1].isspace() for _, path in commands):
            return ()
        request, kind = _Request(commands), commands[0][0]
        if kind not in self._groups:
            self._groups[kind] = Grouper(self._send, droppable=True)
        request.answered = self._groups[kind].submit(request)
        await request.answered
        return request.replies

    async def _send(self, requests: list[_Request]) -> None:
        async with self._pool.session() as session:
            await session.set_type("I")  # in ASCII mode SIZE is refused
            asked = [(each, await spelt(session, each.commands)) for each in requests if each.is_wanted]
            replies = iter(await session.ask_all([command for _, commands in asked for command in commands]))
        for request, commands in asked:
            request.replies = [next(replies) for _ in commands]


async def spelt(session: "FtpSession", commands: Commands) -> list[tuple[str, str]]:
    try:
        return [(verb, await session.place(path)) for verb, path in commands]
    except Passing:
        raise
    except EndpointError:  # the fault of this one name
        return []
