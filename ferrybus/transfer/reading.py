"""Reading a source file, and knowing later whether a file is still the one that was read."""

import hashlib
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from ferrybus.endpoints import Denied, Entry, Missing
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.context import Run
from ferrybus.transfer.state import Pickup
from ferrybus.transfer.version import Reading, Version


class SourceChanged(FerrybusError):
    """The producer is not done with the file after all. That is no failure: it goes later, whole."""


class SourceReader:
    """One try's access to a pickup's bytes."""

    def __init__(self, run: Run, pickup: Pickup) -> None:
        self._run = run
        self._pickup = pickup
        self.reading = None if pickup.needs_source else pickup.reading
        # Resolved before anything is sent, so that a name which cannot be archived fails early.
        self._after = run.after_for(pickup) if pickup.untouched or not pickup.after else pickup.after

    def facts(self) -> dict[str, Any]:
        """For the first event that depends on the reading."""
        assert self.reading, "the source has been read to its end"
        return {"reading": self.reading._asdict(), "after": self._after}

    def chunks(self) -> AsyncGenerator[bytes, None]:
        if self._pickup.spooled and self.reading:
            return self._run.storage.content.read(self._run.spool_of(self._pickup.id), self.reading.sha256)
        return self._read_source()

    async def spool(self) -> None:
        """Store the source's bytes durably. From then on the pickup does not need its source."""
        run, pickup = self._run, self._pickup
        async with aclosing(self._read_source()) as chunks:
            sha256 = await run.storage.content.put(run.spool_of(pickup.id), chunks)
        if not pickup.untouched and pickup.reading and sha256 != pickup.reading.sha256:
            raise SourceChanged("it has been replaced")
        await run.journal.record(pickup, "file.spooled", "stored a copy", self.facts() | {"sha256": sha256})

    async def _read_source(self) -> AsyncGenerator[bytes, None]:
        run, pickup, version = self._run, self._pickup, self._pickup.version
        source = run.source_of(pickup)
        if self._after["action"] == "keep":
            # A kept file is compared at every poll. One short wait now saves hashing it each time.
            await run.pause_until_listed_for(version.tick)
        started = run.read_at[pickup.id] = time.monotonic()
        run.observer.started(pickup.id, pickup.name, version.size, sending=run.transfer.streams)
        digest, size = hashlib.sha256(), 0
        try:
            async with aclosing(source.read(pickup.path, size=version.size)) as chunks:
                async for chunk in chunks:
                    run.check_stop()
                    digest.update(chunk)
                    size += len(chunk)
                    run.observer.moved(pickup.id, len(chunk))
                    yield chunk
        except Missing:
            if await source.find(pickup.path):
                raise
            raise SourceChanged("it went away before it was read") from None
        await self._require_unchanged(source, size)
        # The time was already set when it was listed, so it is at least this old by the server's own clock.
        settled = version.modified_ns is not None and 0 < run.listed_at <= started - version.tick
        self.reading = Reading(digest.hexdigest(), size, settled)

    async def _require_unchanged(self, source: Connection, size: int) -> None:
        pickup, settings = self._pickup, self._run.transfer.source.settings
        try:
            entry = await source.find(pickup.path)
        except Denied:
            return  # an account that can only fetch has nothing to compare
        if entry is None and not settings.spool:
            raise SourceChanged(
                "it went away while it was read. If the server removes files as they are fetched, set "
                "'spool: true' on the source"
            )
        if entry and Version.of(entry) != pickup.version:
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
    if sha256 is None or (settled and now == known):
        return True
    return await source.sha256(path, size=entry.size) == sha256
