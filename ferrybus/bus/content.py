"""Stored content, addressed by SHA-256."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from functools import lru_cache, partial
from pathlib import Path

from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.headroom import room_for
from ferrybus.foundation.threads import in_thread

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
    for stale in folder.glob("*.partial"):
        stale.unlink(missing_ok=True)


class LocalContentStore(ContentStore):
    def __init__(self, state_folder: Path) -> None:
        self._root = state_folder / "content"
        # Not before each copy: one holder gets all the files of an archive.
        self._sweep_once = lru_cache(1024)(_remove_partial_files)

    async def put(self, holder: str, chunks: AsyncIterator[bytes]) -> str:
        folder = self._root / holder
        partial_path = folder / f"{os.urandom(8).hex()}.partial"
        digest = hashlib.sha256()
        try:
            await in_thread(partial(disk.make_folders, self._root, 0o700))
            await in_thread(partial(disk.make_folders, folder))
            self._sweep_once(folder)
            with partial_path.open("xb") as file:

                def write(chunk: bytes) -> None:
                    with room_for(len(chunk), file.fileno()):
                        file.write(chunk)

                def finish() -> None:
                    file.flush()
                    disk.sync(file.fileno())
                    partial_path.replace(folder / digest.hexdigest())
                    disk.sync_folder(folder)

                async for chunk in chunks:
                    digest.update(chunk)
                    await in_thread(partial(write, chunk))
                await in_thread(finish)
        except OSError as error:
            raise ContentError(f"cannot store a copy in {self._root}: {describe(error)}") from error
        finally:
            with suppress(OSError):
                partial_path.unlink()
        return digest.hexdigest()

    async def read(self, holder: str, sha256: str) -> AsyncGenerator[bytes, None]:
        path = self._root / holder / sha256
        digest = hashlib.sha256()
        try:
            with path.open("rb") as file:
                while chunk := await in_thread(partial(file.read, _CHUNK)):
                    digest.update(chunk)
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
        await in_thread(partial(shutil.rmtree, self._root / holder, ignore_errors=True))
