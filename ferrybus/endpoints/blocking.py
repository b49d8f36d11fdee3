"""Endpoints written as plain blocking code."""

import asyncio
import posixpath
import threading
from abc import abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from ferrybus.endpoints.base import Ability, Endpoint, Entry, FolderEndpoint
from ferrybus.endpoints.offset_trial import OffsetTrial, Operation
from ferrybus.foundation.threads import in_thread

T = TypeVar("T")

_CLOSE_SECONDS = 5
_feeding = ContextVar("feeding", default=False)


class BlockingFolderEndpoint(Endpoint):
    """FolderEndpoint's methods and contract, without `async`.

    Define `stat`, `rename`, `remove`, `append`, `resume`, `make_folder`, `sync_folder`, `set_modified` and
    `real_path` where the system has them. Calls come from threads, but one at a time unless `threads` is raised.
    Any other call may come between two chunks of a read.
    Between two of a write come only reads, and calls that feed it.
    """

    exact_sizes = True
    atomic_write = False
    sets_modes = False
    threads = 1

    def absolute(self, path: str) -> str:
        return posixpath.normpath(path)

    @abstractmethod
    def list(self, folder: str) -> Iterable[Entry]: ...

    @abstractmethod
    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> Iterable[bytes]: ...

    @abstractmethod
    def write(self, path: str, chunks: Iterator[bytes], *, replace: bool) -> int | None: ...

    def disconnect(self) -> None:
        """Let go of connections."""

    def is_known_to(self, operation: Operation) -> bool:
        """False has `append` or `resume` tried on a scratch file first, as some servers empty the file."""
        return True


class _Threaded(FolderEndpoint):
    def __init__(self, blocking: BlockingFolderEndpoint) -> None:
        super().__init__(blocking.settings)
        self._blocking = blocking
        self._executor = ThreadPoolExecutor(blocking.threads, thread_name_prefix="endpoint")
        self._spare = ThreadPoolExecutor(blocking.threads, thread_name_prefix="endpoint")
        self._turns = threading.Semaphore(blocking.threads)
        self._trial = OffsetTrial(self)
        self.exact_sizes = blocking.exact_sizes
        self.atomic_write = blocking.atomic_write
        self.sets_modes = blocking.sets_modes

    @property
    def address(self) -> str:
        return self._blocking.address

    @property
    def files_in_flight(self) -> int:
        return self._blocking.files_in_flight

    def settings_for_recovery(self) -> dict[str, Any] | None:
        return self._blocking.settings_for_recovery()

    def check(self) -> None:
        self._blocking.check()

    def can(self, operation: Ability) -> bool:
        return hasattr(self._blocking, operation)

    def absolute(self, path: str) -> str:
        return self._blocking.absolute(path)

    async def close(self) -> None:
        closing = self._spare.submit(self._in_turn, self._blocking.disconnect)
        with suppress(Exception):
            await asyncio.wait_for(asyncio.wrap_future(closing), _CLOSE_SECONDS)

    async def list(self, folder: str) -> Sequence[Entry]:
        return await self._call(lambda: tuple(self._blocking.list(folder)))

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        def generate() -> Generator[bytes, None, None]:
            yield from self._blocking.read(path, offset=offset, size=size)

        chunks = generate()
        try:
            while (chunk := await self._call(lambda: next(chunks, None), reading=True)) is not None:
                yield chunk
        finally:
            await self._call(chunks.close, reading=True)

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        return await self._feed(partial(self._blocking.write, path, replace=replace), chunks)

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        if append := getattr(self._blocking, "append", None):
            await self._try_first("append", path)
            await self._feed(partial(append, path), chunks)
        else:
            await super().append(path, chunks)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        if resume := getattr(self._blocking, "resume", None):
            await self._try_first("resume", path)
            size: int | None = await self._feed(partial(resume, path, offset), chunks)
            return size
        return await super().resume(path, offset, chunks)

    async def stat(self, path: str) -> Entry:
        entry: Entry = await self._optional("stat", path)
        return entry

    async def real_path(self, folder: str) -> str:
        return str(await self._optional("real_path", folder))

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        await self._optional("rename", source, target, replace=replace)

    async def remove(self, path: str) -> None:
        await self._optional("remove", path)

    async def make_folder(self, path: str) -> None:
        await self._optional("make_folder", path)

    async def sync_folder(self, path: str) -> bool:
        return bool(await self._optional("sync_folder", path))

    async def set_modified(self, path: str, modified_ns: int) -> None:
        await self._optional("set_modified", path, modified_ns)

    async def _try_first(self, operation: Operation, path: str) -> None:
        if not await self._call(partial(self._blocking.is_known_to, operation)):
            await self._trial.require(operation, path)

    async def _optional(self, name: str, *args: Any, **keywords: Any) -> Any:
        if method := getattr(self._blocking, name, None):
            return await self._call(partial(method, *args, **keywords))
        return await getattr(FolderEndpoint, name)(self, *args, **keywords)

    async def _call(self, work: Callable[[], T], *, reading: bool = False) -> T:
        # A write keeps its thread while it waits for a chunk, so whatever yields that chunk needs another.
        executor = self._spare if reading or _feeding.get() else self._executor
        return await in_thread(partial(self._in_turn, work), executor)

    def _in_turn(self, work: Callable[[], T]) -> T:
        with self._turns:
            return work()

    async def _feed(self, store: Callable[[Iterator[bytes]], T], chunks: AsyncIterator[bytes]) -> T:
        loop = asyncio.get_running_loop()
        wanted: asyncio.Queue[bool] = asyncio.Queue()
        given: SimpleQueue[bytes | BaseException | None] = SimpleQueue()

        def pull() -> Iterator[bytes]:
            while True:
                loop.call_soon_threadsafe(wanted.put_nowait, True)
                self._turns.release()
                chunk = given.get()
                self._turns.acquire()
                if chunk is None:
                    return
                if isinstance(chunk, BaseException):
                    raise chunk
                yield chunk

        job = self._executor.submit(copy_context().run, self._in_turn, lambda: store(pull()))
        storing = asyncio.wrap_future(job)
        storing.add_done_callback(lambda _: wanted.put_nowait(False))
        outside = _feeding.set(True)
        try:
            while await wanted.get():
                given.put(await anext(chunks, None))
            return storing.result()
        except BaseException as error:
            given.put(error)
            job.cancel()  # works only if it has not begun
            await asyncio.gather(storing, return_exceptions=True)
            raise
        finally:
            _feeding.reset(outside)


def as_async(endpoint: Endpoint) -> Endpoint:
    return _Threaded(endpoint) if isinstance(endpoint, BlockingFolderEndpoint) else endpoint
