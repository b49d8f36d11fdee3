"""The archive cleaner. It never lists a folder: it deletes a file on record, and only while that is still the file."""

import hashlib
import json
from collections import Counter
from contextlib import AsyncExitStack
from functools import partial

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LogStore, Mark
from ferrybus.bus.tail import last_position
from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import settings_of
from ferrybus.config.sections.housekeeping_settings import ArchiveCleanerSettings
from ferrybus.endpoints import EndpointError, LoginFailed, Passing
from ferrybus.endpoints.closures import Closed
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.errors import Replaced
from ferrybus.foundation import clock
from ferrybus.foundation.errors import suggest
from ferrybus.foundation.text import count
from ferrybus.foundation.threads import in_thread
from ferrybus.processing_steps.backup.step import Backup
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.housekeeping.reading import own_turn, pages
from ferrybus.service.storage.state_copies import arrival_time, is_named
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.pauses import note_pauses

NOTING = "housekeeping/archives"  # the mark of how far the record has come, and its lease
_FILES = "archived/"  # by place, so that a later file of the same name replaces the record
_CLOCK_ERROR = 3600  # seconds by which a server's clock may differ from ours


async def run(performer: Performer, settings: ArchiveCleanerSettings, context: TaskContext) -> TaskResult:
    config, log = performer.config, performer.storage.log
    totals = Counter(archived=0, backups=0, changed=0)
    troubles = [
        f"there is no transfer '{name}'. {suggest(name, config.transfers)}"
        for name in settings.transfers
        if name not in config.transfers
    ]
    if troubles:  # the age for all would then apply to a transfer that was meant to have its own
        return TaskResult("failed", f"housekeeping.archives.transfers: {troubles[0]}")
    async with own_turn(log, NOTING) as lease:
        await note_archived_files(log, config, lease)
    await _clean_archives(log, config, totals, troubles)
    for name, transfer in config.transfers.items():
        if not transfer.settings.enabled:  # its folder may be that of another environment
            continue
        for step in (each.step for each in transfer.all_steps if isinstance(each.step, Backup)):
            outcome = await in_thread(partial(step.purge, name))
            totals["backups"] += int(outcome.get("purged", 0))
            troubles += [f"{name}: {outcome['purge_error']}"] if "purge_error" in outcome else []
    message = f"removed {count(totals['archived'], 'archived file')} and {count(totals['backups'], 'backup')}"
    if totals["changed"]:
        message += f"; left {count(totals['changed'], 'file')} that someone has changed"
    if troubles:
        return TaskResult("failed", f"{message}; the rest waits for the next run: {troubles[0]}", totals)
    return TaskResult("succeeded" if totals.total() else "empty", message, totals)


async def note_archived_files(log: LogStore, config: Config, lease: Lease) -> int:
    """Of the transfers that have an age. Returns the position up to which that is done."""
    ages, mark = _ages(config), await log.mark(NOTING) or {"transfers": [], "position": 0}
    if not ages:
        return await last_position(log)
    done = mark["position"] if set(ages) <= set(mark["transfers"]) else 0
    async for events, reached in pages(log, done, (FileEvent.DISPOSED,)):
        done = reached
        marks: dict[str, Mark | None] = {}
        for event in events:
            # A gateway's paths lie on its own machine, and it must not be able to name ours.
            is_ours = event.data["action"] == "archived" and "gateway" not in event.headers
            if is_ours and (file := await _record(log, event)):
                key = hashlib.sha256(json.dumps([file["address"], file["path"]]).encode()).hexdigest()[:32]
                marks[_FILES + key] = file if file["transfer"] in ages else None
        await log.append(
            [], lease=lease, marks={**marks, NOTING: {"transfers": sorted(ages), "position": done}}
        )
    return int(done)


def _ages(config: Config) -> dict[str, float]:
    """By the id that the log uses."""
    settings = settings_of(config.routines, "archives", ArchiveCleanerSettings)
    return {
        part_id: age
        for name, transfer in config.transfers.items()
        if (age := settings.age_for(name))
        for part_id in transfer.part_ids
    }


async def _record(log: LogStore, disposal: Event) -> Mark | None:
    """None if pruning has taken the start of its story."""
    for found in await log.read(
        stream=disposal.stream, types=(FileEvent.FOUND, FileEvent.RELOCATED), limit=1, from_end=True
    ):
        return {
            "transfer": str(disposal.stream).split("/")[1],
            "address": found.data["source"]["address"],
            "path": disposal.data["path"],
            "sha256": disposal.data["sha256"],
            "modified_ns": found.data["version"][1],
            "time": disposal.time.timestamp(),
        }
    return None


async def _clean_archives(log: LogStore, config: Config, totals: Counter[str], troubles: list[str]) -> None:
    ages, now = _ages(config), clock.now().timestamp()
    names = {part_id: name for name, each in config.transfers.items() for part_id in each.part_ids}
    sources: dict[str, Connection] = {}
    arrivals: dict[str, tuple[float, list[Transfer]]] = {}
    unreachable: set[str] = set()
    async with AsyncExitStack() as stack:
        async for name, file in log.all_marks(_FILES):
            owner, address = file["transfer"], file["address"]
            if owner not in ages or now - file["time"] < ages[owner] or address in unreachable:
                continue
            if owner not in sources:
                transfer = config.transfers[names[owner]]
                endpoint, _ = list(transfer.sources.values())[transfer.part_ids.index(owner)]
                sources[owner] = endpoint.connect()
                await note_pauses(log, [sources[owner]])
                stack.push_async_callback(sources[owner].endpoint.close)
            if sources[owner].address != address:  # the transfer has moved on to another system
                continue
            if owner not in arrivals:
                arrivals[owner] = await arrival_time(config, log, names[owner]), config.parts(names[owner])
            arrived, parts = arrivals[owner]
            if file["time"] < arrived and not is_named(parts, address, file["path"]):
                continue  # it may be the original's, if this state is a copy
            try:
                totals.update(await _remove(sources[owner], file))
            except Closed:  # a later run sees to it
                continue
            except EndpointError as error:
                troubles[:] = troubles or [f"{names[owner]}: {error}"]
                unreachable |= {address} if isinstance(error, Passing | LoginFailed) else set()
                continue
            await log.append([], marks={name: None})


async def _remove(source: Connection, file: Mark) -> list[str]:
    """Returns what to count it as."""
    if (entry := await source.find(file["path"])) is None:
        return []
    # A move keeps the time, except where it is a copy.
    has_its_time = entry.modified_ns in (None, file["modified_ns"]) or (
        abs((entry.modified_ns or 0) / 1e9 - file["time"]) < _CLOCK_ERROR
    )
    if not (entry.kind == "file" and has_its_time and await source.sha256(file["path"]) == file["sha256"]):
        return ["changed"]
    try:
        return ["archived"] if await source.remove(file["path"], revision=entry.revision) else []
    except Replaced:
        return ["changed"]
