"""A mainframe's data sets. A folder is a prefix or a library, and only names can be had."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ferrybus.endpoints.base import Entry, Wanted
from ferrybus.endpoints.errors import Denied, EndpointError, Missing, Passing
from ferrybus.endpoints.ftp.contents import fetch_lines
from ferrybus.endpoints.ftp.replies import by_code
from ferrybus.endpoints.ftp.view import View

if TYPE_CHECKING:
    from ferrybus.endpoints.ftp.session import FtpSession


class DataSetView(View):
    async def list(self, session: "FtpSession", folder: str, wanted: Wanted) -> Sequence[Entry]:
        if refusal := await session.enter(folder):
            raise by_code(refusal)
        names = (session.name_of(line.strip()) for line in await fetch_lines(session, "NLST"))
        return [Entry(name) for name in dict.fromkeys(names)]

    async def stat(self, session: "FtpSession", path: str) -> Entry:
        name = await session.place(path)
        try:
            found = await fetch_lines(session, "NLST", name)
        except Passing:
            raise
        except EndpointError as error:  # as for a generation, such as (+1)
            raise Denied(str(error)) from None
        if not found:
            raise Missing("no such data set")
        return Entry(posixpath.basename(path))

    async def size(self, session: "FtpSession", path: str) -> int | None:
        return None

    async def is_taken(self, session: "FtpSession", path: str) -> bool:
        with suppress(Missing, Denied):
            await self.stat(session, path)
            return True
        return False
