"""Moving a source file to its archive. An archive never overwrites."""

import posixpath
from contextlib import aclosing, closing, suppress
from functools import partial

from ferrybus.endpoints import EndpointError, Exists, LoginFailed, Missing, Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import Replaced
from ferrybus.endpoints.permissions import Permissions
from ferrybus.foundation.names import folder_of, free_path
from ferrybus.transfer.content.payload import from_step
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.context import Run
from ferrybus.transfer.destination.shipment import require_size
from ferrybus.transfer.faults import LookAgain
from ferrybus.transfer.record.disposal_events import file_archiving
from ferrybus.transfer.record.state import Marker, Pickup
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.rejecting import reason_path


async def free_archive_path(pickup: Pickup, source: Connection) -> str | None:
    wanted = pickup.archive_wanted
    return wanted and await free_path(wanted, partial(_is_taken, source, pickup))


async def archive(run: Run, pickup: Pickup, source: Connection) -> bool:
    """Move the claim to the recorded path, or record another if another file has taken that one.

    False if it had to be copied, and is still there.
    """
    assert pickup.claim
    assert pickup.archive
    try:
        return await _move_or_copy(run, pickup, source, pickup.claim, pickup.archive)
    except Exists as error:
        await run.journal.commit(file_archiving(pickup, await free_archive_path(pickup, source)))
        raise LookAgain(str(error)) from error


async def dispose_of_marker(run: Run, pickup: Pickup, source: Connection, archived: str | None) -> None:
    """Only the very marker and checksum file that released the file: newer ones belong to a newer file."""
    for each in filter(None, (pickup.marker, pickup.checksum_file)):
        await _dispose_beside(run, pickup, source, each, archived)
        # Before the claim: a marker that a power cut brought back would release the next file unfinished.
        with suppress(Missing):  # its producer has cleared away the whole folder
            await source.sync_folder(folder_of(each.path))


async def _dispose_beside(
    run: Run, pickup: Pickup, source: Connection, file: Marker, archived: str | None
) -> None:
    path = file.path
    # Files that share a marker take turns, so that only one of them finds it.
    async with run.names.lock_for(source.address, path):
        entry = await source.find(path)
        if entry is None or Version.of(entry) != file.version:
            return
        if archived and folder_of(archived) != pickup.folder:
            wanted = posixpath.join(folder_of(archived), posixpath.basename(path))
            if await _move_or_copy(run, pickup, source, path, await free_path(wanted, source.peek)):
                return
        with suppress(Replaced):
            await source.remove(path, revision=entry.revision)


async def _is_taken(source: Connection, pickup: Pickup, path: str) -> object:
    taken = path in (pickup.path, pickup.archive) or await source.peek(path)
    return taken or (pickup.rejected and await source.peek(reason_path(path)))


async def _move_or_copy(run: Run, pickup: Pickup, source: Connection, path: str, target: str) -> bool:
    """Whether it was moved."""
    try:
        try:
            await source.rename(path, target)
        except Missing:
            await source.make_folder(folder_of(target))
            await source.rename(path, target)
    except (Passing, LoginFailed, Missing):
        raise
    except EndpointError as refusal:
        # Another file system. SFTP does not say so, so any refusal is worth a copy.
        taken = await source.peek(target)
        if taken is None:
            await _copy(run, pickup, source, path, target)
        elif not await _is_our_copy(source, path, target):
            raise Exists(str(refusal)) from refusal
        await source.sync_folder(folder_of(target))
        return False
    await source.sync_folder(folder_of(target))
    return True


async def _is_our_copy(source: Connection, path: str, target: str) -> bool:
    """The target was free when it went on record, so the same bytes there are from a try that was cut short."""
    with suppress(Missing):
        return await source.sha256(target) == await source.sha256(path)
    return False


async def _copy(run: Run, pickup: Pickup, source: Connection, path: str, target: str) -> None:
    """Copy, sync, rename. The temporary name is the same on each try, so the next one takes it over."""
    await source.make_folder(folder_of(target))
    temp = posixpath.join(folder_of(target), run.hidden.temporary(pickup.id, "0", "archive"))
    temp = target if source.endpoint.atomic_write else temp
    original = await source.peek(path)
    permissions = Permissions(original.mode if original else pickup.mode)
    if temp != target and await source.peek(temp):  # it may be read-only
        await source.remove(temp)
    # By way of this machine, because a server may allow only one open file or one session.
    with closing(Scratch(run.storage.scratch, run.check_stop)) as scratch:
        file = await scratch.take(pickup.file_name, source.read(path))
        try:
            async with aclosing(from_step(run, pickup, file).chunks()) as chunks:
                stored = await source.write(temp, chunks, replace=temp != target, permissions=permissions)
            await require_size(source, temp, file.size, stored)
            if temp != target:
                await _keep_time(source, temp, pickup.version.modified_ns)
                await source.rename(temp, target)
        except EndpointError:
            if temp != target:
                with suppress(EndpointError):
                    await source.remove(temp)
            raise


async def _keep_time(source: Connection, path: str, modified_ns: int | None) -> None:
    if modified_ns is not None:
        with suppress(EndpointError):
            await source.set_modified(path, modified_ns)
