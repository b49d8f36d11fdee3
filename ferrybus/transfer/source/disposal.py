"""Step 7: delete or archive the claim, or remember a file that stays."""

import posixpath
from typing import Any

from ferrybus.endpoints import Entry
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import Replaced
from ferrybus.foundation.names import folder_of, path_below
from ferrybus.transfer.actions.description import ending_of
from ferrybus.transfer.content.retaining import retain_if_needed
from ferrybus.transfer.context import LookAgain, Run
from ferrybus.transfer.record.state import Pickup, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.archiving import archive
from ferrybus.transfer.source.claiming import is_sent_file, record_replaced
from ferrybus.transfer.source.rechecks import plan_recheck
from ferrybus.transfer.source.rejecting import write_reason


async def dispose(run: Run, pickup: Pickup, *, just_claimed: bool) -> None:
    """Touches only the claim. Whatever now lies under the source's name is a new file."""
    assert pickup.claim
    source = run.source_of(pickup)
    entry = None if just_claimed else await source.find(pickup.claim)
    # Where the source cannot rename, the claim is the source's own name, and only a check protects it.
    if entry and pickup.claim == pickup.path and not await is_sent_file(run, pickup, pickup.path, entry):
        await record_replaced(run, pickup)
        return
    try:
        left = await _clear_away(run, pickup, source, entry, is_there=just_claimed or entry is not None)
    except Replaced as error:
        raise LookAgain(str(error)) from error
    await source.sync_folder(pickup.folder)
    if pickup.archive:
        if pickup.rejected:
            await write_reason(run, pickup, source)
        left = left or await _remember_archived(run, pickup, source, pickup.archive)
        message = f"the source is moved to {source.show(pickup.archive)}"
        data: dict[str, Any] = {
            "action": "rejected" if pickup.rejected else "archived",
            "path": pickup.archive,
        }
    else:
        message = "the source is deleted" + (
            " by a later run, in case it is still being written" if left else ""
        )
        data = {"action": "deleted"}
    data |= left.as_data() if left else {}
    await run.journal.record(pickup, "file.disposed", message, data, effect="snapshot" if left else "close")


async def _clear_away(
    run: Run, pickup: Pickup, source: Connection, entry: Entry | None, *, is_there: bool
) -> Remembered | None:
    """Returns the claim, if it has to stay for now."""
    assert pickup.claim
    if not is_there or (pickup.archive and await archive(run, pickup, source)):
        return None
    # One record cannot be both of the claim and of an archived copy that the source would take again.
    in_reach = pickup.archive and run.transfer.source.would_take(pickup.archive, run.macros)
    if not in_reach and (recheck := await plan_recheck(run, pickup, pickup.claim, "delete")):
        return _remembered(pickup, pickup.name, pickup.claim, pickup.version)._replace(recheck=recheck)
    await source.remove(pickup.claim, revision=(entry or pickup.version).revision)
    return None


async def keep(run: Run, pickup: Pickup) -> None:
    await retain_if_needed(run, pickup, None)
    file = _remembered(pickup, pickup.name, pickup.claim or pickup.path, pickup.version)
    if pickup.set_aside and not pickup.claim:
        message, ending = "set aside: it is not sent unless it changes", ending_of(pickup)
        file = file._replace(why="set_aside", ending=ending if ending in ("partial", "delivered") else "")
    else:
        message = "the source is kept, and not sent again unless it changes"
        if pickup.has_gone and not pickup.set_aside:
            file = file._replace(recheck=await plan_recheck(run, pickup, file.path, "keep"))
    await run.journal.record(pickup, "file.kept", message, file.as_data(), effect="snapshot")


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
