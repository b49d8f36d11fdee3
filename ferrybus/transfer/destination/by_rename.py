"""Steps 3 and 4 on a destination that can rename, and their recovery."""

import posixpath
from contextlib import suppress

from ferrybus.bus.store import LogError, Superseded
from ferrybus.endpoints import Denied, EndpointError, Exists, LoginFailed, Missing, Passing, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.permissions import Permissions
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.context import NameTaken, free_path
from ferrybus.transfer.destination import uploading
from ferrybus.transfer.destination.folders import Folder
from ferrybus.transfer.destination.outcomes import Attempt, doubt, record_delivered, withdraw
from ferrybus.transfer.destination.shipment import Shipment, require_size
from ferrybus.transfer.holds import why_late
from ferrybus.transfer.record.state import Staged


async def stage(shipment: Shipment, temp_folder: Folder, witness: str | None, path: str) -> Attempt:
    """Step 3, and the commit that opens step 4."""
    run, connection = shipment.run, temp_folder.connection
    settings = shipment.destination.settings
    attempt_id = run.hidden.new_attempt()
    temp, marker_temp = shipment.temporary_paths(temp_folder.path, path, attempt_id)
    temporary = [temp, marker_temp] if marker_temp else [temp]
    temp_folder.untidy |= shipment.delivery.upload is not None
    present = await uploading.begin(shipment, temporary, witness, listable=temp_folder.names is not None)
    try:
        stored = await uploading.upload(shipment, temp, present)
        await temp_folder.require_other_than_source()
        size, sha256 = shipment.measure()
        if settings.check_size:
            await require_size(connection, temp, size, stored)
        if marker_temp:
            await connection.write_empty(marker_temp, permissions=Permissions(exact=settings.mode))
        await shipment.keep_modified(temp, witness)
        await connection.sync_folder(temp_folder.path)
        staged = shipment.staged("rename", path, attempt_id, size, sha256)
        attempt = shipment.attempt(staged._replace(temp=temp, witness=witness, marker_temp=marker_temp))
        await attempt.record_staged(**shipment.facts())
    except Exception as error:
        temp_folder.untidy = True
        await _clean_up_after(error, shipment, temporary)
        raise
    return attempt


async def publish(attempt: Attempt, *, first_try: bool) -> None:
    """Step 4. `first_try` says that this run staged the file, and has sent no rename for it yet."""
    staged, connection = attempt.staged, attempt.connection
    assert staged.temp
    try:
        if staged.if_exists == "overwrite":
            await _rename_over(attempt, staged.temp, first_try=first_try)
        else:
            await connection.rename(staged.temp, staged.path)
    except (Passing, LoginFailed):
        raise
    except EndpointError as refusal:
        if not first_try and await _is_known_absent(connection, staged.temp):
            return await settle(attempt)  # an earlier rename, still under way, got there first
        if isinstance(refusal, Exists) and staged.if_exists == "number":
            return await _publish_under_next_number(attempt, first_try=first_try)
        await withdraw(attempt, str(refusal), never_published=first_try and not isinstance(refusal, Missing))
        if attempt.delivery.state == "in_doubt":
            return None
        if isinstance(refusal, Exists | Missing):
            raise NameTaken(str(refusal)) from refusal
        hint = " If this server does not allow renames, set 'publish: direct' on the destination."
        raise EndpointError(
            f"{refusal}.{hint if isinstance(refusal, Denied | Unsupported) else ''}"
        ) from refusal
    return await _finish(attempt)


async def settle(attempt: Attempt) -> None:
    """Recovery's table for a staged file. The order of the looks matters: temporary name, then witness."""
    staged, connection = attempt.staged, attempt.connection
    assert staged.temp
    try:
        temp = await connection.find(staged.temp)
    except Denied:
        return await publish(attempt, first_try=False)  # the rename itself will tell
    # An identical file that we are to overwrite proves nothing while the temporary file is there.
    if not (temp and staged.if_exists == "overwrite") and await _holds_our_bytes(connection, staged):
        if temp:  # a rename by link and unlink that got half way
            await connection.remove(staged.temp)
        return await _finish(attempt, recovered=True)
    if temp:
        if staged.check_size and connection.endpoint.exact_sizes and temp.size not in (None, staged.size):
            return await withdraw(
                attempt, "the server has lost part of the staged file", never_published=False
            )
        if late := why_late(attempt.run, attempt.pickup):
            return await withdraw(attempt, late, never_published=False)
        return await publish(attempt, first_try=False)
    if staged.witness and await connection.find(staged.witness):
        return await _finish(attempt, recovered=True, inferred=True)
    why = "something clears hidden files there" if staged.witness else "the destination has 'witness: false'"
    return await doubt(
        attempt, f"its temporary file is gone and {connection.show(staged.path)} is not ours, but {why}"
    )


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
            await uploading.record_cleared(run, pickup, delivery)
        else:
            await uploading.clear(run, pickup, delivery)


async def _finish(attempt: Attempt, *, recovered: bool = False, inferred: bool = False) -> None:
    staged, connection = attempt.staged, attempt.connection
    if recovered and staged.if_exists == "overwrite":
        with suppress(Denied, Unsupported):
            await connection.remove(_aside_path(attempt))
    if staged.marker and staged.marker_temp:
        # Staged like the file itself, so that it too appears exactly once, and never before the file.
        await connection.sync_folder(folder_of(staged.path))
        try:
            with suppress(Missing):
                await connection.rename(staged.marker_temp, staged.marker)
        except Exists:
            await connection.remove(staged.marker_temp)
    await record_delivered(attempt, inferred=inferred)


async def _rename_over(attempt: Attempt, temp: str, *, first_try: bool) -> None:
    connection, final, aside = attempt.connection, attempt.staged.path, _aside_path(attempt)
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


def _aside_path(attempt: Attempt) -> str:
    name = attempt.run.hidden.temporary(attempt.pickup.id, attempt.staged.attempt, "old")
    return posixpath.join(folder_of(attempt.staged.temp or ""), name)


async def _publish_under_next_number(attempt: Attempt, *, first_try: bool) -> None:
    staged, connection = attempt.staged, attempt.connection

    async def is_taken(path: str) -> object:
        return (
            path == staged.path
            or attempt.run.user_of(connection.address, path)
            or await connection.peek(path)
        )

    if staged.marker:  # its name follows the file's, so start over
        await withdraw(attempt, f"{staged.path} is taken", never_published=first_try)
        raise NameTaken(f"{connection.show(staged.path)} is taken")
    renamed = attempt._replace(staged=staged._replace(path=await free_path(staged.path, is_taken)))
    await renamed.record_staged()
    await publish(renamed, first_try=first_try)


async def _holds_our_bytes(connection: Connection, staged: Staged) -> bool:
    with suppress(Missing, Denied):
        final = await connection.find(staged.path)
        if (
            final
            and final.kind == "file"
            and (final.size in (None, staged.size) or not connection.endpoint.exact_sizes)
        ):
            return await connection.sha256(staged.path, size=final.size) == staged.sha256
    return False


async def _is_known_absent(connection: Connection, path: str) -> bool:
    with suppress(Denied):
        return await connection.find(path) is None
    return False
