"""One delivery that has yet to be staged: its bytes, and where the configuration sends them."""

import math
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, Self

from ferrybus.endpoints import EndpointError, Missing, Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import OWNER_WRITES, Permissions
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.globs import composed
from ferrybus.foundation.macros import MacroValues, expand_name
from ferrybus.foundation.values import MissingValue
from ferrybus.processing_steps import File
from ferrybus.transfer.content.payload import Payload, from_plan, from_step
from ferrybus.transfer.content.reading import SourceReader
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination, with_defaults
from ferrybus.transfer.record.delivery_events import file_time_not_set
from ferrybus.transfer.record.fact import SourceRead
from ferrybus.transfer.record.reply_events import Question
from ferrybus.transfer.record.state import Delivery, Method, Pickup, Staged, output_of

_LONG_AGO_NS = 315_705_600 * 10**9  # early in 1980, which FAT can still hold


class Shipment(NamedTuple):
    run: Run
    pickup: Pickup
    delivery: Delivery
    destination: Destination
    payload: Payload
    reader: SourceReader | None = None  # unless the log already has what reading the source has shown
    replaces: str | None = None  # the path of the file that it overwrites

    @classmethod
    def from_plan(cls, run: Run, pickup: Pickup, delivery: Delivery, at_hand: Mapping[str, File]) -> Self:
        """`at_hand` saves reading the stored copy. It has what this try has stored, by the output's number."""
        assert delivery.planned
        assert not delivery.planned.awaits_steps, "these bytes are not what is to go"
        destination = run.destination_of(pickup, delivery)
        payload, file = from_plan(run, pickup, delivery.planned), at_hand.get(output_of(delivery.key))
        if file and file.sha256 == delivery.planned.sha256:
            payload = payload._replace(chunks=from_step(run, pickup, file).chunks)
        return cls(run, pickup, delivery, destination, payload)

    @property
    def source_read(self) -> SourceRead | None:
        return self.reader.read if self.reader else None

    @property
    def macros(self) -> MacroValues:
        assert self.pickup.naming, "a pickup is named before any work on it"
        transfer, planned = self.run.transfer, self.delivery.planned
        values = with_defaults(self.payload.values, [*transfer.steps, *self.destination.steps])
        macros = transfer.macros(self.pickup.naming, self.payload.name, values)
        return replace(macros, guid=planned.guid, sequence=planned.sequence) if planned else macros

    def target(self) -> tuple[str, str]:
        """Folder and whole path."""
        own = "" if self.pickup.bundle else posixpath.dirname(self.pickup.name)
        subfolder = posixpath.join(own, self.payload.folder)
        folder, name = self.destination.target(self.macros, subfolder.rstrip("/"))
        return folder, posixpath.normpath(posixpath.join(folder, name))

    def question(self) -> dict[str, Any] | None:
        """What it is to await. Raises MissingValue, as a file without its key could never be answered."""
        run, route = self.run, self.destination.route
        if not (reply := route.settings.reply or run.transfer.settings.reply):
            return None
        if key := composed(self.macros.values.get(reply.key, "")):
            where = route.name, self.destination.member
            return Question(reply.fetcher, *where, reply.key, key, reply.within, reply.remember)._asdict()
        if self.pickup.bundle == "set" and run.transfer.source.is_manifest(self.payload.name, run.macros):
            return None
        raise MissingValue(
            f"it has no value for '{reply.key}', by which its reply is matched. Check how that is extracted."
        )

    def measure(self) -> tuple[int, str]:
        measured = self.payload.measure()
        if measured is None:
            raise FerrybusError("the endpoint returned from write() without taking the whole file.")
        return measured

    def permissions(self) -> Permissions:
        mode, settings = self.payload.mode, self.destination.settings
        if mode and settings.if_exists == "append":  # the next file is to be added to this one
            mode |= OWNER_WRITES
        return Permissions(mode, self.replaces, settings.mode)

    def marker_path(self, path: str) -> str | None:
        pattern = self.destination.settings.marker
        return pattern and self._named_after(path, pattern, posixpath.dirname(path))

    def temporary_paths(self, folder: str, path: str, attempt: str) -> tuple[str, str | None]:
        """For the file, and for its marker if it has one."""
        pattern, marker = self.destination.settings.temp_name, self.marker_path(path)
        if pattern:
            temp = self._named_after(path, pattern, folder)
            return temp, marker and self._named_after(f"{marker}-marker", pattern, folder, whole=True)
        name = self.run.hidden.temporary
        return (
            posixpath.join(folder, name(self.pickup.id, attempt)),
            marker and posixpath.join(folder, name(self.pickup.id, attempt, "marker")),
        )

    def staged(self, method: Method, path: str, attempt: str, size: int, sha256: str) -> Staged:
        settings, endpoint = self.destination.settings, self.destination.connection.record()
        staged = Staged(method, endpoint, path, size, sha256, settings.if_exists, attempt)
        marker, values = self.marker_path(path), self.payload.values
        return staged._replace(
            marker=marker, check_size=settings.check_size, values=values, question=self.question()
        )

    def _named_after(self, path: str, pattern: str, folder: str, *, whole: bool = False) -> str:
        name = posixpath.basename(path)
        values = replace(self.macros, file_name=name.replace(".", "-") if whole else name)
        derived = posixpath.normpath(posixpath.join(folder, expand_name(pattern, values)))
        if derived.casefold() == path.casefold():
            raise FerrybusError(
                f"the pattern '{pattern}' gives the file's own name, {name}. Change the pattern."
            )
        return derived


async def keep_modified(
    run: Run, pickup: Pickup, destination: Destination, path: str, witness: str | None = None
) -> None:
    modified = pickup.version.modified_ns
    if not destination.settings.keep_modified or modified is None:
        return
    try:
        if witness:
            await _age_witness(run, destination.connection, witness, modified)
        await destination.connection.set_modified(path, modified)
    except Passing:
        raise
    except EndpointError as refusal:
        await run.journal.commit(file_time_not_set(pickup, str(refusal)))


async def _age_witness(run: Run, connection: Connection, witness: str, modified_ns: int) -> None:
    """A job that clears old files must not take a temporary file and leave its witness."""
    async with run.names.lock_for(connection.address, witness):
        if modified_ns < run.witness_times.get(witness, math.inf):
            oldest = min(modified_ns, _LONG_AGO_NS)
            with suppress(Missing):  # then it proves nothing
                await connection.set_modified(witness, oldest)
            run.witness_times[witness] = oldest


async def require_size(connection: Connection, path: str, size: int, stored: int | None) -> None:
    if stored is None and connection.endpoint.exact_sizes:
        entry = await connection.peek(path)
        stored = entry.size if entry else None
    if stored not in (None, size):
        raise EndpointError(
            f"sent {size:,} bytes to {connection.show(path)}, but the server has {stored:,}. If this server "
            "converts files or reports wrong sizes, set 'check_size: false' on the destination."
        )
