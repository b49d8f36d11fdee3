"""Delivery to a destination that can rename: upload under a hidden name, then rename."""

import posixpath
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from ferrybus.bus.store import LogError, Superseded
from ferrybus.endpoints import Denied, EndpointError, Exists, LoginFailed, Missing, Passing, Unsupported
from ferrybus.endpoints.permissions import Permissions
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.destination import uploading
from ferrybus.transfer.destination.folders import Folder, next_free
from ferrybus.transfer.destination.publisher import Publisher
from ferrybus.transfer.destination.shipment import Shipment, keep_modified, require_size
from ferrybus.transfer.faults import NameTaken, caused_by
from ferrybus.transfer.record.delivery_events import file_withdrawn
from ferrybus.transfer.record.state import Staged
from ferrybus.transfer.recovery import Finding


@asynccontextmanager
async def staging(
    shipment: Shipment, folder: Folder, witness: str | None, path: str
) -> AsyncIterator[Staged]:
    """Step 3. The temporary files are removed again if the block fails to record them as staged."""
    run, connection, settings = shipment.run, folder.connection, shipment.destination.settings
    attempt = run.hidden.new_attempt()
    temp, marker_temp = shipment.temporary_paths(folder.path, path, attempt)
    temporary = [temp, marker_temp] if marker_temp else [temp]
    folder.untidy |= shipment.delivery.upload is not None
    present = await uploading.begin(shipment, temporary, witness, listable=folder.names is not None)
    try:
        stored = await uploading.upload(shipment, temp, present)
        await folder.require_other_than_source()
        size, sha256 = shipment.measure()
        if settings.check_size:
            await require_size(connection, temp, size, stored)
        if marker_temp:
            await connection.write_empty(marker_temp, permissions=Permissions(exact=settings.mode))
        await keep_modified(run, shipment.pickup, shipment.destination, temp, witness)
        await connection.sync_folder(folder.path)
        staged = shipment.staged("rename", path, attempt, size, sha256)
        yield staged._replace(temp=temp, witness=witness, marker_temp=marker_temp)
    except Exception as error:
        folder.untidy = True
        await _clean_up_after(error, shipment, temporary)
        raise


async def _clean_up_after(error: Exception, shipment: Shipment, temporary: list[str]) -> None:
    run, pickup, delivery = shipment.run, shipment.pickup, shipment.delivery
    # Only a refused commit is known to have staged nothing, and a name on record may now be the successor's.
    if isinstance(error, LogError) and (delivery.upload or not isinstance(error, Superseded)):
        return
    if isinstance(error, Passing | LoginFailed) or uploading.is_worth_keeping(run, delivery):
        return
    with suppress(EndpointError):  # then the next try, or the sweep at the end of the run, gets them
        if delivery.upload is None:
            for path in temporary:
                await shipment.destination.connection.remove(path)
        elif isinstance(error, Exists):  # someone else's file, so not ours to remove
            await run.journal.commit(file_withdrawn(pickup, delivery))
        else:
            await uploading.clear(run, pickup, delivery)


class ByRename(Publisher):
    @property
    def _temp(self) -> str:
        assert self.staged.temp
        return self.staged.temp

    @property
    def _aside(self) -> str:
        name = self.run.hidden.temporary(self.pickup.id, self.staged.attempt, "old")
        return posixpath.join(folder_of(self._temp), name)

    async def publish(self, found: Finding) -> Finding:
        first_try = found.what == "staged"
        try:
            if self.staged.if_exists == "overwrite":
                await self._rename_over(first_try=first_try)
            else:
                await self.connection.rename(self._temp, self.staged.path)
        except (Passing, LoginFailed):
            raise
        except EndpointError as refusal:
            if not first_try and await self._is_temp_known_absent():
                return await self.look()  # an earlier rename, still under way, got there first
            return self._refused(refusal, never_published=first_try and not isinstance(refusal, Missing))
        return Finding("published")

    async def look(self) -> Finding:
        """The order of the looks matters: temporary name, final name, witness."""
        staged, connection = self.staged, self.connection
        try:
            temp = await connection.find(self._temp)
        except Denied:
            return Finding("unseen")
        # An identical file that we are to overwrite proves nothing while the temporary file is there.
        if not (temp and staged.if_exists == "overwrite") and await self._holds_our_bytes():
            return Finding("linked" if temp else "ours")
        if temp:
            if staged.check_size and connection.endpoint.exact_sizes and temp.size not in (None, staged.size):
                return Finding("unpublishable", "the server has lost part of the staged file")
            return Finding("temporary")
        if staged.witness and await connection.find(staged.witness):
            return Finding("witness")
        why = (
            "something clears hidden files there"
            if staged.witness
            else "the destination has 'witness: false'"
        )
        return Finding("unclear", f"its temporary file is gone and {self.where} is not ours, but {why}")

    async def finish(self, found: Finding) -> None:
        staged, connection = self.staged, self.connection
        if found.what == "linked":
            await connection.remove(self._temp)
        if found.what != "published" and staged.if_exists == "overwrite":
            with suppress(Denied, Unsupported):
                await connection.remove(self._aside)
        if staged.marker and staged.marker_temp:
            # Staged like the file itself, so that it too appears exactly once, and never before the file.
            await connection.sync_folder(folder_of(staged.path))
            try:
                with suppress(Missing):
                    await connection.rename(staged.marker_temp, staged.marker)
            except Exists:
                await connection.remove(staged.marker_temp)
        await super().finish(found)

    async def under_next_number(self) -> Staged:
        staged, connection = self.staged, self.connection
        return staged._replace(
            path=await next_free(self.run, connection.address, staged.path, connection.peek)
        )

    def _refused(self, refusal: EndpointError, *, never_published: bool) -> Finding:
        # A marker's name follows the file's, so with one it starts over.
        if isinstance(refusal, Exists) and self.staged.if_exists == "number" and not self.staged.marker:
            return Finding("name_taken", never_published=never_published)
        hint = " If this server does not allow renames, set 'publish: direct' on the destination."
        error = (
            NameTaken(str(refusal))
            if isinstance(refusal, Exists | Missing)
            else EndpointError(f"{refusal}.{hint if isinstance(refusal, Denied | Unsupported) else ''}")
        )
        return Finding("unpublishable", str(refusal), 0, never_published, caused_by(refusal, error))

    async def _rename_over(self, *, first_try: bool) -> None:
        connection, temp, final, aside = self.connection, self._temp, self.staged.path, self._aside
        with suppress(Unsupported, Denied):
            return await connection.rename(temp, final, replace=True)
        # No replacing rename: move the old file aside, rename, and only then drop the old one.
        moved = not first_try
        try:
            try:
                await connection.rename(temp, final)
            except Exists:
                if (old := await connection.peek(final)) and old.kind == "folder":
                    raise
                if moved:
                    await connection.remove(aside)
                moved = True
                with suppress(Missing):
                    await connection.rename(final, aside)
                await connection.rename(temp, final)
        except EndpointError as refusal:
            if moved and not isinstance(refusal, Passing):
                with suppress(Missing, Exists, Denied, Unsupported):
                    await connection.rename(aside, final)
            raise
        if moved:
            with suppress(Denied, Unsupported):
                await connection.remove(aside)
        return None

    async def _holds_our_bytes(self) -> bool:
        staged, connection = self.staged, self.connection
        with suppress(Missing, Denied):
            final = await connection.find(staged.path)
            if (
                final
                and final.kind == "file"
                and (final.size in (None, staged.size) or not connection.endpoint.exact_sizes)
            ):
                return await connection.sha256(staged.path, size=final.size) == staged.sha256
        return False

    async def _is_temp_known_absent(self) -> bool:
        with suppress(Denied):
            return await self.connection.find(self._temp) is None
        return False
