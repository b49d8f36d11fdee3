"""One upload over several channels.

OpenSSH takes 2 MiB on a channel in each round trip, which is 50 MB/s at 40 ms however fast the link is.
The price is that an upload which is cut short may have gaps near its end.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress

import asyncssh

from ferrybus.endpoints.sftp.channel import Channel
from ferrybus.endpoints.sftp.connect import reason_of
from ferrybus.endpoints.sftp.session import SftpSession
from ferrybus.endpoints.sftp.settings import STRIPE_SPAN
from ferrybus.endpoints.sftp.streams import OpenFile
from ferrybus.foundation.waiting import shielded

_WINDOW = 2 * 2**20


class Stripes:
    """The file, opened once more on each spare channel. Until then, and if that fails, it has its own alone."""

    def __init__(self, session: SftpSession, file: OpenFile, path: bytes) -> None:
        self._session = session
        self._file = file
        self._path = path
        self._spares: list[OpenFile] = []
        self._ended = False
        session.start(self._open(path))

    async def write(self, chunks: AsyncIterator[bytes], offset: int) -> int | None:
        """As `OpenFile.write`."""
        session, file = self._session, self._file
        sent: deque[tuple[int, asyncio.Future[None]]] = deque()
        try:
            async for chunk in chunks:
                rest = memoryview(chunk)
                while rest:
                    # Until the spares are there, more than a window would only queue up on the first channel.
                    span = STRIPE_SPAN if self._spares else 2 * _WINDOW
                    length = min(len(rest), file.block_size())
                    while sent and (
                        sent[0][1].done() or offset + length - sent[0][0] > span or not session.has_room()
                    ):
                        await shielded(sent.popleft()[1])
                    least_busy = min((file, *self._spares), key=lambda each: each.waiting)
                    sent.append((offset, least_busy.send_block(rest[:length], offset)))
                    rest, offset = rest[length:], offset + length
            self._ended = True
            # Each handle is synced, since not every file system shares what was written between them.
            endings = [session.start(spare.finish(())) for spare in self._spares]
            for _, answer in sent:
                await shielded(answer)
            for ending in endings:
                await shielded(ending)
        except asyncssh.SFTPError as error:
            if not self._spares:
                raise
            raise await self._give_up(error) from None
        finally:
            self._ended = True
            for spare in self._spares:
                spare.close()
        return await file.finish(())

    async def _give_up(self, error: asyncssh.SFTPError) -> Exception:
        """Some mounted stores take only one writer, or only writes in order. The next try tells.

        It must start afresh: a disk reports a failure once, and its cache then gives back what it never stored.
        """
        try:
            await self._session.channels[0].remove(self._path)
        except asyncssh.SFTPError:
            return error  # after a plain refusal, nothing is resumed
        reason = f"a write over several channels failed: {reason_of(error)}"
        return self._session.drop(reason, overreached=True)

    async def _open(self, path: bytes) -> None:
        await asyncio.gather(*(self._open_on(each, path) for each in await self._session.spare_channels()))

    async def _open_on(self, channel: Channel, path: bytes) -> None:
        if self._ended:
            return
        with suppress(asyncssh.SFTPError):  # Windows, for one, lets a file have only one writer
            spare = OpenFile(
                self._session, channel, await channel.open(path, asyncssh.FXF_WRITE), lambda: None
            )
            if self._ended:
                spare.close()
            else:
                self._spares.append(spare)
