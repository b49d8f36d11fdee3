"""Step 7: delete or archive the claim, or remember a file that stays."""

import posixpath

from ferrybus.endpoints import Entry
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import Replaced
from ferrybus.foundation.names import folder_of, path_below
from ferrybus.transfer.content.retaining import retain_if_needed
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import LookAgain
from ferrybus.transfer.record.disposal_events import file_kept
from ferrybus.transfer.record.fact import Fact
from ferrybus.transfer.record.state import Pickup, Remembered, ending_of
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.archiving import archive
from ferrybus.transfer.source.rechecks import plan_recheck
from ferrybus.transfer.source.rejecting import write_reason


async def remove_or_archive(
    run: Run, pickup: Pickup, entry: Entry | None, *, is_there: bool
) -> Remembered | None:
    """Returns what must still be remembered of the claim, or of its archived copy."""
    source = run.source_of(pickup)
    try:
        left = await _clear_away(run, pickup, source, entry) if is_there else None
    except Replaced as error:
        raise LookAgain(str(error)) from error
    await source.sync_folder(pickup.folder)
    if not pickup.archive:
        return left
    if pickup.rejected:
        await write_reason(run, pickup, source)
    return left or await _remember_archived(run, pickup, source, pickup.archive)


async def _clear_away(run: Run, pickup: Pickup, source: Connection, entry: Entry | None) -> Remembered | None:
    """Returns the claim, if it has to stay for now."""
    assert pickup.claim
    if pickup.archive and await archive(run, pickup, source):
        return None
    # One record cannot be both of the claim and of an archived copy that the source would take again.
    in_reach = pickup.archive and run.transfer.source.would_take(pickup.archive, run.macros)
    if not in_reach and (recheck := await plan_recheck(run, pickup, pickup.claim, "delete")):
        return _remembered(pickup, pickup.name, pickup.claim, pickup.version)._replace(recheck=recheck)
    await source.remove(pickup.claim, revision=(entry or pickup.version).revision)
    return None


async def keep(run: Run, pickup: Pickup) -> Fact:
    await retain_if_needed(run, pickup, None)
    file = _remembered(pickup, pickup.name, pickup.claim or pickup.path, pickup.version)
    if pickup.set_aside and not pickup.claim:
        message, ending = "set aside: it is not sent unless it changes", ending_of(pickup)
        file = file._replace(
            why="set_aside", ending=ending if ending in ("partial", "delivered", "declined") else ""
        )
        if (read := pickup.reading) and not read.settled and read.size == pickup.version.size:
            # Another file may have taken its place with the same size and time, so the next listing reads it once.
            file = file._replace(version=file.version._replace(identity="unsettled"))
    else:
        message = "the source is kept, and not sent again unless it changes"
        if pickup.has_gone and not pickup.set_aside:
            file = file._replace(recheck=await plan_recheck(run, pickup, file.path, "keep"))
    return file_kept(file, message)


async def _remember_archived(run: Run, pickup: Pickup, source: Connection, path: str) -> Remembered | None:
    """If it may yet grow, or has a name that the source also takes. That one must not be sent for ever."""
    configured = run.transfer.source
    in_reach = configured.would_take(path, run.macros)
    recheck = await plan_recheck(run, pickup, path, "remember" if in_reach else "forget")
    name, version = pickup.name, pickup.version
    if not recheck:
        if not in_reach or (entry := await source.find(path)) is None:
            return None
        version = Version.of(entry)
    if in_reach:
        subfolder = path_below(configured.locate(configured.settings.path, run.macros), folder_of(path))
        name = posixpath.join(subfolder or "", posixpath.basename(path))
    return _remembered(pickup, name, path, version)._replace(marker=None, recheck=recheck)


def _remembered(pickup: Pickup, name: str, path: str, version: Version) -> Remembered:
    sha256 = pickup.reading and pickup.reading.sha256
    marker = pickup.marker and pickup.marker.version
    file = Remembered(pickup.id, name, pickup.source["address"], path, version, sha256, "delivered", marker)
    return file._replace(checksum_file=pickup.checksum_file and pickup.checksum_file.version)
