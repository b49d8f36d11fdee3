"""Step 7: delete or archive the claim, or remember a file that stays."""

import posixpath
from typing import Any

from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import Replaced
from ferrybus.foundation.names import folder_of
from ferrybus.transfer.archiving import archive
from ferrybus.transfer.claiming import is_sent_file, record_replaced
from ferrybus.transfer.context import LookAgain, Run
from ferrybus.transfer.definition import path_below
from ferrybus.transfer.rejecting import write_reason
from ferrybus.transfer.retaining import retain_if_needed
from ferrybus.transfer.state import Pickup, Remembered
from ferrybus.transfer.version import Version


async def dispose(run: Run, pickup: Pickup, *, just_claimed: bool) -> None:
    """Touches only the claim. Whatever now lies under the source's name is a new file."""
    assert pickup.claim
    source = run.source_of(pickup)
    entry = None if just_claimed else await source.find(pickup.claim)
    # Where the source cannot rename, the claim is the source's own name, and only a check protects it.
    if entry and pickup.claim == pickup.path and not await is_sent_file(run, pickup, pickup.path, entry):
        await record_replaced(run, pickup)
        return
    revision = (entry or pickup.version).revision
    try:
        if pickup.archive and (just_claimed or entry):
            await archive(run, pickup, source, revision)
        elif just_claimed or entry:
            await source.remove(pickup.claim, revision=revision)
    except Replaced as error:
        raise LookAgain(str(error)) from error
    await source.sync_folder(pickup.folder)
    if not pickup.archive:
        await run.journal.record(
            pickup, "file.disposed", "the source is deleted", {"action": "deleted"}, effect="close"
        )
        return
    if pickup.rejected:
        await write_reason(run, pickup, source)
    remembered = await _remember_if_in_reach(run, pickup, source, pickup.archive)
    await run.journal.record(
        pickup,
        "file.disposed",
        f"the source is moved to {source.show(pickup.archive)}",
        {"action": "rejected" if pickup.rejected else "archived", "path": pickup.archive} | remembered,
        effect="snapshot" if remembered else "close",
    )


async def keep(run: Run, pickup: Pickup) -> None:
    await retain_if_needed(run, pickup, None)
    file = _remembered(pickup, pickup.name, pickup.claim or pickup.path, pickup.version)
    if pickup.set_aside and not pickup.claim:
        message, file = "set aside: it is not sent unless it changes", file._replace(why="set_aside")
    else:
        message = "the source is kept, and not sent again unless it changes"
    await run.journal.record(pickup, "file.kept", message, file.as_data(), effect="snapshot")


async def _remember_if_in_reach(run: Run, pickup: Pickup, source: Connection, path: str) -> dict[str, Any]:
    """A file renamed to a name that the source also takes must not be sent for ever."""
    configured = run.transfer.source
    if not configured.would_take(path, run.macros) or (entry := await source.find(path)) is None:
        return {}
    subfolder = path_below(configured.locate(configured.settings.path, run.macros), folder_of(path))
    name = posixpath.join(subfolder or "", posixpath.basename(path))
    return _remembered(pickup, name, path, Version.of(entry))._replace(marker=None).as_data()


def _remembered(pickup: Pickup, name: str, path: str, version: Version) -> Remembered:
    sha256 = pickup.reading and pickup.reading.sha256
    marker = pickup.marker and pickup.marker.version
    file = Remembered(pickup.id, name, pickup.source["address"], path, version, sha256, "delivered", marker)
    return file._replace(checksum_file=pickup.checksum_file and pickup.checksum_file.version)
