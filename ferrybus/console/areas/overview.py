"""Overview: what needs attention, what runs next, and how much has moved."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from ferrybus.bus.store import LogError
from ferrybus.bus.tail import last_position
from ferrybus.console.access.callers import MayRead
from ferrybus.console.alerts import Alert, alerts
from ferrybus.console.charts import bars
from ferrybus.console.context import Console, TeamConsole
from ferrybus.console.rendering import page
from ferrybus.foundation import clock
from ferrybus.foundation.threads import in_thread
from ferrybus.service.attention import gather
from ferrybus.service.housekeeping.statistics import Unit, bring_up_to_date

pages, api = APIRouter(), APIRouter()

Span = Literal["hour", "day", "month"]
_SPANS: dict[Span, tuple[Unit, int, int]] = {  # with its periods' seconds, and their number
    "hour": ("minute", 60, 60),
    "day": ("hour", 3600, 24),
    "month": ("day", 86400, 30),
}
_COUNT_EVERY = 5.0
_MOST_ALERTS, _MOST_RUNS = 100, 8


class Volume(BaseModel):
    start: datetime
    files: int = 0
    bytes: int = 0
    failures: int = 0


class NextRun(BaseModel):
    name: str
    due: datetime
    schedule: str


class Overview(BaseModel):
    transfers: int
    continuous: int
    faults: int
    alert_count: int
    alerts: list[Alert]
    complete: bool = Field(description="False while the open files are being read: faults may be missing.")
    next_runs: list[NextRun]
    volume: list[Volume]


async def background(console: Console) -> None:
    """Housekeeping counts too, but not as often as a chart should move."""
    counted = 0
    await in_thread(lambda: console.timetable.due_times(console.config))
    try:
        while True:
            with suppress(LogError):  # the pages report that themselves
                if (head := await last_position(console.log)) > counted:
                    await console.concerns.recent(wait=True)  # so that no page need wait for them
                    await bring_up_to_date(console.log)
                    counted = head
            await asyncio.sleep(_COUNT_EVERY)
    finally:
        await console.known_concerns.stop_looking()


@api.get("/overview")
async def overview(console: TeamConsole, caller: MayRead, span: Span = "day") -> Overview:
    """The first 100 alerts, faults first; the next runs; and the volume of each minute, hour or day in UTC."""
    config, log = console.config, console.log
    names = {key: getattr(config, key) for key in ("routines", "transfers", "addins", "inputs", "monitors")}
    concerns = await console.concerns.recent()
    found = await gather(log, names, concerns.found)
    every = alerts(found, config)
    paused = {each.routine for each in found.routines if each.state == "paused"}
    retries = {each.routine: each.retry_at for each in found.routines if each.retry_at}
    due = await in_thread(lambda: console.timetable.due_times(config)) | retries
    soonest = sorted((time, name) for name, time in due.items() if time and name not in paused)[:_MOST_RUNS]
    return Overview(
        transfers=len(config.transfers),
        continuous=len(config.continuous),
        faults=sum(each.is_fault for each in every),
        alert_count=len(every),
        alerts=every[:_MOST_ALERTS],
        complete=concerns.complete,
        next_runs=[
            NextRun(name=name, due=time, schedule="a retry" if name in retries else schedule.describe())
            for time, name in soonest
            if (schedule := config.routines[name].schedule)
        ],
        volume=await _volume(console, span),
    )


@pages.get("/")
async def overview_page(
    request: Request, console: TeamConsole, caller: MayRead, span: Span = "day"
) -> Response:
    return page(request, "overview.html", found=await overview(console, caller, span), span=span, bars=bars)


async def _volume(console: Console, span: Span) -> list[Volume]:
    unit, seconds, periods = _SPANS[span]
    last = datetime.fromtimestamp(clock.now().timestamp() // seconds * seconds, UTC)
    starts = [last - timedelta(seconds=seconds * back) for back in reversed(range(periods))]
    counted = {each.start: Volume(**each._asdict()) for each in await console.statistics(unit, starts[0])}
    return [counted.get(start) or Volume(start=start) for start in starts]
