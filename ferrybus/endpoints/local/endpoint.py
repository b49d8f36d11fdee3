"""Folders on this machine, mounted shares included."""

import os
import resource
import stat
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any, Literal

from ferrybus.endpoints import permissions
from ferrybus.endpoints.base import Entry, FolderEndpoint
from ferrybus.endpoints.local.handles import Handle
from ferrybus.endpoints.local.writers import has_writer
from ferrybus.foundation import disk
from ferrybus.foundation.errands import Errands
from ferrybus.foundation.names import name_of
from ferrybus.foundation.settings import Settings, local_path
from ferrybus.foundation.threads import WORTH_A_THREAD, Meanwhile, in_thread

_USUAL_CHUNK = 512 * 1024  # a run stops only between chunks, also on a slow link
_LARGEST_CHUNK = 2 * 2**20  # for a taker that needs under _BRISK seconds: it halves the CPU time
_BRISK = 0.02
_SMALLEST_CHUNK = 64 * 1024
_ALL_CHUNKS = 8 * 2**20  # shared by the files that are being read, each of which holds one or two


class FileSettings(Settings):
    pass


class FileEndpoint(FolderEndpoint):
    """A folder on this machine or on a mounted share."""

    settings: FileSettings
    sets_modes = True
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
        return _entry(name_of(path), await self._errands.run(partial(os.lstat, path)))

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        file, longest = Handle(path, os.O_RDONLY, offset), _USUAL_CHUNK
        ahead: Meanwhile[tuple[bytes, bool]] | None = None

        def next_chunk() -> tuple[bytes, bool]:
            length = min(longest, max(_SMALLEST_CHUNK, _ALL_CHUNKS // self._readers))
            return file.read(length - length % _SMALLEST_CHUNK)

        self._readers += 1
        try:
            ended = False
            while not ended:
                chunk, ended = await (ahead.result() if ahead else self._errands.run(next_chunk))
                ahead = Meanwhile(next_chunk) if len(chunk) >= WORTH_A_THREAD and not ended else None
                if chunk:
                    given = time.monotonic()
                    yield chunk
                    longest = _LARGEST_CHUNK if time.monotonic() - given < _BRISK else _USUAL_CHUNK
                del chunk  # or every file in flight would hold one more
        finally:
            try:
                if ahead:
                    await ahead.ended()
            finally:
                self._readers -= 1
                file.close()

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int:
        return await self._store(path, chunks, os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL))

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store(path, chunks, os.O_APPEND)

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int:
        return await self._store(path, chunks, 0, offset)

    async def is_being_written(self, path: str) -> bool | None:
        return await self._errands.run(partial(has_writer, path))

    async def real_path(self, folder: str) -> str:
        return await self._errands.run(lambda: os.path.realpath(folder))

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
        file, size = Handle(path, os.O_WRONLY | flags, offset, permissions.requested.get()), 0
        behind: Meanwhile[None] | None = None
        try:
            await self._errands.run(file.open)
            async for chunk in chunks:
                if behind:
                    await behind.result()
                write, behind, size = partial(file.write, bytes(chunk)), None, size + len(chunk)
                if len(chunk) >= WORTH_A_THREAD:
                    behind = Meanwhile(write)
                else:
                    await self._errands.run(write)
                del chunk, write
            if behind:
                await behind.result()
            # Syncs go one after another. With the hint, the disk is at work on all small files before the first.
            is_small = 0 < size <= _SMALLEST_CHUNK
            return await self._errands.run(file.finish, hint=file.start_writing if is_small else None)
        finally:
            try:
                if behind:
                    await behind.ended()
            finally:
                file.close()


def _entry(name: str, status: os.stat_result) -> Entry:
    kind: Literal["file", "folder", "other"] = (
        "file" if stat.S_ISREG(status.st_mode) else "folder" if stat.S_ISDIR(status.st_mode) else "other"
    )
    identity, revision = str(status.st_ino), str(status.st_ctime_ns)
    mode = status.st_mode & 0o777
    return Entry(name, status.st_size, status.st_mtime_ns, kind, identity, revision, mode, status.st_ctime_ns)
