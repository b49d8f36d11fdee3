"""One delivery that has yet to be staged: its bytes, and where the configuration sends them."""

import math
import posixpath
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from ferrybus.endpoints import EndpointError, Missing, Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import OWNER_WRITES, Permissions
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import MacroValues, expand_name
from ferrybus.transfer.content.payload import Payload
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import Destination
from ferrybus.transfer.destination.outcomes import Attempt
from ferrybus.transfer.record.state import Delivery, Method, Pickup, Staged

_LONG_AGO_NS = 315_705_600 * 10**9  # early in 1980, which FAT can still hold


class Shipment(NamedTuple):
    run: Run
    pickup: Pickup
    delivery: Delivery
    destination: Destination
    payload: Payload
    facts: Callable[[], dict[str, Any]]  # about the source, unless the log has them already
    replaces: str | None = None  # the path of the file that it overwrites

    @property
    def macros(self) -> MacroValues:
        assert self.pickup.naming, "a pickup is named before any work on it"
        values = self.run.transfer.macros(self.pickup.naming, self.payload.name)
        planned = self.delivery.planned
        return replace(values, guid=planned.guid, sequence=planned.sequence) if planned else values

    def target(self) -> tuple[str, str]:
        """Folder and whole path."""
        own = "" if self.pickup.bundle else posixpath.dirname(self.pickup.name)
        subfolder = posixpath.join(own, self.payload.folder)
        folder, name = self.destination.target(self.macros, subfolder.rstrip("/"))
        return folder, posixpath.normpath(posixpath.join(folder, name))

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
        return staged._replace(marker=self.marker_path(path), check_size=settings.check_size)

    def attempt(self, staged: Staged) -> Attempt:
        return Attempt(self.run, self.pickup, self.delivery, staged)

    async def keep_modified(self, path: str, witness: str | None = None) -> None:
        modified = self.pickup.version.modified_ns
        if not self.destination.settings.keep_modified or modified is None:
            return
        try:
            if witness:
                await self._age_witness(witness, modified)
            await self.destination.connection.set_modified(path, modified)
        except Passing:
            raise
        except EndpointError as refusal:
            message = f"goes without its modification time: {refusal}"
            await self.run.journal.record(self.pickup, "file.time_not_set", message, level="warning")

    async def _age_witness(self, witness: str, modified_ns: int) -> None:
        """A job that clears old files must not take a temporary file and leave its witness."""
        connection, times = self.destination.connection, self.run.witness_times
        async with self.run.lock_for(connection.address, witness):
            if modified_ns < times.get(witness, math.inf):
                oldest = min(modified_ns, _LONG_AGO_NS)
                with suppress(Missing):  # then it proves nothing
                    await connection.set_modified(witness, oldest)
                times[witness] = oldest

    def _named_after(self, path: str, pattern: str, folder: str, *, whole: bool = False) -> str:
        name = posixpath.basename(path)
        values = replace(self.macros, file_name=name.replace(".", "-") if whole else name)
        derived = posixpath.normpath(posixpath.join(folder, expand_name(pattern, values)))
        if derived.casefold() == path.casefold():
            raise FerrybusError(
                f"the pattern '{pattern}' gives the file's own name, {name}. Change the pattern."
            )
        return derived


async def require_size(connection: Connection, path: str, size: int, stored: int | None) -> None:
    if stored is None and connection.endpoint.exact_sizes:
        entry = await connection.peek(path)
        stored = entry.size if entry else None
    if stored not in (None, size):
        raise EndpointError(
            f"sent {size:,} bytes to {connection.show(path)}, but the server has {stored:,}. If this server "
            "converts files or reports wrong sizes, set 'check_size: false' on the destination."
        )
