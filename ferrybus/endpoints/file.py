"""Folders on this machine, mounted shares included."""

import errno
import os
import resource
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

from ferrybus.endpoints.base import Entry, FolderEndpoint
from ferrybus.endpoints.errors import EndpointError
from ferrybus.foundation import disk
from ferrybus.foundation.errands import Errands
from ferrybus.foundation.settings import Settings, local_path
from ferrybus.foundation.threads import in_thread

_USUAL_CHUNK = 512 * 1024  # a run stops only between chunks, also on a slow link
_LARGEST_CHUNK = 2 * 2**20  # for a taker that needs under _BRISK seconds: it halves the CPU time
_BRISK = 0.02
_SMALLEST_CHUNK = 64 * 1024
_ALL_CHUNKS = 8 * 2**20  # shared by the files that are being read, each of which holds one
_STRETCH = 8 * 2**20


class FileSettings(Settings):
    pass


class FileEndpoint(FolderEndpoint):
    """A folder on this machine or on a mounted share."""

    settings: FileSettings
    _readers = 0

    @cached_property
    def _errands(self) -> Errands:
        return Errands()

    @property
    def address(self) -> str:
        return "file://"

    @property
    def files_in_flight(self) -> int:
        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return 512 if allowed == resource.RLIM_INFINITY else min(512, max(64, allowed // 4))

    def settings_for_recovery(self) -> dict[str, Any]:
        return {}

    def absolute(self, path: str) -> str:
        return self._absolute(path)

    @cached_property
    def _absolute(self) -> Callable[[str], str]:
        """Each file asks for its folder, twice."""
        return lru_cache(64)(partial(local_path, folder=self.settings.config_folder))

    async def list(self, folder: str) -> Sequence[Entry]:
        def scan() -> Sequence[Entry]:
            entries = []
            with os.scandir(folder) as items:
                for item in items:
                    with suppress(FileNotFoundError):  # it went while we were listing
                        entries.append(_entry(item.name, item.stat(follow_symlinks=False)))
            return entries

        return await in_thread(scan)

    async def stat(self, path: str) -> Entry:
        return _entry(os.path.basename(path), await self._errands.run(partial(os.lstat, path)))

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        descriptor, longest = -1, _USUAL_CHUNK

        def next_chunk() -> tuple[bytes, bool]:
            nonlocal descriptor
            if descriptor < 0:
                descriptor = _open_regular(path, os.O_RDONLY)
            length = min(longest, max(_SMALLEST_CHUNK, _ALL_CHUNKS // self._readers))
            length -= length % _SMALLEST_CHUNK
            chunk = os.pread(descriptor, length, offset)
            # Looking for the end here saves a small file a second trip to a thread.
            if len(chunk) == length or os.pread(descriptor, 1, offset + len(chunk)):
                return chunk, False
            spent, descriptor = descriptor, -1
            os.close(spent)
            return chunk, True

        self._readers += 1
        try:
            ended = False
            while not ended:
                chunk, ended = await self._errands.run(next_chunk)
                offset += len(chunk)
                if chunk:
                    given = time.monotonic()
                    yield chunk
                    longest = _LARGEST_CHUNK if time.monotonic() - given < _BRISK else _USUAL_CHUNK
                del chunk  # or every file in flight would hold two
        finally:
            self._readers -= 1
            if descriptor >= 0:
                os.close(descriptor)

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int:
        return await self._store(path, chunks, os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL))

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store(path, chunks, os.O_APPEND)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int:
        return await self._store(path, chunks, 0, offset)

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        await self._errands.run(
            partial(os.replace if replace else disk.rename_without_replacing, source, target)
        )

    async def remove(self, path: str) -> None:
        await self._errands.run(partial(os.unlink, path))

    async def make_folder(self, path: str) -> None:
        await self._errands.run(partial(disk.make_folders, path))

    async def sync_folder(self, path: str) -> bool:
        return await self._errands.run(partial(disk.sync_folder, path))

    async def set_modified(self, path: str, modified_ns: int) -> None:
        await self._errands.run(partial(os.utime, path, ns=(modified_ns, modified_ns), follow_symlinks=False))

    async def _store(self, path: str, chunks: AsyncIterator[bytes], flags: int, offset: int = 0) -> int:
        descriptor, unstarted = -1, 0

        def begin() -> None:
            nonlocal descriptor  # not returned, as a cancellation would then lose it
            descriptor = _open_regular(path, os.O_WRONLY | flags)
            if offset:
                os.lseek(descriptor, offset, os.SEEK_SET)

        def put(data: bytes) -> None:
            nonlocal unstarted
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if (unstarted := unstarted + len(data)) >= _STRETCH:
                disk.start_writing(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR) - unstarted, unstarted)
                unstarted = 0

        def finish() -> int:
            nonlocal descriptor
            disk.sync(descriptor)
            size, spent, descriptor = os.fstat(descriptor).st_size, descriptor, -1
            os.close(spent)
            return size

        try:
            await self._errands.run(begin)
            async for chunk in chunks:
                await self._errands.run(partial(put, chunk))
                del chunk
            return await self._errands.run(finish)
        finally:
            if descriptor >= 0:
                os.close(descriptor)


def _entry(name: str, status: os.stat_result) -> Entry:
    kind: Literal["file", "folder", "other"] = (
        "file" if stat.S_ISREG(status.st_mode) else "folder" if stat.S_ISDIR(status.st_mode) else "other"
    )
    return Entry(name, status.st_size, status.st_mtime_ns, kind, str(status.st_ino), str(status.st_ctime_ns))


def _open_regular(path: str, flags: int) -> int:
    """Others can write in these folders. A link must not redirect us, and a pipe must not hang us."""
    try:
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
    except OSError as error:
        if error.errno == errno.ENXIO or (error.errno == errno.ELOOP and os.path.islink(path)):
            raise EndpointError("it is not a regular file") from None
        raise
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise EndpointError("it is not a regular file")
    return descriptor
