"""Restoring a backup into a new folder. It comes up paused, because it knows nothing of what was sent since."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from ferrybus.audit.checking import RESTORED
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import LOG_FILE
from ferrybus.bus.sqlite.snapshot import prepare_restored_log
from ferrybus.bus.store import LogStore
from ferrybus.config.home import Home
from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.foundation import clock, disk
from ferrybus.foundation.environment import chosen_environment
from ferrybus.foundation.errors import UsageError, suggest
from ferrybus.foundation.names import OWN_PREFIX
from ferrybus.foundation.users import current_user
from ferrybus.routines import controls
from ferrybus.routines.deadlines_check import judge_afresh
from ferrybus.routines.execution import abandon
from ferrybus.routines.names import identities
from ferrybus.routines.records import SCHEDULES, open_runs
from ferrybus.service.accounts.confirming import suspend_all
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.service.housekeeping import backup_file
from ferrybus.service.housekeeping.backup import FORMAT, MANIFEST
from ferrybus.service.housekeeping.backup_file import BadBackup
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.approval_events import file_awaiting_approval
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.ledger import (
    Count,
    Ledger,
    sequence_stream,
    stream_name,
    transfers_with_open_streams,
)
from ferrybus.transfer.record.trouble_events import file_held
from ferrybus.transfer.routes import join_key

_MOST_EVENTS_A_SECOND = 50_000
_LARGEST_MANIFEST = 2**24


@dataclass
class Restored:
    time: datetime
    config: Path
    state: Path
    state_was: str | None  # if the configuration names a folder outside its own
    has_all_keys: bool
    has_log: bool  # else it is in PostgreSQL, and nothing could be paused
    outside: Path | None = None  # has the files that lay outside the configuration's folder
    paused: list[str] = field(default_factory=list)
    held: int = 0  # files
    unconfirmed: int = 0  # users and tokens
    sequences: dict[str, int] = field(default_factory=dict)


def inspect(archive: Path, key_file: Path | None) -> dict[str, Any]:
    """Reads all of it, and writes nothing. Returns its manifest."""
    found: dict[str, bytes] = {}

    def take(name: str, content: IO[bytes], mode: int) -> None:
        if name in (MANIFEST, f"state/{LOG_FILE}"):
            found[name] = content.read(_LARGEST_MANIFEST if name == MANIFEST else 0)

    backup_file.read(archive, key_file, take)
    try:
        manifest: dict[str, Any] = json.loads(found[MANIFEST])
        if manifest["format"] > FORMAT:
            raise BadBackup(f"{archive} is from a newer ferrybus. Upgrade this one.")
        is_whole = len(found) == 2 or not manifest.get("has_log", True)
        if is_whole and not {"", ".."} & set(manifest["state"].split("/")):
            return manifest
    except (KeyError, ValueError, TypeError, AttributeError):
        pass
    raise BadBackup(f"{archive} is not a backup that ferrybus has made.")


async def restore(
    archive: Path, key_file: Path | None, target: Path, sequences: Mapping[str, int]
) -> Restored:
    """`target` appears whole and paused, or not at all."""
    target = Path(os.path.realpath(target))
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UsageError(f"{target} is not empty, and a restore overwrites nothing. Name a new folder.")
    manifest = inspect(archive, key_file)
    environment, wanted = manifest.get("environment"), chosen_environment()
    if environment and wanted and environment != wanted:
        raise UsageError(
            f"{archive} belongs to the environment '{environment}', and cannot be used in '{wanted}'."
        )
    if sequences and not manifest.get("has_log", True):
        raise UsageError("this backup has no log, which is in PostgreSQL. Leave --sequence out.")
    time = datetime.fromisoformat(manifest["time"])
    restored = Restored(
        time,
        target / manifest["config"],
        target / manifest["state"],
        manifest["state_was"],
        manifest["has_all_keys"],
        manifest.get("has_log", True),
    )
    disk.make_folders(target.parent)
    draft = Path(tempfile.mkdtemp(prefix=f"{OWN_PREFIX}restore-", dir=target.parent))
    places = {"config": draft, "state": draft / manifest["state"], "outside": draft / "restored-from-outside"}

    def take(name: str, content: IO[bytes], mode: int) -> None:
        part, _, rest = name.partition("/")
        if part in places:
            disk.make_folders(places[part], 0o700)
            disk.make_folders((path := places[part] / rest).parent)
            with backup_file.create_privately(path, mode) as file:
                shutil.copyfileobj(content, file)
                file.flush()
                disk.sync(file.fileno())
            disk.sync_folder(path.parent)

    try:
        backup_file.read(archive, key_file, take)
        if restored.has_log:
            seconds = max((clock.now() - time).total_seconds(), 0) + 60
            prepare_restored_log(places["state"], int(seconds * _MOST_EVENTS_A_SECOND))
            async with open_storage(Home(places["state"], environment=environment), create=True) as storage:
                if damage := await storage.log.find_damage():
                    raise BadBackup(f"the log in {archive} is damaged ({damage[0]}). Try an earlier backup.")
                restored.sequences = await _advance_sequences(storage.log, sequences, manifest["transfers"])
                restored.paused = [name for name in manifest["routines"] if not name.startswith(PREFIX)]
                await _hold_everything(storage.log, restored, manifest["transfers"].values())
        restored.outside = target / places["outside"].name if places["outside"].exists() else None
        os.rename(draft, target)  # fails unless that is still missing or empty
        disk.sync_folder(target.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return restored


async def restore_in_place(config: Config, sequences: Mapping[str, int]) -> Restored:
    """For a log that was brought back by other means."""
    async with open_storage(config.home, create=True) as storage:
        log = storage.log
        if running := [each.name for each in await list_nodes(log) if each.is_alive]:
            raise UsageError(f"the service is running on {running[0]}. Stop it first.")
        last = await log.read(limit=1, from_end=True)
        restored = Restored(
            last[0].time if last else clock.now(), config.files[0], config.state, None, True, True
        )
        restored.sequences = await _advance_sequences(log, sequences, config.ids_by_label)
        restored.paused = [*config.written["transfers"], *config.written["routines"]]
        await _hold_everything(log, restored, config.ids_by_label.values())
    return restored


async def _hold_everything(log: LogStore, restored: Restored, transfer_ids: Iterable[str]) -> None:
    reason = f"restored from a backup of {restored.time.astimezone():%Y-%m-%d %H:%M %Z}; what went since could go again"
    data = {"by": current_user(), "as_of": clock.timestamp(restored.time)}
    message = f"{current_user()} has restored the log as of {restored.time.astimezone():%Y-%m-%d %H:%M %Z}"
    await log.append([Event(type=RESTORED, message=message, data=data)])
    # A rename that the log has yet to follow takes the pause from the old name, whatever the new one is by then.
    in_force = [
        name for name, each in (await identities(log)).items() if not (each.successor or each.is_gone)
    ]
    restored.paused += [name for name in in_force if name not in restored.paused]
    for name in restored.paused:
        if not await controls.paused(log, name):
            await controls.pause(log, name, current_user(), reason)
    for transfer_id in sorted({*transfer_ids, *[each async for each in transfers_with_open_streams(log)]}):
        restored.held += await _hold_unfinished_files(log, transfer_id)
    for record in await open_runs(log):  # each may have finished since
        await abandon(log, record, "cancelled", "ended by a restore")
    # Schedules then start from now, and do not catch up on times that have already fired.
    await log.append([], marks=dict.fromkeys(await log.marks(SCHEDULES)))
    await judge_afresh(log)
    restored.unconfirmed = await suspend_all(log, current_user())


async def _hold_unfinished_files(log: LogStore, transfer_id: str) -> int:
    """Most of them went just after the backup, and their stored copies would go again."""
    name, member = split_id(transfer_id)
    headers = {"transfer": name} | ({"member": member} if member else {})
    reason = "it was unfinished when the backup was made, and may have been sent since"
    async with open_journal(log, transfer_id, headers) as journal:
        events = [
            file_held(each, {"unknown": reason})
            for each in journal.ledger.pickups.values()
            if not (each.complete or len(each.in_doubt) == len(each.deliveries) > 0)
            and not each.bundled_in  # its batch or set is held for it
        ]
        # It may have been declined since, or have gone, and each sending needs approvals of its own.
        asking = [
            file_awaiting_approval(file, file.request, afresh=True)
            for file in (journal.ledger.pickups[each.file.id] for each in events)
            if file.request
        ]
        await journal.commit(*asking, *events)
        journal.memory.restored_at = (
            clock.now().timestamp()
        )  # the next survey holds the files that had no record
        await journal.save_memory()
    return sum(not journal.ledger.pickups[each.file.id].vanished for each in events)


async def _advance_sequences(
    log: LogStore, wanted: Mapping[str, int], ids: Mapping[str, str]
) -> dict[str, int]:
    """Returns the last number used, for each transfer or TRANSFER/ROUTE that has any."""
    counts = {
        join_key(name, route): count
        for name, transfer_id in ids.items()
        async for stream, events in log.all_open_streams(stream_name(transfer_id, "sequence"))
        for route, count in Ledger.of_stream(stream, events).counters.items()
    }
    for key, number in wanted.items():
        (name, _, route), count = key.partition("/"), counts.get(key, Count())
        if name not in ids:
            raise UsageError(f"the backup has no transfer '{name}'. {suggest(name, ids)}")
        if number < count.last:
            raise UsageError(f"%Sequence% of {key} had already reached {count.last}. Give at least that.")
        places = {place: number if last == count.last else last for place, last in count.places.items()}
        event = Event(
            type="sequence.advanced",
            message=f"%Sequence% has reached {number}, says {current_user()}",
            headers={"transfer": split_id(name)[0]},
            data=Count(number, places).as_data(route),
            stream=sequence_stream(ids[name], route),
            effect="snapshot",
        )
        await log.append([event])
    return {key: each.last for key, each in counts.items()} | dict(wanted)
