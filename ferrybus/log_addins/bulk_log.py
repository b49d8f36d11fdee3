"""The `bulk_log` addin.

It keeps no state. A file's name tells the positions that it spans, so the lake itself says which files could
already hold an event, and their ids decide.
"""

import gzip
import hashlib
import json
import os
import posixpath
import re
import tempfile
import zlib
from bisect import bisect_left
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC
from typing import Annotated

from pydantic import Field

from ferrybus.bus.events import Event
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import EndpointError, Exists, Missing
from ferrybus.endpoints.kept_connection import KeptConnection
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.foundation import clock
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.names import OWN_PREFIX
from ferrybus.foundation.settings import Duration, PathText, Settings
from ferrybus.log_addins.base import Addin, Unavailable
from ferrybus.log_addins.portable_json import portable_json

_CHUNK = 256 * 1024
_GZIP = 31  # zlib's `wbits` for that format
_ABANDONED_AFTER = 3600  # seconds, for a temporary file whose writer may be another Faust worker


class BulkLogSettings(Settings):
    connection: str | None = None
    """The name of a folder connection. Without it, `path` is on this machine."""

    path: PathText
    """The folder that gets a subfolder `date=YYYY-MM-DD` for each day. It is created as needed."""

    batch_size: Annotated[int, Field(ge=1, le=100_000)] = 10_000
    """The most events in one file."""

    gather_for: Duration = 300
    """How long `serve` may wait for more events before it writes a smaller file."""


class BulkLog(Addin):
    """Writes events to a folder or an object store as gzipped JSON Lines, partitioned by date."""

    settings: BulkLogSettings

    def __init__(self, settings: BulkLogSettings) -> None:
        super().__init__(settings)
        self._lake = KeptConnection(self._connect)
        self._root = ""

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size

    @property
    def gather_for(self) -> float:
        return self.settings.gather_for

    def connections(self) -> dict[str, str]:
        return {"connection": self.settings.connection} if self.settings.connection else {}

    def check(self) -> None:
        if re.search(r"%[A-Za-z]+%|[*?]", self.settings.path):
            raise SettingError("path", "this takes no macro or wildcard. Each day gets a subfolder anyway.")

    async def handle(self, events: Sequence[Event]) -> None:
        connection = await self._lake.get()
        days: dict[str, list[Event]] = {}
        for event in events:
            days.setdefault(event.time.astimezone(UTC).date().isoformat(), []).append(event)
        for day, its_events in days.items():
            folder = posixpath.join(self._root, f"date={day}")
            await _Partition(connection, folder, self.context.log_id, self.context.name).add(its_events)

    async def close(self) -> None:
        await self._lake.close()

    def _connect(self) -> Connection:
        if self.settings.connection:
            connection, start = self.context.connect(self.settings.connection)
        else:
            local = FileEndpoint(FileSettings.parse({}, self.settings.config_folder))
            connection, start = Connection(local, "file"), ""
        self._root = connection.endpoint.absolute(posixpath.join(start, self.settings.path))
        return connection


class _Partition:
    """One day's folder. Without a `log_id`, positions mean nothing, and there may be other writers like us."""

    def __init__(self, connection: Connection, folder: str, log_id: str, addin: str) -> None:
        self._connection = connection
        self._folder = folder
        self._log_id = log_id
        self._temporary_prefix = f"{OWN_PREFIX}{log_id or 'worker'}-bulk-{_digest(addin)}-"

    async def add(self, events: Sequence[Event]) -> None:
        try:
            names = [entry.name for entry in await self._connection.list(self._folder)]
        except Missing:
            await self._connection.make_folder(self._folder)
            names = []
        await self._remove_leftovers(names)
        fresh = {event.id: event for event in events}
        for name in self._overlapping(names, events):
            async for event_id in self._ids_in(name):
                fresh.pop(event_id, None)
        if fresh:
            with suppress(Exists):  # the name holds a hash of the ids, so that file is this one
                await self._publish(list(fresh.values()))
        await self._connection.sync_folder(self._folder)  # also for a file that a killed process published

    async def _remove_leftovers(self, names: Sequence[str]) -> None:
        for name in names:
            found = re.fullmatch(rf"{re.escape(self._temporary_prefix)}(\d+)-\w+\.tmp", name)
            if found and (self._log_id or clock.now().timestamp() - int(found[1]) > _ABANDONED_AFTER):
                await self._connection.remove(self._path(name))

    def _overlapping(self, names: Sequence[str], events: Sequence[Event]) -> list[str]:
        if not self._log_id:
            return []
        positions = sorted(event.position for event in events)
        pattern = re.compile(rf"{re.escape(self._log_id)}-(\d+)-(\d+)-\w+\.jsonl\.gz")
        return [
            found[0]
            for found in map(pattern.fullmatch, names)
            if found and bisect_left(positions, int(found[1])) < bisect_left(positions, int(found[2]) + 1)
        ]

    async def _ids_in(self, name: str) -> AsyncIterator[str]:
        with tempfile.TemporaryFile() as copy:
            async for chunk in self._connection.read(self._path(name)):
                copy.write(chunk)
            copy.seek(0)
            try:
                with gzip.open(copy) as lines:
                    for line in lines:
                        yield json.loads(line)["id"]
            except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, KeyError, TypeError):
                where = self._connection.show(self._path(name))
                raise Unavailable(f"{where} is damaged. Remove it, and replay its positions.") from None

    async def _publish(self, events: Sequence[Event]) -> None:
        connection, final = self._connection, self._path(self._name_for(events))
        if connection.endpoint.atomic_write:
            await connection.write(final, _compressed(events))
            return
        if not connection.endpoint.can("rename"):
            raise Unavailable(f"files cannot appear whole in {connection.address}, which has no rename.")
        now = int(clock.now().timestamp())
        temporary = self._path(f"{self._temporary_prefix}{now}-{os.urandom(6).hex()}.tmp")
        sent = 0

        async def counted() -> AsyncIterator[bytes]:
            nonlocal sent
            async for chunk in _compressed(events):
                sent += len(chunk)
                yield chunk

        try:
            stored = await connection.write(temporary, counted())
            if stored not in (None, sent):
                raise Unavailable(
                    f"{connection.show(temporary)} has {stored:,} bytes, not the {sent:,} sent."
                )
            await connection.rename(temporary, final)
        except Exception:
            with suppress(EndpointError):  # the next try removes it
                await connection.remove(temporary)
            raise

    def _name_for(self, events: Sequence[Event]) -> str:
        content = _digest(" ".join(event.id for event in events))
        if not self._log_id:
            return f"worker-{events[0].time.astimezone(UTC):%H%M%S}-{content}.jsonl.gz"
        positions = [event.position for event in events]
        return f"{self._log_id}-{min(positions):012}-{max(positions):012}-{content}.jsonl.gz"

    def _path(self, name: str) -> str:
        return posixpath.join(self._folder, name)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def _compressed(events: Sequence[Event]) -> AsyncIterator[bytes]:
    packer, ready = zlib.compressobj(wbits=_GZIP), bytearray()
    for event in events:
        ready += packer.compress(portable_json(event.as_json()) + b"\n")
        if len(ready) >= _CHUNK:
            yield bytes(ready)
            ready.clear()
    yield bytes(ready) + packer.flush()
