"""Stored content on a folder endpoint, which all nodes reach."""

import hashlib
import os
import posixpath
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from urllib.parse import quote, unquote

from ferrybus.bus.content import ContentError, ContentStore
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.endpoints.base import Entry
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import EndpointError, Exists, Missing
from ferrybus.foundation.threads import in_thread

_PARTIAL = ".partial"
_TRUST_SECONDS = 5.0
_NO_LISTING: tuple[float, str, set[str]] = (0.0, "", set())


class SharedContentStore(ContentStore):
    """A copy is written under a random name, read back, and only then named by its hash.

    It lies at `HOLDER=SHA256`: a folder for each holder would stay for ever, as endpoints cannot remove one.
    Nobody removes another's partial file: what a kill leaves goes when its holder is released.
    """

    def __init__(self, place: EndpointConfig) -> None:
        self._place = place
        self._connection = place.connect()
        self._root = self._connection.endpoint.absolute(place.base or ".")
        self._last_listing = _NO_LISTING
        self.admit: Callable[[], Awaitable[None]] | None = None  # must pass before the first use

    @property
    def shown(self) -> str:
        return self._connection.show(self._root)

    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        connection, path, digest = await self._ready(), self._path(holder), hashlib.sha256()
        folder = posixpath.dirname(path)
        draft = f"{path}={os.urandom(8).hex()}{_PARTIAL}"
        origin = _Origin(chunks, digest.update)
        try:
            with _explained("store a copy", origin):
                await connection.make_folder(folder)
                if self._place.type == "file":
                    await in_thread(partial(_shut_out_others, self._path(holder.partition("/")[0])))
                await connection.write(draft, origin.chunks())
                await self._name(draft, f"{path}={digest.hexdigest()}", digest.hexdigest())
                for depth in range(holder.count("/") + 1):  # it, or another node, may just have made them
                    await connection.sync_folder(folder.rsplit("/", depth)[0] or "/")
        finally:
            with suppress(EndpointError):
                await connection.remove(draft)
        return digest.hexdigest()

    async def _name(self, draft: str, final: str, sha256: str) -> None:
        connection = self._connection
        await self._require_whole(draft, sha256)
        if connection.endpoint.can("rename"):
            try:
                await connection.rename(draft, final)
            except Exists:
                if await connection.sha256(final) != sha256:
                    await connection.remove(final)
                    await connection.rename(draft, final)
        elif not (await connection.peek(final) and await connection.sha256(final) == sha256):
            async with aclosing(connection.read(draft)) as chunks:
                await connection.write(final, chunks, replace=True)
            await self._require_whole(final, sha256)

    async def _require_whole(self, path: str, sha256: str) -> None:
        if await self._connection.sha256(path) != sha256:
            raise ContentError(f"{self._connection.show(path)} did not come back as it was stored.")

    async def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        connection, path, digest = await self._ready(), f"{self._path(holder)}={sha256}", hashlib.sha256()
        with _explained("read the stored copy"):
            async with aclosing(connection.read(path)) as chunks:
                async for chunk in chunks:
                    digest.update(chunk)
                    yield chunk
        if digest.hexdigest() != sha256:
            raise ContentError(
                f"the stored copy {connection.show(path)} is damaged. Restore it from a backup."
            )

    async def holders(self, parent: str) -> list[str]:
        await self._ready()
        folder = self._path(parent)
        with _explained("list the stored copies"):
            names = {
                each.name.partition("=")[0]
                for each in await self._list(folder)
                if each.kind != "folder" or await self._has_files(f"{folder}/{each.name}")
            }
        return [unquote(name, errors="surrogateescape") for name in names]

    async def has(self, holder: str) -> bool:
        await self._ready()
        folder, name = posixpath.split(path := self._path(holder))
        # The cleaner asks about each holder of a day in turn. Only a "no" must be fresh.
        listed_at, listed, names = self._last_listing
        if listed == folder and name in names and time.monotonic() - listed_at < _TRUST_SECONDS:
            return True
        with _explained("list the stored copies"):
            names = {
                each.name.partition("=")[0] for each in await self._list(folder) if each.kind != "folder"
            }
            self._last_listing = (time.monotonic(), folder, names)
            return name in names or await self._has_files(path)

    async def release(self, holder: str) -> None:
        with suppress(EndpointError, ContentError):  # like a local one, it is swept up by a later run
            await self._ready()
            folder, name = posixpath.split(path := self._path(holder))
            for entry in await self._list(folder):
                if entry.name.startswith(f"{name}="):
                    await self._connection.remove(f"{folder}/{entry.name}")
                elif entry.name == name:
                    await self._clear(path)
        self._last_listing = _NO_LISTING

    async def aclose(self) -> None:
        await self._connection.endpoint.close()

    async def labels(self) -> list[str]:
        with _explained("open the content store"):
            return [each.name for each in await self._list(self._root)]

    async def label(self, name: str) -> None:
        with _explained("open the content store"):
            await self._connection.make_folder(self._root)
            await self._connection.write_empty(posixpath.join(self._root, name), replace=True)
            await self._connection.sync_folder(self._root)

    async def _clear(self, folder: str) -> None:
        for entry in await self._list(folder):
            path = f"{folder}/{entry.name}"
            await (self._clear(path) if entry.kind == "folder" else self._connection.remove(path))
        if self._place.type == "file":  # endpoints have no way to remove a folder
            with suppress(OSError):
                os.rmdir(folder)

    async def _has_files(self, folder: str) -> bool:
        for entry in await self._list(folder):
            if entry.kind != "folder" or await self._has_files(f"{folder}/{entry.name}"):
                return True
        return False

    async def _list(self, folder: str) -> Sequence[Entry]:
        try:
            return await self._connection.list(folder)
        except Missing:
            return []

    def _path(self, holder: str) -> str:
        return posixpath.join(self._root, quote(holder, safe="/@", errors="surrogateescape"))

    async def _ready(self) -> Connection:
        if self._connection.refused_at is not None:
            await self._connection.start_over(self._place.connect())
        if self.admit:
            await self.admit()
            self.admit = None
        return self._connection


def _shut_out_others(folder: str) -> None:
    """Copies hold partners' files and typed passwords. The group stays in, for nodes that run as different users."""
    with suppress(OSError):  # another node's user owns it, or the mount has no modes
        if (mode := os.stat(folder).st_mode) & stat.S_IRWXO:
            os.chmod(folder, stat.S_IMODE(mode) & ~stat.S_IRWXO)


class _Origin:
    """The bytes to store. A fault of theirs is not the store's, though it may be of the same class."""

    def __init__(self, chunks: AsyncIterator[bytes], observe: Callable[[bytes], None]) -> None:
        self._chunks, self._observe = chunks, observe
        self.fault: Exception | None = None

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._chunks:
                self._observe(chunk)
                yield chunk
        except Exception as error:
            self.fault = error
            raise


@contextmanager
def _explained(doing: str, origin: _Origin | None = None) -> Iterator[None]:
    try:
        yield
    except EndpointError as error:
        if origin and error is origin.fault:
            raise
        raise ContentError(f"cannot {doing}: {error}") from error
