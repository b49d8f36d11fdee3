"""Stored content, addressed by SHA-256."""

import hashlib
import os
import shutil
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, aclosing, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from ferrybus.foundation import disk
from ferrybus.foundation.errands import Errands
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.headroom import room_for
from ferrybus.foundation.threads import WORTH_A_THREAD, in_thread

T = TypeVar("T")

_FIRST_CHUNK = 128 * 1024  # many readers may hold one while they wait for their turn
_CHUNK = 512 * 1024


class ContentError(FerrybusError):
    pass


class ContentStore(ABC):
    """Each copy has a holder, a path such as `spool/payments/ID`, so that letting go needs no counting."""

    @abstractmethod
    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        """Store durably, and return the SHA-256."""

    @abstractmethod
    def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        """Raises ContentError, at the latest after the last chunk, if the copy is missing or damaged."""

    async def share(self, holder: str, sha256: str, new_holder: str) -> None:
        """Give another holder the same bytes, durably."""
        async with aclosing(self.read(holder, sha256)) as chunks:
            await self.put(new_holder, chunks)

    @abstractmethod
    async def holders(self, parent: str) -> list[str]:
        """The last parts of the holders right below `parent`."""

    @abstractmethod
    async def has(self, holder: str) -> bool:
        """False only if the holder is known to have nothing."""

    @abstractmethod
    async def release(self, holder: str) -> None:
        """Delete all that the holder has, if anything."""


def _remove_partial_files(folder: Path) -> None:
    """They are from a kill, since a holder is written by one task at a time."""
    for name in os.listdir(folder):
        if name.endswith(".partial"):
            (folder / name).unlink(missing_ok=True)


class _OfOneLoop(threading.local):
    def __init__(self) -> None:
        self.errands = Errands()


class LocalContentStore(ContentStore):
    def __init__(self, state_folder: Path) -> None:
        self._root = state_folder / "content"
        # Not before each copy: one holder gets all the files of an archive.
        self._sweep_once = lru_cache(1024)(_remove_partial_files)
        self._of_this_loop = _OfOneLoop()

    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        folder = self._root / holder
        partial_path = folder / f"{os.urandom(8).hex()}.partial"
        digest, size = hashlib.sha256(), 0
        try:
            with ExitStack() as stack:

                def begin() -> BinaryIO:
                    disk.make_folders(self._root, 0o700)
                    disk.make_folders(folder.parent)
                    folder.mkdir(exist_ok=True)
                    self._sweep_once(folder)
                    return stack.enter_context(partial_path.open("xb"))

                def write(chunk: bytes) -> None:
                    digest.update(chunk)
                    with room_for(len(chunk), file.fileno()):
                        file.write(chunk)
                        file.flush()

                def sync_names() -> None:
                    disk.sync_folder(folder)
                    disk.sync_folder(folder.parent)

                # Files that are stored together take each of these steps together, and so share the disk's commits.
                file = await self._blocking(begin)
                async for chunk in chunks:
                    size += len(chunk)
                    await self._blocking(partial(write, chunk), len(chunk))
                await self._blocking(partial(disk.sync, file.fileno()), size)
            await self._blocking(partial(partial_path.replace, folder / digest.hexdigest()))
            await self._blocking(sync_names)
        except BaseException as error:
            with suppress(OSError):
                partial_path.unlink()
            if isinstance(error, OSError):
                raise ContentError(f"cannot store a copy in {self._root}: {describe(error)}") from error
            raise
        return digest.hexdigest()

    async def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        path = self._root / holder / sha256
        digest = hashlib.sha256()

        def next_chunk(length: int) -> bytes:
            digest.update(chunk := file.read(length))
            return chunk

        try:
            with path.open("rb", buffering=0) as file:
                left, length = os.fstat(file.fileno()).st_size, _FIRST_CHUNK
                while left > 0 and (
                    chunk := await self._blocking(partial(next_chunk, length), min(left, length))
                ):
                    left, length = left - len(chunk), _CHUNK
                    yield chunk
        except OSError as error:
            raise ContentError(f"cannot read the stored copy: {describe(error)}") from error
        if digest.hexdigest() != sha256:
            raise ContentError(f"the stored copy {path} is damaged. Restore it from a backup.")

    async def share(self, holder: str, sha256: str, new_holder: str) -> None:
        def link() -> None:
            disk.make_folders(self._root / new_holder)
            with suppress(FileExistsError):
                os.link(self._root / holder / sha256, self._root / new_holder / sha256)
            disk.sync_folder(self._root / new_holder)

        try:
            await in_thread(link)
        except OSError:  # no hard links here; or a real fault, which the copy will meet and explain
            await super().share(holder, sha256, new_holder)

    async def holders(self, parent: str) -> list[str]:
        try:
            return await in_thread(partial(os.listdir, self._root / parent))
        except FileNotFoundError:
            return []

    async def has(self, holder: str) -> bool:
        return bool(await self.holders(holder))

    async def release(self, holder: str) -> None:
        await self._blocking(partial(shutil.rmtree, self._root / holder, ignore_errors=True))

    def _blocking(self, work: Callable[[], T], size: int = 0) -> Awaitable[T]:
        """`size` is the bytes that it handles."""
        return in_thread(work) if size >= WORTH_A_THREAD else self._of_this_loop.errands.run(work)
