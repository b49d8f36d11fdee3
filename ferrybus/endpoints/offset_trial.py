"""Finding out on a scratch file whether a server keeps a file's bytes when more are added.

Some empty a file as soon as it is opened for writing, whatever the request says, and refuse only afterwards.
"""

import asyncio
import hashlib
import os
import posixpath
import secrets
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Literal

from ferrybus.endpoints.base import FolderEndpoint
from ferrybus.endpoints.errors import (
    Denied,
    EndpointError,
    LoginFailed,
    Missing,
    Passing,
    Unreachable,
    Unsupported,
)
from ferrybus.foundation.names import OWN_PREFIX, folder_of, name_of

Operation = Literal["append", "resume"]

_SCRATCH = f"{OWN_PREFIX}trial-"
_MOST_REMEMBERED = 1000
_ADVICE = {
    "append": " Choose another 'if_exists', or ask the server's owner to allow appending.",
    "resume": "",
}


def is_scratch(path: str) -> bool:
    return name_of(path).startswith(_SCRATCH)


class OffsetTrial:
    """Each folder is tried by itself, since a server's folders may lie on different kinds of storage."""

    def __init__(self, endpoint: FolderEndpoint) -> None:
        self._endpoint = endpoint
        self._passed: set[tuple[Operation, str]] = set()
        self._turn = asyncio.Lock()

    async def require(self, operation: Operation, path: str) -> None:
        """Raises Unsupported unless the operation has worked on a scratch file beside `path`."""
        key = operation, folder_of(path)
        if key in self._passed or is_scratch(path):
            return
        async with self._turn:
            if key not in self._passed:
                await self._try(operation, scratch_for(operation, path))
                if len(self._passed) >= _MOST_REMEMBERED:
                    self._passed.clear()
                self._passed.add(key)

    async def _try(self, operation: Operation, scratch: str) -> None:
        """Some servers refuse with a code that means "try again", or hang up. So that counts once it repeats."""
        for is_repeat in (False, True):
            head = await self._create(operation, scratch)
            try:
                await self._extend(operation, scratch, head)
                return
            except (Unreachable, LoginFailed):
                raise
            except EndpointError as error:
                if is_repeat or not isinstance(error, Passing):
                    raise Unsupported(
                        f"the server cannot {operation}, as a scratch file showed: {str(error).rstrip('.')}."
                        + _ADVICE[operation]
                    ) from None
            finally:
                with suppress(EndpointError):
                    await self._endpoint.remove(scratch)

    async def _create(self, operation: Operation, scratch: str) -> bytes:
        head = secrets.token_hex(16).encode()
        try:
            await self._endpoint.write(scratch, _chunks(head), replace=True)
        except Denied as error:
            advice = (
                " If its owner confirms that it can, set 'trust_append: true'."
                if operation == "append"
                else ""
            )
            raise Unsupported(
                f"no hidden scratch file could be written to find out whether the server can {operation}: {error}."
                + advice
            ) from None
        return head

    async def _extend(self, operation: Operation, scratch: str, head: bytes) -> None:
        """First by nothing. A file that is emptied and then written at an offset has the right size."""
        endpoint = self._endpoint
        for tail in (b"", secrets.token_hex(8).encode()):
            if operation == "append":
                await endpoint.append(scratch, _chunks(tail))
            else:
                await endpoint.resume(scratch, len(head), _chunks(tail))
            if not await self._holds(scratch, head + tail):
                raise EndpointError("it did not keep the bytes that were there")

    async def _holds(self, scratch: str, content: bytes) -> bool:
        with suppress(Missing):
            try:
                found = b"".join([chunk async for chunk in self._endpoint.read(scratch)])
            except Denied:
                return (await self._endpoint.stat(scratch)).size == len(content)
            return b"".join(found.split()) == content  # a server that converts text may add line ends
        return False


def scratch_for(operation: Operation, path: str) -> str:
    """The next try uses the same name, and so removes what a kill left. A resumed file changes its name."""
    suffix = (
        hashlib.sha256(os.fsencode(name_of(path))).hexdigest()[:12] if operation == "append" else operation
    )
    return posixpath.join(posixpath.dirname(path), f"{_SCRATCH}{suffix}.tmp")


async def _chunks(content: bytes) -> AsyncIterator[bytes]:
    if content:
        yield content
