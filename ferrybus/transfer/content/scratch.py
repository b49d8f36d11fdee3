"""Holding files between steps, in space that has no name and so cannot be left behind."""

import hashlib
import io
import tempfile
import threading
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.headroom import room_for
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps import File

# Small enough that the most files in flight, with two of these each, stay within a few tens of MiB.
_IN_MEMORY = 128 * 1024


class Scratch:
    """Files one after another in one temporary file, so that a step's 10,000 outputs need one handle."""

    def __init__(self, folder: Path, check_stop: Callable[[], None]) -> None:
        self._folder = folder
        self._check_stop = check_stop
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY, dir=str(folder))  # noqa: SIM115
        self._lock = threading.Lock()
        self._start = self._end = 0
        self._digest = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._check_stop()
        on_disk = self._end + len(chunk) > _IN_MEMORY
        with self._lock, self._explained(), room_for(len(chunk), self._folder) if on_disk else nullcontext():
            self._file.seek(self._end)
            self._end += self._file.write(chunk)
            self._file.flush()
        self._digest.update(chunk)

    def finish(self, name: str, encoding: str | None = None, folder: str = "") -> File:
        """All that was written since the last call."""
        start, size, sha256 = self._start, self._end - self._start, self._digest.hexdigest()
        self._start, self._digest = self._end, hashlib.sha256()
        return File(
            name, size, sha256, lambda: io.BufferedReader(_Stretch(self, start, size)), encoding, folder
        )

    async def take(self, name: str, chunks: AsyncGenerator[bytes, None]) -> File:
        self.finish(name)  # drops what a failed try has left
        async with aclosing(chunks):
            async for chunk in chunks:
                await in_thread(partial(self.write, chunk))
        return self.finish(name)

    def read_at(self, offset: int, size: int) -> bytes:
        self._check_stop()
        with self._lock, self._explained():
            self._file.seek(offset)
            return self._file.read(size)

    def close(self) -> None:
        with suppress(OSError):  # bytes that found no room are of no interest now
            self._file.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise FerrybusError(f"cannot hold the file in {self._folder}: {describe(error)}") from error


class _Stretch(io.RawIOBase):
    def __init__(self, scratch: Scratch, start: int, size: int) -> None:
        self._scratch, self._start, self._size = scratch, start, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("cannot seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        data = self._scratch.read_at(
            self._start + self._position, max(0, min(most, self._size - self._position))
        )
        self._position += len(data)
        return data
