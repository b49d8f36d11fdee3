"""Reading a source file, and knowing later whether a file is still the one that was read."""

import hashlib
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import NamedTuple

from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.threads import WORTH_A_THREAD, Meanwhile
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import SourceChanged
from ferrybus.transfer.record.fact import SourceRead
from ferrybus.transfer.record.intake_events import file_progressed, file_spooled
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.version import Reading, Version

# Below this, sending again is about as quick as proving what is there.
RESUME_FROM = 8 * 2**20


class Head(NamedTuple):
    """The source's first bytes as found somewhere nearer, and the hash that they had when they were read."""

    size: int
    sha256: str
    chunks: Callable[[], AsyncGenerator[bytes, None]]


class WrongHead(FerrybusError):
    pass


class SourceReader:
    """One try's access to a pickup's bytes."""

    def __init__(self, run: Run, pickup: Pickup) -> None:
        self._run = run
        self._pickup = pickup
        self.reading = None if pickup.needs_source else pickup.reading
        # Resolved before anything is sent, so that a name which cannot be archived fails early.
        self._after = run.after_for(pickup) if pickup.untouched or not pickup.after else pickup.after

    @property
    def read(self) -> SourceRead:
        assert self.reading, "the source has been read to its end"
        return SourceRead(self.reading, self._after, self._pickup.mode)

    def name_archive(self, values: Mapping[str, str]) -> None:
        """Again, now that the steps have run and before anything is sent."""
        self._after = self._run.after_for(self._pickup, values)

    def chunks(self, head: Head | None = None) -> AsyncGenerator[bytes, None]:
        if self._pickup.spooled and self.reading:
            return self._run.storage.content.read(self._run.spool_of(self._pickup.id), self.reading.sha256)
        return self._read_source(head)

    async def spool(self) -> None:
        """Store the source's bytes durably. From then on the pickup does not need its source."""
        run, pickup = self._run, self._pickup
        async with aclosing(self._read_source()) as chunks:
            sha256 = await run.storage.content.put(run.spool_of(pickup.id), chunks)
        if not pickup.untouched and pickup.reading and sha256 != pickup.reading.sha256:
            raise SourceChanged("it has been replaced")
        await run.journal.commit(file_spooled(pickup, self.read))

    async def _read_source(self, head: Head | None = None) -> AsyncGenerator[bytes, None]:
        run, pickup, version = self._run, self._pickup, self._pickup.version
        source = run.source_of(pickup)
        long_download = run.transfer.streams and source.is_remote and (version.size or 0) >= RESUME_FROM
        # One short wait saves hashing a kept file at every poll, and lets a download be resumed.
        is_kept = self._after["action"] == "keep" and version.modified_ns is not None
        if is_kept or (long_download and run.transfer.source.settings.quiet_for):
            await run.pause_until_listed_for(version.tick, pickup)
        started = run.times.read_at[pickup.id] = time.monotonic()
        # The time was already set when it was listed, so it is at least this old by the server's own clock.
        settled = version.modified_ns is not None and 0 < run.times.listed(pickup) <= started - version.tick
        run.observer.started(pickup.id, pickup.name, version.size, sending=run.transfer.streams)
        digest, size = hashlib.sha256(), 0
        checkpoint = (head.size if head else 0) + RESUME_FROM // 2
        hashing: Meanwhile[None] | None = None
        chunks = self._after_head(source, head) if head else source.read(pickup.path, size=version.size)
        try:
            async for chunk in chunks:
                run.check_stop()
                if hashing:
                    await hashing.result()
                chunk, hashing, size = bytes(chunk), None, size + len(chunk)
                ends_head = head is not None and size == head.size
                is_checkpoint = long_download and settled and size >= checkpoint
                if len(chunk) >= WORTH_A_THREAD and not (ends_head or is_checkpoint):
                    hashing = Meanwhile(partial(digest.update, chunk))
                else:
                    digest.update(chunk)
                if head and ends_head and digest.hexdigest() != head.sha256:
                    raise WrongHead("the bytes that are there differ from those that were read")
                if is_checkpoint:
                    checkpoint = size + max(RESUME_FROM // 2, size // 4)
                    await run.journal.commit(file_progressed(pickup, size, digest.hexdigest()))
                run.observer.moved(pickup.id, len(chunk))
                yield chunk
        except Missing:
            if await source.find(pickup.path):
                raise
            raise SourceChanged("it went away before it was read") from None
        finally:
            await chunks.aclose()
        await self._require_unchanged(source, size)
        if hashing:
            await hashing.result()
        # A head is on record only if the file had settled before it was read.
        self.reading = Reading(digest.hexdigest(), size, settled or head is not None)

    async def _after_head(self, source: Connection, head: Head) -> AsyncGenerator[bytes, None]:
        pickup, offset = self._pickup, 0
        with suppress(Missing):  # that is not the source's absence
            async with aclosing(head.chunks()) as chunks:
                async for chunk in chunks:
                    offset += len(chunk)
                    yield chunk
        if offset != head.size:
            raise WrongHead("the file that is there has shrunk")
        async with aclosing(source.read(pickup.path, offset=offset, size=pickup.version.size)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _require_unchanged(self, source: Connection, size: int) -> None:
        pickup, settings = self._pickup, self._run.transfer.source.settings
        try:
            entry = await source.find(pickup.path)
        except Denied:
            return  # an account that can only fetch has nothing to compare
        # If it is gone, the server may have removed it as it was fetched. Then ours are the only bytes.
        if entry and Version.of(entry) != pickup.version:
            if pickup.postponed:  # else it would wait for ever, and nobody would hear of it
                raise FerrybusError(
                    f"the listing shows {source.show(pickup.path)} unchanged, yet asked alone the server gives "
                    "another size or time. If nobody is writing to it, name the file in 'files'."
                )
            raise SourceChanged("it changed while it was read")
        listed = pickup.version.size
        if settings.check_size and source.endpoint.exact_sizes and listed not in (None, size):
            raise FerrybusError(
                f"read {size:,} bytes of {source.show(pickup.path)}, but it is listed with {listed:,}. If this "
                "server lists wrong sizes, set 'check_size: false' on the source."
            )


async def is_same_file(
    source: Connection, path: str, entry: Entry, known: Version, sha256: str | None, *, settled: bool
) -> bool:
    """A new size, time or content makes a new file. Content is read only if the rest proves nothing."""
    now = Version.of(entry)
    if entry.kind != "file" or not now.looks_like(known):
        return False
    if sha256 is None:
        return now == known or not now.has_only_revision
    return (settled and now == known) or await source.sha256(path, size=entry.size) == sha256
