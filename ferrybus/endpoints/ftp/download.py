"""Reading a file."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, closing, suppress
from typing import TYPE_CHECKING

from ferrybus.endpoints.errors import Denied, Missing, Passing
from ferrybus.endpoints.ftp import line_ends
from ferrybus.endpoints.ftp.data import CannotRestart, Refused, Transfer, Unconfirmed, transfer
from ferrybus.endpoints.ftp.pool import Pool
from ferrybus.endpoints.ftp.spool import Spool
from ferrybus.endpoints.ftp.view import View

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession

PATIENCE = 2.0  # seconds for which a reader that has stopped may keep a session that others wait for


async def download(
    pool: Pool, view: View, path: str, offset: int, listed: int | None, *, exact: bool
) -> AsyncGenerator[bytes, None]:
    """A reply of 226 does not show that all bytes came, so they are counted."""
    end, unconfirmed = offset, None
    try:
        async with aclosing(_yielding_to_others(pool, _fetch(pool, view, path, offset))) as pieces:
            async for piece in pieces:
                end += len(piece)
                yield piece
    except Unconfirmed as error:
        unconfirmed = str(error)
    size = None
    if exact and (unconfirmed or listed is None or end < listed):
        async with pool.session() as session:
            with suppress(Missing, Denied):  # some servers remove a file that has been fetched
                size = (await view.stat(session, path)).size
    if unconfirmed and size != end:
        raise Passing(unconfirmed)
    if size is not None and end < size:
        raise Passing(
            f"the download ended after {end:,} of {size:,} bytes. If this server reports wrong sizes, set"
            " 'trust_sizes: false'"
        )


async def _yielding_to_others(pool: Pool, pieces: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
    """The caller may stop for any time, even to wait for this same pool: the rest is then set aside."""
    setting_aside = False

    async def set_aside_when_wanted() -> None:
        nonlocal setting_aside
        while not setting_aside:
            await asyncio.sleep(PATIENCE)
            setting_aside = pool.is_wanted
        async for piece in pieces:
            await spool.add(piece)

    with closing(Spool()) as spool:
        async with aclosing(pieces):
            async for piece in pieces:
                watcher = asyncio.create_task(set_aside_when_wanted())
                try:
                    yield piece
                    if setting_aside:
                        await asyncio.wait([watcher])
                        async for rest in spool.pieces():
                            yield rest
                        await watcher  # its failure, if any, comes after the bytes that it got
                finally:
                    watcher.cancel()
                    if setting_aside:
                        await asyncio.gather(watcher, return_exceptions=True)


async def _fetch(pool: Pool, view: View, path: str, offset: int) -> AsyncGenerator[bytes, None]:
    async with pool.session() as session:
        size = await view.size(session, path) if offset and session.settings.exact_sizes else None
        if size is not None and size <= offset:  # some servers refuse to start there
            return
        try:
            async with aclosing(_retrieve(session, path, offset, more_follow=pool.is_wanted)) as pieces:
                async for piece in pieces:
                    yield piece
        except Refused as refusal:
            raise await view.why_refused(session, refusal.reply, path) from None


async def _retrieve(
    session: "FtpSession", path: str, offset: int, *, more_follow: bool
) -> AsyncGenerator[bytes, None]:
    is_text = session.settings.transfer_type == "ascii"
    argument = await session.place(path)
    await session.set_type("A" if is_text else "I")
    if offset and session.settings.exact_sizes:
        with suppress(CannotRestart):  # then from the start
            async with transfer(session, "RETR", argument, offset) as running:
                async for piece in _pieces(running):
                    yield piece
                return
    async with transfer(session, "RETR", argument, more_follow=more_follow) as running:
        async for piece in line_ends.convert(_pieces(running), b"\n") if is_text else _pieces(running):
            if len(piece) > offset:
                yield piece[offset:]
            offset = max(0, offset - len(piece))


async def _pieces(running: Transfer) -> AsyncIterator[bytes]:
    while piece := await running.read():
        yield piece
    await running.finish()
