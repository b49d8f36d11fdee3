"""The log cleaner. Whatever must outlive an event is taken from it first."""

from datetime import datetime, timedelta

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.config.sections.housekeeping_settings import LogCleanerSettings
from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.routines.records import open_runs
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service import replies
from ferrybus.service.housekeeping import archives, pins, statistics, subscribers
from ferrybus.service.housekeeping.cleanings import note_cleaning
from ferrybus.service.housekeeping.reading import own_turn
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.replies import matcher
from ferrybus.transfer.replies.standing import MATCHING

# Their time is when they were written, which a client's need not be.
_LANDMARKS = ("routine.started", "run.started", "service.started")
_PATIENCE = timedelta(days=30)


async def run(performer: Performer, settings: LogCleanerSettings, context: TaskContext) -> TaskResult:
    log, config, now = performer.storage.log, performer.config, clock.now()
    ages: dict[Level, float] = {
        "info": settings.information,
        "warning": settings.warnings,
        "error": settings.errors,
    }
    older_than = {level: now - timedelta(seconds=age) for level, age in ages.items()}
    known = subscribers.configured(config)
    await subscribers.forget_removed(log, config, known, settings.removed_subscribers, context)
    cursors = await log.cursors()
    look_backs = [each.settings.look_back for each in config.monitors.values() if each.source is None]
    arrived_before = min(max(older_than.values()), now - timedelta(seconds=max(look_backs, default=0)))
    async with own_turn(log, pins.PINNING) as lease:
        pinned = await pins.pin_stories(log, lease)
    async with own_turn(log, archives.NOTING) as lease:
        noted = await archives.note_archived_files(log, config, lease)
    async with own_turn(log, MATCHING) as lease:
        matched = await log.last_position()
        await replies.catch_up(log, lease)
        await matcher.forget_old(log, lease)
    up_to = min(
        await statistics.bring_up_to_date(log),
        noted,
        pinned,
        matched,
        *[unit.since for each in await open_runs(log) for unit in each.units.values() if unit.running],
    )
    up_to = await _last_before(log, arrived_before, up_to)
    oldest = await log.read(before=up_to + 1, limit=1)
    if oldest and (waiting := subscribers.yet_to_start(config, known, cursors)):
        await context.log_async(
            f"old events wait for the addin {', '.join(waiting)}, which has never run here. "
            "Run it, or give it 'start: now'.",
            _level(oldest[0], older_than),
        )
        return TaskResult("empty", "old events still wait for an addin")
    if behind := [name for name, at in cursors.items() if at < up_to and name in known]:
        (unseen,) = await log.read(after=min(cursors[name] for name in behind), limit=1)
        message = f"old events wait for {', '.join(behind)}. See `ferrybus status`."
        await context.log_async(message, _level(unseen, older_than))
    await note_cleaning(log, up_to)  # first too, or `verify` would miss what goes now
    deleted = await log.prune(older_than, up_to=up_to)
    await note_cleaning(log, up_to)
    return TaskResult(
        "succeeded" if deleted else "empty", f"removed {count(deleted, 'event')}", {"events": deleted}
    )


def _level(held: Event, older_than: dict[Level, datetime]) -> Level:
    """A warning is not mailed, and a log that is held for good fills its disk."""
    return "error" if held.time < min(older_than.values()) - _PATIENCE else "warning"


async def _last_before(log: LogStore, time: datetime, end: int) -> int:
    """The last position that was filled by then. So a late event is not cleaned on arrival, and its id still counts."""
    async for event in log.read_all(types=_LANDMARKS):
        if event.position > end:
            break
        if time <= event.time <= clock.now():
            return event.position - 1
    return end
