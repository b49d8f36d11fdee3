"""Step 6: take the delivered file away from under its name, so that no newer file can be mistaken for it."""

import time
from collections.abc import Sequence
from contextlib import aclosing, suppress
from copy import copy
from datetime import datetime
from typing import NamedTuple

from ferrybus.endpoints import Denied, Entry, Missing, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.names import name_of
from ferrybus.transfer import hidden_names
from ferrybus.transfer.content.reading import SourceReader, is_same_file
from ferrybus.transfer.context import Run
from ferrybus.transfer.faults import LookAgain, SourceChanged
from ferrybus.transfer.hidden_names import FIRST_CLAIM
from ferrybus.transfer.record.fact import Fact, SourceRead
from ferrybus.transfer.record.intake_events import file_relocated
from ferrybus.transfer.record.state import Pickup
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.archiving import dispose_of_marker
from ferrybus.transfer.source.intake import caught
from ferrybus.transfer.source.listing import join
from ferrybus.transfer.source.rechecks import hold_if_grown, server_clock


class Claim(NamedTuple):
    sent: str | None  # where the file that was sent lies now
    newer: Sequence[str] = ()  # or else the claims that hold newer files


def looks_unchanged(pickup: Pickup, entry: Entry) -> bool:
    return entry.kind == "file" and Version.of(entry).looks_like(pickup.version)


async def claim(run: Run, pickup: Pickup, entry: Entry, attempt: str) -> Claim:
    """Rename the source, which `entry` has just shown, and see what the rename has caught."""
    source = run.source_of(pickup)
    # Before the file: once the name is free, the producer may write the next file and its marker.
    await remove_marker(run, pickup)
    try:
        path = await _rename_if_possible(source, pickup.path, _claim_path(run, pickup, attempt))
    except Missing as error:
        raise LookAgain(str(error)) from error
    syncing = None
    if path == pickup.path and await _was_old_when_read(run, pickup, path, entry):
        has_just_looked = attempt == FIRST_CLAIM and not (pickup.marker or pickup.checksum_file)
        if has_just_looked and Version.of(entry) == pickup.version:
            return Claim(path)
    elif path == pickup.path:
        await _outwait_tick(run, pickup)
    elif source.is_remote:  # these two need only the rename, so they share a round trip with the look
        syncing = run.on_the_side(source.sync_folder(pickup.folder))
        if pickup.reading and not pickup.reading.settled:
            server_clock(run, pickup, source)
    claimed = await source.find(path)
    if claimed is None:
        if path != pickup.path and source.is_remote:
            raise _out_of_sight(source, path)
        raise LookAgain(f"{source.show(path)} went away while it was being claimed")
    if syncing:
        await syncing
    # The rename itself changes the revision, so the one from just before it counts.
    known = (
        pickup.version._replace(revision=claimed.revision) if Version.of(entry) == pickup.version else None
    )
    if not await is_sent_file(run, pickup, path, claimed, known):
        earlier = None if attempt == FIRST_CLAIM else await find_earlier(run, pickup)
        return earlier or Claim(None, [path])
    if not syncing:
        await source.sync_folder(pickup.folder)
    return Claim(path)


async def find_earlier(run: Run, pickup: Pickup) -> Claim | None:
    """What lies under the names that any run may have given to this source."""
    source = run.source_of(pickup)
    paths = [_claim_path(run, pickup, attempt) for attempt in (FIRST_CLAIM, *pickup.claim_attempts)]
    found = [(path, entry) for path in paths if (entry := await source.find(path))]
    for path, entry in found:
        if await is_sent_file(run, pickup, path, entry):
            await source.sync_folder(pickup.folder)
            return Claim(path)
    return Claim(None, [path for path, _ in found]) if found else None


async def read_if_unread(run: Run, pickup: Pickup) -> SourceRead | None:
    """A held file may be dropped unread. Its hash must be on record, since the claim may give it a new time."""
    if pickup.reading:
        return None
    reader = SourceReader(run, pickup)
    try:
        async with aclosing(reader.chunks()) as chunks:
            async for _ in chunks:
                pass
    except SourceChanged as error:
        raise LookAgain(str(error)) from error
    except Denied:
        return None
    return reader.read


async def claim_before_reading(run: Run, pickup: Pickup) -> None:
    """For `claim_first`. If the process dies after the rename, the next listing finds a claim of this pickup."""
    if hidden_names.parse(name_of(pickup.path)):
        return
    source, path = run.source_of(pickup), _claim_path(run, pickup, run.hidden.early_claim)
    await dispose_of_marker(run, pickup, source, run.after_for(pickup).get("path"))
    before = await source.peek(pickup.path)
    is_ours = False
    with suppress(Missing):
        if await source.peek(path) is None and await _rename_if_possible(source, pickup.path, path) != path:
            raise FerrybusError(f"{source.show(pickup.path)} cannot be renamed, which 'claim_first' needs.")
        is_ours = True
    entry = await source.find(path)
    if entry is None:
        raise _out_of_sight(source, path) if is_ours else SourceChanged("someone else took it first")
    await source.sync_folder(pickup.folder)
    was_as_listed = before is not None and Version.of(before) == pickup.version
    await record_early_claim(run, pickup, path, entry, may_have_new_time=was_as_listed and source.is_remote)


def _out_of_sight(source: Connection, path: str) -> FerrybusError:
    return FerrybusError(
        f"it was renamed to {source.show(path)}, which cannot be found. If the server hides names that start"
        " with a dot, ask its owner to show them, and to look for this file."
    )


async def record_early_claim(
    run: Run, pickup: Pickup, path: str, entry: Entry, *, may_have_new_time: bool = False
) -> None:
    # If another file was caught, the old version stays on record, and the reading then notices the change.
    is_same = entry.size == pickup.version.size and (
        may_have_new_time or entry.modified_ns == pickup.version.modified_ns
    )
    version = Version.of(entry) if is_same else pickup.version
    await run.journal.commit(file_relocated(pickup, "claimed before reading", pickup.source, path, version))


async def is_sent_file(
    run: Run, pickup: Pickup, path: str, entry: Entry, known: Version | None = None
) -> bool:
    if pickup.reading is None:  # dropped, and not readable, so there is no hash to compare
        return Version.of(entry).looks_like(pickup.version)
    source = run.source_of(pickup)
    if path != pickup.path and entry.modified_ns != pickup.version.modified_ns:
        # A server that renames by copying gives the file a new time, so only the hash can tell.
        known = pickup.version._replace(modified_ns=entry.modified_ns)
        return await is_same_file(source, path, entry, known, pickup.reading.sha256, settled=False)
    settled = pickup.reading.settled or await _was_old_when_read(run, pickup, path, entry)
    return await is_same_file(
        source, path, entry, known or pickup.version, pickup.reading.sha256, settled=settled
    )


async def take_up_newer(run: Run, pickup: Pickup, paths: Sequence[str]) -> list[Fact]:
    """A newer file under a claim's name needs a stream now, as does one that is the sent file grown longer."""
    source, newer = run.source_of(pickup), []
    for path in paths:
        holds = await hold_if_grown(run, pickup, path, await source.peek(path))
        if holds or path != pickup.path:
            newer += caught(run, pickup, path, holds)
    return newer


async def remove_marker(run: Run, pickup: Pickup) -> None:
    """After its own early claim the marker has gone, and one that looks the same is the next file's."""
    source, name = run.source_of(pickup), hidden_names.parse(name_of(pickup.path))
    if not (name and name.pickup == pickup.id and name.attempt.startswith(hidden_names.EARLY_CLAIM)):
        await dispose_of_marker(
            run, await _with_finished_marker(pickup, source), source, pickup.archive_wanted
        )


async def _with_finished_marker(pickup: Pickup, source: Connection) -> Pickup:
    """A watch sees a marker the moment it is created. Left behind, it would release the next file too early."""
    marker = pickup.marker
    if marker is None or marker.version.identity is None or not (entry := await source.find(marker.path)):
        return pickup
    was, now = marker.version, Version.of(entry)
    filled = (now.size or 0) > (was.size or 0)
    touched_anew = (now.modified_ns or 0) > (was.modified_ns or 0) and not filled
    if now == was or now.identity != was.identity or touched_anew:
        return pickup
    file = await source.find(pickup.path)  # if that has changed as well, the marker may be the newer file's
    if file and Version.of(file) == pickup.version:
        pickup = copy(pickup)
        pickup.marker = marker._replace(version=now)
    return pickup


async def _rename_if_possible(source: Connection, path: str, claim_path: str) -> str:
    # OpenSSH's plain rename is link, then unlink, which destroys a file that arrives in between.
    for replace in (True, False):
        with suppress(Unsupported, Denied):
            await source.rename(path, claim_path, replace=replace)
            return claim_path
    return path


async def _outwait_tick(run: Run, pickup: Pickup) -> None:
    """Without a claim, only its time can tell the next file of this name and content from this one."""
    version, now = pickup.version, clock.now().timestamp()
    # No server's clock is a day out, so an older time cannot be given to a new file by chance.
    if pickup.naming and version.modified_ns and abs(now - version.modified_ns / 1e9) < 86400:
        waited = now - datetime.fromisoformat(pickup.naming.time).timestamp()
        if waited < version.tick and not (pickup.reading and pickup.reading.settled):
            await run.pause(version.tick - max(waited, 0))


async def _was_old_when_read(run: Run, pickup: Pickup, path: str, entry: Entry) -> bool:
    """By the server's clock, which an answer may tell, and a rename shows."""
    read_at, modified = run.times.read_at.get(pickup.id), pickup.version.modified_ns
    if read_at is None or modified is None:
        return False
    if entry.seen_ns:
        ahead = entry.seen_ns / 1e9 - time.monotonic()
    elif path != pickup.path:
        ahead = await server_clock(run, pickup, run.source_of(pickup))
    else:
        return False
    return modified / 1e9 + pickup.version.tick < read_at + ahead


def _claim_path(run: Run, pickup: Pickup, attempt: str) -> str:
    return join(pickup.folder, run.hidden.claim(pickup.id, attempt, pickup.file_name))
