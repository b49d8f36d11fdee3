"""Holding files between steps, in space that has no name and so cannot be left behind."""

import hashlib
import io
import os
import tempfile
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.headroom import room_for
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps import File

# Small enough that the most files in flight, with two of these each, stay within a few tens of MiB.
_IN_MEMORY = 128 * 1024


class Scratch:
    """The first bytes stay in memory. The rest share one temporary file, so that 10,000 outputs need one handle.

    One thread writes at a time, and any number read.
    """

    def __init__(self, folder: Path, check_stop: Callable[[], None]) -> None:
        self._folder = folder
        self._check_stop = check_stop
        self._room = _IN_MEMORY
        self._in_memory: list[bytes] = []  # of the file that is being written
        self._file: io.FileIO | None = None
        self._start = self._end = 0  # of that file, once it is on disk
        self._digest = hashlib.sha256()

    def write(self, chunk: bytes) -> None:
        self._hold(chunk)
        self._digest.update(chunk)

    def finish(self, name: str, encoding: str | None = None, folder: str = "") -> File:
        """All that was written since the last call."""
        content, start, on_disk = b"".join(self._in_memory), self._start, self._end - self._start
        sha256 = self._digest.hexdigest()
        self._in_memory, self._start, self._digest = [], self._end, hashlib.sha256()

        def opener() -> BinaryIO:
            return io.BufferedReader(_Stretch(self, start, on_disk)) if on_disk else io.BytesIO(content)

        return File(name, on_disk or len(content), sha256, opener, encoding, folder)

    async def take(
        self, name: str, chunks: AsyncGenerator[bytes, None], sha256: Callable[[], str] | None = None
    ) -> File:
        """`sha256` is asked at the end. It is for chunks that are hashed on their way here."""
        self.finish(name)  # drops what a failed try has left
        write = self._hold if sha256 else self.write
        async with aclosing(chunks):
            async for chunk in chunks:
                if len(chunk) <= self._room:
                    write(chunk)
                else:
                    await in_thread(partial(write, chunk))
        return replace(self.finish(name), sha256=sha256()) if sha256 else self.finish(name)

    def read_at(self, offset: int, size: int) -> bytes:
        self._check_stop()
        assert self._file
        with self._explained():
            return os.pread(self._file.fileno(), size, offset)

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # bytes that found no room are of no interest now
                self._file.close()

    def _hold(self, chunk: bytes) -> None:
        self._check_stop()
        if len(chunk) <= self._room:
            self._room -= len(chunk)
            self._in_memory += [bytes(chunk)] if chunk else []
            return
        rest = memoryview(b"".join([*self._in_memory, chunk]))
        self._in_memory, self._room = [], 0
        with self._explained(), room_for(len(rest), self._folder):
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            while rest:
                written = os.pwrite(self._file.fileno(), rest, self._end)
                self._end, rest = self._end + written, rest[written:]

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
        return b"".join(iter(partial(self._next, self._size), b""))  # one read gives 2 GiB at most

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
