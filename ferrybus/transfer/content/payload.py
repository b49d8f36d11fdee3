"""The bytes of one delivery, wherever they come from."""

import hashlib
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from ferrybus.foundation.threads import WORTH_A_THREAD, in_thread
from ferrybus.processing_steps.base import CHUNK_SIZE, File
from ferrybus.transfer.content.reading import Head, SourceReader
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Pickup, Planned


class Payload(NamedTuple):
    name: str
    chunks: Callable[..., AsyncGenerator[bytes, None]]
    """Takes an optional Head, which only bytes that come straight from the source have a use for."""
    measure: Callable[[], tuple[int, str] | None]
    """Size and SHA-256. Straight from the source, they are known only once `chunks` has been read."""
    encoding: str | None = None
    folder: str = ""
    mode: int | None = None  # of the source
    values: Mapping[str, str] = {}


def from_source(pickup: Pickup, reader: SourceReader) -> Payload:
    return Payload(
        pickup.file_name,
        reader.chunks,
        lambda: reader.reading and (reader.reading.size, reader.reading.sha256),
        mode=pickup.mode,
    )


async def read_held(run: Run, file: File) -> AsyncGenerator[bytes, None]:
    with file.open() as reader:
        for _ in range(0, file.size, CHUNK_SIZE):
            run.check_stop()
            read = partial(reader.read, CHUNK_SIZE)
            yield await in_thread(read) if file.size >= WORTH_A_THREAD else read()


def from_step(run: Run, pickup: Pickup, file: File) -> Payload:
    watched = partial(_with_progress, run, pickup, file.name, file.size, partial(read_held, run, file))
    return Payload(
        file.name,
        watched,
        lambda: (file.size, file.sha256),
        file.encoding,
        file.folder,
        pickup.mode,
        file.values,
    )


def from_plan(run: Run, pickup: Pickup, planned: Planned) -> Payload:
    chunks = partial(run.storage.content.read, run.spool_of(pickup.id), planned.sha256)
    watched = partial(_with_progress, run, pickup, planned.name, planned.size, chunks)
    return Payload(
        planned.name,
        watched,
        lambda: (planned.size, planned.sha256),
        planned.encoding,
        planned.folder,
        planned.mode,
        planned.values,
    )


async def _with_progress(
    run: Run,
    pickup: Pickup,
    name: str,
    size: int,
    read: Callable[[], AsyncGenerator[bytes, None]],
    head: Head | None = None,
) -> AsyncGenerator[bytes, None]:
    run.observer.started(pickup.id, name, size, sending=True)
    async with aclosing(read()) as chunks:
        async for chunk in chunks:
            run.observer.moved(pickup.id, len(chunk))
            yield chunk


async def window(
    chunks: AsyncGenerator[bytes, None], start: int = 0, length: int | None = None
) -> AsyncGenerator[bytes, None]:
    """A stretch of a stream."""
    position = 0
    async with aclosing(chunks):
        async for chunk in chunks:
            end = None if length is None else start + length - position
            if end is not None and end <= 0:
                return
            if part := chunk[max(start - position, 0) : end]:
                yield part
            position += len(chunk)


async def collect(chunks: AsyncGenerator[bytes, None]) -> bytes:
    return b"".join([chunk async for chunk in chunks])


async def digest(chunks: AsyncGenerator[bytes, None]) -> tuple[int, str]:
    size, running = 0, hashlib.sha256()
    async for chunk in chunks:
        size += len(chunk)
        running.update(chunk)
    return size, running.hexdigest()
