"""Bytes set aside in a nameless file, so that a session can be freed."""

import asyncio
import tempfile
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from ferrybus.endpoints.errors import EndpointError
from ferrybus.foundation.errors import describe

T = TypeVar("T")


class Spool:
    def __init__(self) -> None:
        self.size = 0
        self._file = tempfile.SpooledTemporaryFile(2**20)  # noqa: SIM115

    async def add(self, data: bytes) -> None:
        self.size += await self._call(self._file.write, data)

    async def pieces(self) -> AsyncIterator[bytes]:
        await self._call(self._file.seek, 0)
        while piece := await self._call(self._file.read, 2**20):
            yield piece

    def close(self) -> None:
        self._file.close()

    async def _call(self, act: Callable[[Any], T], argument: object) -> T:
        try:
            return await asyncio.to_thread(act, argument)
        except OSError as error:
            raise EndpointError(
                f"cannot set the file aside in this machine's temporary folder: {describe(error)}. Point TMPDIR"
                " at a folder with room"
            ) from None
