"""Writing a file."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, closing, suppress
from typing import TYPE_CHECKING, Literal

from ferrybus.endpoints.errors import EndpointError, Passing
from ferrybus.endpoints.ftp import line_ends
from ferrybus.endpoints.ftp.changes import require_free
from ferrybus.endpoints.ftp.data import CannotRestart, Refused, Transfer, Unconfirmed, transfer
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.spool import Spool
from ferrybus.endpoints.ftp.view import View
from ferrybus.foundation.names import OWN_PREFIX, folder_of, name_of

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

_SMALL = 64 * 1024  # a larger file gains nothing by waiting, and a kill meanwhile would waste its upload


class Upload:
    """One write. Its chunks may come from a read on the same pool, which would wait for ever if writes held
    all sessions. Then it ends its transfer early, sets the rest aside, and adds that in a second transfer."""

    _session: "FtpSession"

    def __init__(
        self,
        pool: Pool,
        view: View,
        path: str,
        how: Literal["create", "replace", "append", "resume"],
        offset: int = 0,
    ) -> None:
        self._pool = pool
        self._view = view
        self._path = path
        self._how = how
        self._offset: int | None = offset  # where our bytes begin
        self._sent = 0
        self._stored: int | None = None
        self._held = AsyncExitStack()
        self._running: Transfer | None = None
        self._turn = asyncio.Lock()
        self._fault: EndpointError | Refused | None = None
        self._is_hidden = how == "create" and name_of(path).startswith(OWN_PREFIX)
        self.has_looked = False
        """Whether the caller has seen that the name is free."""
        self.owes_size = False
        """Whether `send` has left it to its caller to ask for the size."""

    async def send(self, chunks: AsyncIterator[bytes]) -> int | None:
        """The size of the file afterwards, if it is known and exact."""
        try:
            return await self._send(chunks)
        except Refused as refusal:  # of an eager upload
            async with self._pool.session() as session:
                raise await self._view.why_refused(session, refusal.reply, folder_of(self._path)) from None

    async def _send(self, chunks: AsyncIterator[bytes]) -> int | None:
        with closing(Spool()) as spool:
            async with self._held:
                self._session = await self._held.enter_async_context(self._pool.session())
                await self._look()
                await self._begin()
                is_text = self._session.settings.transfer_type == "ascii"
                try:
                    with self._pool.feeding(self._let_go):
                        async for chunk in line_ends.convert(chunks, b"\r\n") if is_text else chunks:
                            async with self._turn:
                                await (
                                    self._write(chunk) if self._running or self._fault else spool.add(chunk)
                                )
                    await self._let_go()
                finally:
                    self._running = None
                if self._fault:
                    raise self._fault
                if spool.size:
                    await self._send_rest(spool)
        return self._stored

    async def _look(self) -> None:
        if self._how == "create" and not self.has_looked:
            await require_free(self._session, self._view, self._path)
        if self._how == "append":  # APPE would create the file
            self._offset = (await self._view.stat(self._session, self._path)).size

    async def _begin(self) -> None:
        session = self._session
        argument = await session.place(self._path)
        await session.set_type("A" if session.settings.transfer_type == "ascii" else "I")
        verb = "APPE" if self._how == "append" or self._sent else "STOR"
        restart = (self._offset or 0) if verb == "STOR" else 0
        try:
            self._running = await self._held.enter_async_context(
                transfer(
                    session, verb, argument, restart, more_follow=self._pool.is_wanted, eager=self._is_hidden
                )
            )
        except Refused as refusal:
            if restart:  # ProFTPD forbids it by default, under a code that means "try again"
                raise CannotRestart(
                    f"the server does not go on with an upload: it said {refusal.reply}"
                ) from None
            raise await self._view.why_refused(session, refusal.reply, folder_of(self._path)) from None

    async def _write(self, chunk: bytes) -> None:
        if self._fault:
            raise self._fault
        assert self._running
        await self._running.write(chunk)
        self._sent += len(chunk)

    async def _let_go(self) -> None:
        """A failure is kept for the writer, because the caller may be the maker of the chunks."""
        async with self._turn:
            try:
                await self._end()
            except (EndpointError, Refused) as error:
                self._fault = error

    async def _send_rest(self, spool: Spool) -> None:
        self._session = await self._held.enter_async_context(self._pool.session())
        await self._begin()
        async for piece in spool.pieces():
            await self._write(piece)
        await self._end()

    async def _end(self) -> None:
        running, self._running = self._running, None
        if running is None:
            return
        exact, expected = self._session.settings.exact_sizes, (self._offset or 0) + self._sent
        try:
            async with self._held:
                await running.finish()
                self._stored = None
                # Nobody takes a hidden file, so on vsftpd its size can wait to be asked with those of others.
                can_wait = self._is_hidden and self._sent <= _SMALL and self._session.server.is_vsftpd
                self.owes_size = exact and can_wait
                if exact and not can_wait:
                    with suppress(Passing):  # the file is acknowledged, whatever happens now
                        self._stored = await self._view.size(self._session, self._path)
                else:
                    await self._view.learn_from(self._session, self._path)
        except Unconfirmed as error:
            # Only in a file that we began ourselves can the size speak for the lost reply.
            if exact and self._how in ("create", "resume"):
                self._stored = await self._size_by_new_session()
            if self._how not in ("create", "resume") or self._stored != expected:
                raise Passing(str(error)) from None
        if self._how == "append" and self._stored is not None and self._stored < expected:
            raise Passing(f"the file should now have {expected:,} bytes, but the server has {self._stored:,}")

    async def _size_by_new_session(self) -> int | None:
        try:
            async with self._pool.session() as session:
                return await self._view.size(session, self._path)
        except EndpointError:  # Unreachable would say that nothing was sent
            return None
