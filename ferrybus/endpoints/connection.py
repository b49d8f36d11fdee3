"""An endpoint in use: every fault is sorted and says where it happened."""

import hashlib
import posixpath
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, contextmanager, nullcontext
from functools import cached_property
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from ferrybus.endpoints.abilities import ReadingAhead, RemovingRevisions, Striping, TakingTurns
from ferrybus.endpoints.bandwidth import Bandwidth
from ferrybus.endpoints.base import Entry, FolderEndpoint, Wanted
from ferrybus.endpoints.closures import Closed, Closure, longest
from ferrybus.endpoints.errors import Denied, EndpointError, LoginFailed, Missing, Passing, classify
from ferrybus.endpoints.mounts import ExpectedMounts
from ferrybus.endpoints.permissions import SYSTEM_DEFAULT, Permissions, requested
from ferrybus.foundation.grouping import Grouper
from ferrybus.foundation.names import folder_of, name_of
from ferrybus.foundation.waiting import back_off

T = TypeVar("T")

_SYNCS_AT_ONCE = 12  # of one folder on a server, where a sync is mostly waiting for the link


class Connection:
    """`type` is as in the configuration. `name` is the connection's name there, or empty."""

    def __init__(self, endpoint: FolderEndpoint, type: str, name: str = "") -> None:
        self.endpoint = endpoint
        self.type = type
        self.name = name
        self.address = endpoint.address
        self.is_remote = self.address != "file://"
        self.refused_at: float | None = None  # when the endpoint's login failed, on the monotonic clock
        self.refusals = 0  # endpoints in a row whose login failed
        self._removes_revisions = isinstance(endpoint, RemovingRevisions)
        self._reads_ahead = isinstance(endpoint, ReadingAhead)
        self._takes_turns = isinstance(endpoint, TakingTurns)
        self._mounts: dict[str, ExpectedMounts] = {}  # by transfer, as the members of a group share one
        self.stays_open = False  # after its run, for a worker that keeps the login
        self.has_answered = False  # an operation has succeeded since a run last asked
        self._syncs: dict[str, Grouper[None, bool]] = {}
        self._listings: dict[str, Grouper[None, dict[str, Entry]]] = {}
        self.closed_times: Callable[[], Closure | None] | None = None
        self.pause: Closure | None = None  # whoever uses the connection keeps it up to date from the log
        self.bandwidth: Bandwidth | None = None
        self._finishing = 0

    @property
    def closure(self) -> Closure | None:
        """Why it may not be used now."""
        window = self.closed_times() if self.closed_times else None
        return longest((self.pause, window)) if self.pause else window

    def require_open(self) -> None:
        if closure := self.closure:
            raise Closed(closure)

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """For work that it is not safe to break off: meanwhile, a closure refuses no operation."""
        self._finishing += 1
        try:
            yield
        finally:
            self._finishing -= 1

    def paced(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """All bytes pass here, in either direction."""
        return self.bandwidth.paced(chunks) if self.bandwidth else chunks

    def _admit(self) -> None:
        """Before each operation, and between the chunks of a file."""
        if (self.pause or self.closed_times) and not self._finishing:
            self.require_open()

    @property
    def may_log_in_again(self) -> bool:
        """Whether the login was refused so long ago that it is time to `start_over`."""
        if self.refused_at is None:
            return False
        first = self.endpoint.login_pause
        return time.monotonic() >= self.refused_at + back_off(self.refusals - 1, first, 8 * first)

    async def start_over(self, fresh: Self) -> None:
        """Go on with the endpoint of `fresh`, since one whose login has failed never tries again."""
        old, self.endpoint, self.refused_at = self.endpoint, fresh.endpoint, None
        await old.close()

    def expect_mounts(self, transfer_id: str, mounts: ExpectedMounts | None) -> None:
        if mounts and not self.is_remote:
            self._mounts[transfer_id] = mounts
        else:
            self._mounts.pop(transfer_id, None)

    def require_mounted(self, verb: str, path: str) -> None:
        """Before making or syncing anything, and before believing that anything is absent. All else fails by itself."""
        try:
            for each in self._mounts.values():
                each.require(path)
        except Exception as error:
            raise self.placed(error, verb, path) from error

    def forget_folders(self) -> None:
        """For a connection that outlasts its runs, and would else collect every folder that it has been to."""
        self._syncs.clear()
        self._listings.clear()

    def record(self) -> dict[str, Any]:
        """For the log: how a later run finds this system again."""
        return {
            "address": self.address,
            "type": self.type,
            "connection": self.name,
            "settings": self._recovery_settings,
        }

    @cached_property
    def _recovery_settings(self) -> dict[str, Any] | None:
        return self.endpoint.settings_for_recovery()

    @property
    def label(self) -> str:
        """How events name it."""
        return self.name or self.address

    def show(self, path: str) -> str:
        return show_place(self.address, path)

    async def list(self, folder: str, wanted: Wanted | None = None) -> Sequence[Entry]:
        """Of an entry that is not `wanted`, only the name is sure to be there."""
        with self._doing("list", folder):
            entries = await (
                self.endpoint.list_selected(folder, wanted) if wanted else self.endpoint.list(folder)
            )
        self.require_mounted("list", folder)
        return entries

    async def names(self, folder: str) -> Sequence[str]:
        return [entry.name for entry in await self.list(folder, lambda _: False)]

    async def find(self, path: str) -> Entry | None:
        """None only if the path is known to be absent. An account that may not stat may still list."""
        try:
            return await self._stat(path)
        except Denied:
            folder, name = posixpath.split(path)

            async def index(_: object) -> dict[str, Entry]:
                return {entry.name: entry for entry in await self.list(folder or ".")}

            listings = self._listings.setdefault(folder, Grouper(index, droppable=True))
            return (await listings.submit(None)).get(name)

    async def peek(self, path: str) -> Entry | None:
        """For callers that can do without an answer: None if the path is absent or we may not look."""
        try:
            return await self._stat(path)
        except Denied:
            return None

    async def _stat(self, path: str) -> Entry | None:
        try:
            with self._doing("look at", path):
                return await self.endpoint.stat(path)
        except Missing:
            return None

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        if self._reads_ahead:  # each time, as a login may be handed from one configuration to the next
            cast(ReadingAhead, self.endpoint).read_ahead = (
                self.bandwidth.rate // 2 if self.bandwidth else None
            )
        with self._doing("read", path):
            async with aclosing(self.endpoint.read(path, offset=offset, size=size)) as chunks:
                async for chunk in self.paced(chunks):
                    self._admit()
                    yield chunk

    async def is_being_written(self, path: str) -> bool | None:
        with self._doing("look at", path):
            return await self.endpoint.is_being_written(path)

    async def real_path(self, folder: str) -> str:
        """As far as the folder exists, and the server will tell."""
        above, name = posixpath.split(folder)
        try:
            with self._doing("look at", folder):
                return await self.endpoint.real_path(folder)
        except (Passing, LoginFailed):
            raise
        except EndpointError:
            return (
                folder
                if name in ("", ".", "..")
                else posixpath.join(await self.real_path(above or "."), name)
            )

    async def sha256(self, path: str, *, size: int | None = None) -> str:
        digest = hashlib.sha256()
        async for chunk in self.read(path, size=size):
            digest.update(chunk)
        return digest.hexdigest()

    async def write(
        self,
        path: str,
        chunks: AsyncIterator[bytes],
        *,
        replace: bool = False,
        resumable: bool = False,
        permissions: Permissions = SYSTEM_DEFAULT,
    ) -> int | None:
        """`resumable` is for a large file under a name that is used only once. It allows gaps: see `gap_span`."""
        if resumable and not replace and isinstance(endpoint := self.endpoint, Striping):
            return await self._store(
                "write", path, chunks, lambda fed: endpoint.write_striped(path, fed), permissions
            )
        return await self._store(
            "write", path, chunks, lambda fed: self.endpoint.write(path, fed, replace=replace), permissions
        )

    def turn_to_write(self, size: int) -> AbstractAsyncContextManager[None]:
        return cast(TakingTurns, self.endpoint).turn_to_write(size) if self._takes_turns else nullcontext()

    @property
    def gap_span(self) -> int:
        return self.endpoint.gap_span if isinstance(self.endpoint, Striping) else 0

    async def write_empty(
        self, path: str, *, replace: bool = False, permissions: Permissions = SYSTEM_DEFAULT
    ) -> None:
        async def nothing() -> AsyncIterator[bytes]:
            return
            yield

        await self.write(path, nothing(), replace=replace, permissions=permissions)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store("append to", path, chunks, lambda fed: self.endpoint.append(path, fed))

    async def resume(
        self,
        path: str,
        offset: int,
        chunks: AsyncIterator[bytes],
        *,
        permissions: Permissions = SYSTEM_DEFAULT,
    ) -> int | None:
        return await self._store(
            "resume", path, chunks, lambda fed: self.endpoint.resume(path, offset, fed), permissions
        )

    async def rename(self, source: str, target: str, *, replace: bool = False) -> None:
        verb = f"rename {name_of(source)} to"
        if folder_of(source) != folder_of(target):
            self.require_mounted(verb, target)
        with self._doing(verb, target):
            await self.endpoint.rename(source, target, replace=replace)

    async def remove(self, path: str, *, revision: str | None = None) -> bool:
        """False if it was not there. A server that can compare `revision` raises Replaced for a newer file."""
        try:
            with self._doing("remove", path):
                if revision and self._removes_revisions:
                    await cast(RemovingRevisions, self.endpoint).remove_revision(path, revision)
                else:
                    await self.endpoint.remove(path)
        except Missing:
            return False
        return True

    async def make_folder(self, path: str) -> None:
        self.require_mounted("create the folder", path)
        with self._doing("create the folder", path):
            await self.endpoint.make_folder(path)

    async def sync_folder(self, path: str) -> bool:
        """Files that ask at about the same time share one sync."""

        if (syncs := self._syncs.get(path)) is None:

            async def sync(_: object) -> bool:
                self.require_mounted("sync", path)
                with self._doing("sync", path):
                    return await self.endpoint.sync_folder(path)

            at_once = _SYNCS_AT_ONCE if self.is_remote else 1
            syncs = self._syncs[path] = Grouper(sync, at_once=at_once, droppable=True)
        return await syncs.submit(None)

    async def set_modified(self, path: str, modified_ns: int) -> None:
        with self._doing("set the time of", path):
            await self.endpoint.set_modified(path, modified_ns)

    async def _store(
        self,
        verb: str,
        path: str,
        chunks: AsyncIterator[bytes],
        store: Callable[[AsyncIterator[bytes]], Awaitable[T]],
        permissions: Permissions = SYSTEM_DEFAULT,
    ) -> T:
        """A fault of the bytes' origin is not this connection's, whatever the endpoint makes of it."""
        self.require_mounted(verb, path)
        watched = _Watched(self.paced(chunks), self._admit)
        request = requested.set(permissions)
        try:
            with self._doing(verb, path):
                return await store(watched)
        finally:
            requested.reset(request)
            if watched.fault:
                raise watched.fault

    def _doing(self, verb: str, path: str) -> "_Doing":
        self._admit()
        return _Doing(self, verb, path)

    def placed(self, error: Exception, verb: str, path: str) -> EndpointError:
        """The fault, sorted and with its place. A failed login is counted."""
        fault = classify(error)
        if isinstance(fault, LoginFailed) and self.refused_at is None:
            self.refused_at, self.refusals = time.monotonic(), self.refusals + 1
        who = self.name or show_place(self.address, "").removesuffix("/~/")
        who = who if self.name or path != self.address else ""
        placed = type(fault)(f"{who}: cannot {verb} {path}: {fault}".removeprefix(": "))
        placed.connection, placed.retry_after = self.label, fault.retry_after
        return placed


# These two are classes because every file needs them many times, and a generator costs several times as much.


class _Doing:
    __slots__ = ("_connection", "_path", "_verb")

    def __init__(self, connection: Connection, verb: str, path: str) -> None:
        self._connection, self._verb, self._path = connection, verb, path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Exception) and not isinstance(error, Closed):
            if isinstance(error, FileNotFoundError):  # it must not pass for news if the share has just gone
                self._connection.require_mounted(self._verb, self._path)
            raise self._connection.placed(error, self._verb, self._path) from error
        if error is None and self._connection.refused_at is None:
            self._connection.refusals, self._connection.has_answered = 0, True


class _Watched:
    __slots__ = ("_admit", "_chunks", "fault")

    def __init__(self, chunks: AsyncIterator[bytes], admit: Callable[[], None]) -> None:
        self._chunks, self._admit = chunks, admit
        self.fault: Exception | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        try:
            chunk = await anext(self._chunks)
            self._admit()
            return chunk
        except StopAsyncIteration:
            raise
        except Exception as error:
            self.fault = error
            raise


def show_place(address: str, path: str) -> str:
    if address == "file://":
        return path
    return address + path if path.startswith("/") else f"{address}/~/{path}"
