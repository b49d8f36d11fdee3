"""A connection's files, for users' blocking tasks."""

import asyncio
import os
import posixpath
import threading
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AbstractContextManager, aclosing, suppress
from functools import cache
from typing import Any, TypeVar

from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import Permissions
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.threads import DaemonThread

T = TypeVar("T")
MOST_BYTES = 64 * 2**20
_ONE_LOOP = threading.Lock()


def wait_for(
    work: Coroutine[Any, Any, T],
    loop: asyncio.AbstractEventLoop,
    instead: str,
    *,
    on: asyncio.AbstractEventLoop | None = None,
) -> T:
    """From another thread than the task's `loop`, which it would hold up. It runs there, or else `on` another."""
    running = None
    with suppress(RuntimeError):
        running = asyncio.get_running_loop()
    if running is loop:
        work.close()
        raise RuntimeError(f"an async execute must {instead}")
    return asyncio.run_coroutine_threadsafe(work, on or loop).result()


@cache
def _loop_for_files() -> asyncio.AbstractEventLoop:
    """Endpoints need their loop's thread pool. That of a task's loop can be full of callers who wait for them."""
    loop = asyncio.new_event_loop()
    DaemonThread("files").submit(loop.run_forever)
    return loop


os.register_at_fork(after_in_child=_loop_for_files.cache_clear)


class Files(AbstractContextManager["Files"]):
    """Paths start at the connection's `path`. Nothing is logged or repeated: that is what transfers are for."""

    def __init__(self, connection: Connection, base: str, loop: asyncio.AbstractEventLoop) -> None:
        if isinstance(connection, SendingConnection):
            raise FerrybusError(
                f"'{connection.name}' is {connection.receiver.called}, and this task needs folders."
            )
        self._connection, self._base, self._loop = connection, base, loop
        with _ONE_LOOP:
            self._own_loop = _loop_for_files()

    def __exit__(self, *_: object) -> None:
        self._wait(self._connection.endpoint.close())

    def list(self, folder: str = ".") -> Sequence[Entry]:
        return sorted(self._wait(self._connection.list(self._place(folder))), key=lambda entry: entry.name)

    def read(self, path: str) -> bytes:
        return self._wait(self._read(self._place(path)))

    def write(self, path: str, content: bytes, *, replace: bool = False, mode: int | None = None) -> None:
        """The file appears whole, where the endpoint allows that. Raises Exists unless `replace`.

        A new file gets at most `mode`: for a copy, pass its original's. One that is replaced keeps its own.
        """
        self._wait(self._write(self._place(path), content, replace, mode))

    def remove(self, path: str) -> bool:
        """False if it was not there."""
        return self._wait(self._connection.remove(self._place(path)))

    async def _read(self, path: str) -> bytes:
        content = bytearray()
        async with aclosing(self._connection.read(path)) as chunks:
            async for chunk in chunks:
                content += chunk
                if len(content) > MOST_BYTES:
                    raise FerrybusError(
                        f"{self._connection.show(path)} is over 64 MiB. Use a transfer for it."
                    )
        return bytes(content)

    async def _write(self, path: str, content: bytes, replace: bool, mode: int | None) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            yield content

        connection, folder = self._connection, posixpath.dirname(path) or "."
        await connection.make_folder(folder)
        if connection.endpoint.atomic_write or not connection.endpoint.can("rename"):
            await connection.write(path, chunks(), replace=replace, permissions=Permissions(mode))
            return
        hidden = posixpath.join(folder, f".task-{os.urandom(8).hex()}.tmp")
        try:
            await connection.write(hidden, chunks(), permissions=Permissions(mode, path if replace else None))
            await connection.rename(hidden, path, replace=replace)
        except FerrybusError:
            with suppress(FerrybusError):
                await connection.remove(hidden)
            raise
        await connection.sync_folder(folder)

    def _place(self, path: str) -> str:
        return self._connection.endpoint.absolute(posixpath.join(self._base, path))

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        return wait_for(work, self._loop, "use `context.files` inside `asyncio.to_thread`", on=self._own_loop)
