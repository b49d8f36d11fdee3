"""Files, bytes and failures by minute, hour and day in UTC. They are marks, so they outlive the events."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import PAGE, LogStore, Mark
from ferrybus.config.sections.housekeeping_settings import StatisticsSettings
from ferrybus.foundation import clock
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.housekeeping.reading import own_turn, pages, place
from ferrybus.service.workers.task_runner import Performer

Unit = Literal["minute", "hour", "day"]

_PLACE = "housekeeping/statistics"  # also the name of the lease
_EXPIRED = "housekeeping/statistics-expired"
_COUNTS = "statistics/"  # then UNIT/TRANSFER/PAGE; the sum of all transfers has the empty name
_FAILURES = (FileEvent.FAILED, FileEvent.IN_DOUBT, "run.failed")
_TYPES = (FileEvent.DELIVERED, FileEvent.RESOLVED, *_FAILURES)
# How much of an ISO time names a page and a period. A mark is a page: an hour's minutes, a day's hours, a month's days.
_LENGTHS: dict[Unit, tuple[int, int]] = {"minute": (13, 16), "hour": (10, 13), "day": (7, 10)}
_START = "0000-01-01T00:00"


class Period(NamedTuple):
    start: datetime
    files: int  # deliveries, so a file for three members counts three times
    bytes: int
    failures: int


async def read_statistics(
    log: LogStore, unit: Unit, *, transfer: str | None = None, since: datetime | None = None
) -> list[Period]:
    """Oldest first, and without the periods in which nothing happened. By default of all transfers together."""
    prefix, (page_length, length) = f"{_COUNTS}{unit}/{transfer or ''}/", _LENGTHS[unit]
    first = clock.timestamp(since) if since else ""
    found = await log.marks(prefix, after=prefix + first[: page_length - 1])
    return [
        Period(datetime.fromisoformat(start + _START[length:]).replace(tzinfo=UTC), *page[start])
        for page in found.values()
        for start in sorted(page)
        if start >= first[:length]
    ]


async def bring_up_to_date(log: LogStore) -> int:
    """Count the new events, each once, and return the position reached. It writes no event."""
    async with own_turn(log, _PLACE) as lease:
        async for events, done in pages(log, await place(log, _PLACE), _TYPES):
            await log.append([], lease=lease, marks={**await _added(log, events), _PLACE: {"position": done}})
        return await place(log, _PLACE)


async def run(performer: Performer, settings: StatisticsSettings, context: TaskContext) -> TaskResult:
    log, now = performer.storage.log, clock.now()
    await bring_up_to_date(log)
    this_hour = {"hour": f"{now:%Y-%m-%dT%H}", **settings.model_dump()}
    if await log.mark(_EXPIRED) != this_hour:  # no page ends in between
        await _expire(log, "minute", now - timedelta(seconds=settings.minutes))
        await _expire(log, "hour", now - timedelta(seconds=settings.hours))
        await _expire(log, "day", now - timedelta(seconds=settings.days))
        await log.append([], marks={_EXPIRED: this_hour})
    return TaskResult("succeeded", "the statistics are up to date")


async def _added(log: LogStore, events: Sequence[Event]) -> dict[str, Mark]:
    marks: dict[str, dict[str, list[int]]] = {}
    for event in events:
        if event.type in _FAILURES:
            amounts = [0, 0, 1]
        elif event.type == FileEvent.DELIVERED or event.data["decision"] == "delivered":
            amounts = [1, event.data["size"] or 0, 0]
        else:
            continue
        time = clock.timestamp(event.time)
        for unit, (page_length, length) in _LENGTHS.items():
            for transfer in ("", event.headers["transfer"]):
                name = f"{_COUNTS}{unit}/{transfer}/{time[:page_length]}"
                if name not in marks:
                    marks[name] = dict(await log.mark(name) or {})
                before = marks[name].get(time[:length], (0, 0, 0))
                marks[name][time[:length]] = [sum(pair) for pair in zip(before, amounts, strict=True)]
    return dict(marks)


async def _expire(log: LogStore, unit: Unit, cutoff: datetime) -> None:
    """Reads only the pages that are due, and one more of each transfer."""
    prefix, first_kept, after = f"{_COUNTS}{unit}/", clock.timestamp(cutoff)[: _LENGTHS[unit][0]], ""
    due = []
    while found := await log.marks(prefix, after=after, limit=1):
        (after,) = found
        series, _, page = after.rpartition("/")
        if page < first_kept:
            due.append(after)
        else:
            after = f"{series}/~"
    for start in range(0, len(due), PAGE):
        await log.append([], marks=dict.fromkeys(due[start : start + PAGE]))
