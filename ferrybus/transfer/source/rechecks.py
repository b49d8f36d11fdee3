"""A producer may pause for longer than `quiet_for`, and most sources do not show that it still has its file open.

So a file that was written recently is not destroyed after its delivery. It is remembered, and later runs look at
it again. If it has grown, only a part of it went, and the whole is held for a person.
"""

import asyncio
import posixpath
import time
from contextlib import aclosing, suppress

from ferrybus.endpoints import Denied, Entry, Missing, Unsupported
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation import clock
from ferrybus.foundation.grouping import once, side_by_side
from ferrybus.foundation.names import folder_of
from ferrybus.transfer import hidden_names
from ferrybus.transfer.content.payload import digest, window
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.disposal_events import file_forgotten, file_rechecked, file_recognised
from ferrybus.transfer.record.state import Hold, Pickup, Recheck, RecheckEnd, Remembered
from ferrybus.transfer.record.version import Version
from ferrybus.transfer.source.listing import Listing, look_also_at, looks_at_once
from ferrybus.transfer.source.recognition import Candidate

# Each run looks at so many of the newest files outside the source's listing. The others wait until they are due.
_MOST_LOOKS = 256
_DAY = 86400  # no server's clock is further out
_LONGEST_UPLOAD = _DAY / 2  # a longer file that comes later under the same name is the next day's


def may_be_unfinished(run: Run, pickup: Pickup) -> bool:
    """A marker, a checksum or `quiet_for: 0` is the user's word that the file was whole."""
    source = run.transfer.source
    if not (source.settings.quiet_for and source.settings.recheck_for) or pickup.marker or pickup.checksum:
        return False
    if source.is_queue or source.connection.endpoint.atomic_write:
        return False
    # A kept file may be meant to grow, if each version replaces the one before.
    is_kept = pickup.after and pickup.after["action"] == "keep"
    return not (
        is_kept and all(each.settings.if_exists == "overwrite" for each in run.transfer.destinations.values())
    )


async def plan_recheck(run: Run, pickup: Pickup, path: str, end: RecheckEnd) -> Recheck | None:
    """For a file that now lies at `path`. None if it can be taken for finished."""
    if not (pickup.reading and may_be_unfinished(run, pickup)):
        return None
    source, now = run.source_of(pickup), clock.now().timestamp()
    period = run.transfer.source.settings.recheck_for
    is_open = await source.is_being_written(path)
    if is_open is None:
        left = period - await _age(run, pickup, source, ask_server=end != "keep")
    else:
        left = period if is_open else 0
    # A writer may have come and gone since the claim was checked, or in the hours since another run read it.
    if left <= 0 and ((is_open is False and end == "delete") or pickup.id not in run.times.read_at):
        entry = await source.peek(path)
        left = period if entry and not Version.of(entry).looks_like(pickup.version) else 0
    if (left := min(left, period)) <= 0:
        return None
    return Recheck(
        now + left, end, pickup.reading.size, pickup.has_gone, clock.boot_id(), clock.uptime() + left
    )


async def _age(run: Run, pickup: Pickup, source: Connection, *, ask_server: bool) -> float:
    """Seconds since it was written, by whichever clock says less."""
    if pickup.version.modified_ns is None:
        return 0
    modified = pickup.version.modified_ns / 1e9
    age = clock.now().timestamp() - modified
    if run.transfer.source.settings.recheck_for <= age < _DAY:
        # A server's clock that cannot be read may be hours behind, so the file may be new.
        ahead = await server_clock(run, pickup, source) if ask_server else float("-inf")
        return max(0, min(age, time.monotonic() + ahead - modified))
    return age


def server_clock(run: Run, pickup: Pickup, source: Connection) -> asyncio.Task[float]:
    """How far it is ahead of the monotonic one. We have just touched the folder, so its time shows that."""

    async def read_clock() -> float:
        folder = await source.peek(pickup.folder)
        known = folder and folder.modified_ns
        return known / 1e9 - time.monotonic() if known else float("-inf")

    return once(run.times.server_clock, pickup.folder, read_clock)


async def _has_grown(source: Connection, path: str, entry: Entry, size: int, sha256: str | None) -> bool:
    """Whether it is the file that was read, with more at its end."""
    if entry.kind != "file" or (entry.size or 0) <= size:
        return False
    with suppress(Missing, Denied):
        async with aclosing(source.read(path, size=entry.size)) as chunks:
            return await digest(window(chunks, 0, size)) == (size, sha256)
    return False


def _seconds_newer(entry: Entry, version: Version) -> float:
    known = entry.modified_ns, version.modified_ns
    return (known[0] - known[1]) / 1e9 if known[0] and known[1] else 0


async def hold_if_grown(run: Run, pickup: Pickup, path: str, entry: Entry | None) -> dict[Hold, str]:
    """For what lies at `path` in place of a file that has gone, or that will go from a stored copy."""
    reading, will_go = pickup.reading, not (pickup.needs_source or pickup.complete)
    if not (entry and reading and (pickup.has_gone or will_go) and (entry.size or 0) > reading.size):
        return {}
    if not may_be_unfinished(run, pickup) or _seconds_newer(entry, pickup.version) > _LONGEST_UPLOAD:
        return {}
    if _is_on_record(run, path, entry):
        return {}
    if not await _has_grown(run.source_of(pickup), path, entry, reading.size, reading.sha256):
        return {}
    return partial_hold(pickup.id, reading.size, "went" if pickup.has_gone else "is on its way")


def _is_on_record(run: Run, path: str, entry: Entry) -> bool:
    """Then it has had its hold."""
    ledger, version = run.journal.ledger, Version.of(entry)
    files: list[Pickup | Remembered] = [*ledger.pickups.values(), *ledger.remembered.values()]
    return any(
        each.version.looks_like(version) or (isinstance(each, Pickup) and each.needs_source)
        for each in files
        if each.path == path and not each.vanished
    )


def partial_hold(pickup_id: str, size: int, fate: str | None) -> dict[Hold, str]:
    """Without a `fate`, the part was not sent."""
    if fate is None:
        return {
            "partial": f"its producer wrote more after a part of it ({pickup_id}) was cleared away unsent"
        }
    return {
        "partial": f"only a part of it {fate} ({size:,} bytes, as {pickup_id}), and its producer has written "
        "more since. Have the receiver discard that part before the whole file is sent"
    }


def pending_rechecks(run: Run) -> list[Remembered]:
    return [each for each in run.journal.ledger.remembered.values() if each.recheck]


async def find_late_writes(run: Run, listing: Listing) -> list[Candidate]:
    """The files that were written to after they were read. Each comes with its hold."""
    ledger, source = run.journal.ledger, run.transfer.source.connection
    files = [each for each in pending_rechecks(run) if each.address == source.address]
    unlisted = sorted((each for each in files if not listing.covers(each.path)), key=_time_left, reverse=True)
    await look_also_at(
        listing, [each.path for at, each in enumerate(unlisted) if at < _MOST_LOOKS or _time_left(each) <= 0]
    )
    found = {}
    for file in files:
        entry = listing.entry(file.path)
        if (
            entry
            and not Version.of(entry).looks_like(file.version)
            and (holds := await _judge(run, file, entry))
        ):
            found[file.path] = Candidate(file.name, file.path, entry, replaces=file, holds=holds)
    # A stored copy may have yet to reach its receivers, or a claim may have failed.
    for pickup in list(ledger.pickups.values()):
        entry = listing.entry(pickup.path) if pickup.source["address"] == source.address else None
        is_open = not (pickup.claim or pickup.path in found)
        if entry and is_open and (holds := await hold_if_grown(run, pickup, pickup.path, entry)):
            found[pickup.path] = Candidate(pickup.name, pickup.path, entry, holds=holds)
    return list(found.values())


async def _judge(run: Run, file: Remembered, entry: Entry) -> dict[Hold, str]:
    """Its size or time has changed. Without a hold, the record is brought up to date."""
    assert file.recheck
    source, journal, recheck = run.transfer.source.connection, run.journal, file.recheck
    is_claim = hidden_names.parse(posixpath.basename(file.path)) is not None  # nobody else uses that name
    was_renamed = is_claim or recheck.end in ("forget", "remember")  # at which some servers set a new time
    has_more = (entry.size or 0) > recheck.size
    with suppress(Missing, Denied):
        if was_renamed and entry.size == file.version.size:
            if await source.sha256(file.path) == file.sha256:
                await journal.commit(
                    file_recognised(file._replace(version=Version.of(entry)), "it is unchanged")
                )
                return {}
            has_more = True  # its producer set the size first
    later = _seconds_newer(entry, file.version)
    if is_claim:
        is_part = True
    elif recheck.end == "forget":
        # No producer uses an archived file's name either, so its beginning may have changed too, as a zip's does.
        is_part = has_more and later >= 0 and not _was_archived_again(run, file)
    else:
        is_part = later <= _LONGEST_UPLOAD and await _has_grown(
            source, file.path, entry, recheck.size, file.sha256
        )
    is_on_record = _is_on_record(run, file.path, entry)
    if is_part and not is_on_record:
        return partial_hold(file.id, recheck.size, "went" if recheck.has_gone else None)
    if is_on_record or recheck.end != "keep":
        await journal.commit(file_forgotten(file, "another file has taken its place"))
    return {}


def _was_archived_again(run: Run, file: Remembered) -> bool:
    """Someone took it out of the archive, and a later file has its name there."""
    return any(each.archive == file.path for each in run.journal.ledger.pickups.values()) or any(
        each.path == file.path and each.id != file.id and _time_left(each) > _time_left(file)
        for each in pending_rechecks(run)
    )


async def finish_rechecks(run: Run) -> None:
    """After a survey, which has held those that grew."""
    due = [each for each in pending_rechecks(run) if _time_left(each) <= 0]
    width = looks_at_once(run.transfer.source)
    for start in range(0, len(due), width):
        run.check_stop()
        await side_by_side(_finish(run, each) for each in due[start : start + width])


async def _finish(run: Run, file: Remembered) -> None:
    assert file.recheck
    source, journal = run.transfer.source.connection, run.journal
    stays = file.recheck.end in ("keep", "remember")
    if file.address == source.address and file.recheck.end != "keep":
        try:
            if await source.is_being_written(file.path):
                return None
            entry = await source.find(file.path)
            if entry and not Version.of(entry).looks_like(file.version):
                return None  # the next survey judges it
            if entry and file.recheck.end == "delete":
                await source.remove(file.path)
                await source.sync_folder(folder_of(file.path))
        except (Denied, Unsupported) as refusal:
            stays |= file.recheck.end == "delete"
            if file.recheck.end == "delete" and run.transfer.source.settings.after.action != "keep":
                message = (
                    f"{file.name} is delivered, but its source could not be cleared away: {refusal}. "
                    "If this account may not delete, set 'after: keep'."
                )
                return await run.report("folder.failed", message, "error", error=message)
    elif file.recheck.end == "delete":
        message = f"its source is left at {file.path}, on a system that is no longer this transfer's source"
        await journal.commit(file_forgotten(file, message, "warning"))
        return None
    is_deleted = file.recheck.end == "delete" and not stays
    message = "nothing more was written" + (", and the source is deleted" if is_deleted else "")
    await journal.commit(file_rechecked(file, message, stays=stays))
    return None


def _time_left(file: Remembered) -> float:
    assert file.recheck
    if file.recheck.boot_id and file.recheck.boot_id == clock.boot_id():
        return file.recheck.due_uptime - clock.uptime()
    return file.recheck.due_at - clock.now().timestamp()
