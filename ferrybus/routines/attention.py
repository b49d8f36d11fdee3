"""What a person should know of the routines: which are paused, at work, left open, or failed last time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ferrybus.bus.store import LogStore
from ferrybus.routines.cancelling import OpenRun, runs_under_way
from ferrybus.routines.controls import pauses
from ferrybus.routines.progress import Progress
from ferrybus.routines.records import OUTCOMES, SCHEDULES


@dataclass(frozen=True)
class RoutineConcern:
    routine: str
    state: Literal["failed", "paused", "running", "queued", "unfinished", "unplaced", "retrying"]
    detail: str
    advice: str
    since: datetime | None
    run_id: str | None = None
    retry_at: datetime | None = None

    @property
    def is_fault(self) -> bool:
        return self.state in ("failed", "unplaced")


async def find_routine_concerns(log: LogStore, names: Collection[str]) -> list[RoutineConcern]:
    """`names` are those of the configured routines and transfers."""
    concerns = [
        RoutineConcern(
            name,
            "failed",
            mark["message"],
            f"Its next run clears this: ferrybus run {name}",
            datetime.fromisoformat(mark["time"]),
            mark["run"],
        )
        for key, mark in (await log.marks(OUTCOMES)).items()
        if mark["needs_attention"] and (name := key.removeprefix(OUTCOMES)) in names
    ]
    paused, runs = await pauses(log), await runs_under_way(log)
    concerns += [
        RoutineConcern(name, "paused", event.message, f"ferrybus resume {name}", event.time)
        for name, event in paused.items()
    ]
    idle = set(names).difference(paused, (each.name for each in runs))
    for key, mark in (await log.marks(SCHEDULES)).items():
        if (name := key.removeprefix(SCHEDULES)) in idle and (at := Progress.of(mark).retry_at):
            detail = (
                f"its last run left work; the service tries again at {at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
            )
            advice = f"To try now: ferrybus run {name}"
            concerns.append(RoutineConcern(name, "retrying", detail, advice, None, retry_at=at))
    return concerns + [_of_run(each, is_paused=each.name in paused) for each in runs]


def _of_run(run: OpenRun, *, is_paused: bool) -> RoutineConcern:
    end = f"ferrybus cancel {(run.id or run.name)[:8]}"
    if run.record and not run.record.began:
        detail = f"asked for by {run.record.by}" + "; it starts when the pause ends" * is_paused
        return RoutineConcern(run.name, "queued", detail, end, None, run.id)
    waits = f"; it waits, because {run.record.waits_for}" if run.record and run.record.waits_for else ""
    if run.holder:
        tasks = (
            sorted({task for (task, _), unit in run.record.units.items() if unit.running})
            if run.record
            else []
        )
        detail = ", at ".join(filter(None, [f"in {run.holder}", ", ".join(tasks)]))
        return RoutineConcern(run.name, "running", detail + waits, f"To stop it: {end}", run.since, run.id)
    when = " when the pause ends" if is_paused else ""
    advice = f"The service or `ferrybus run {run.name}` goes on with it{when}. To end it: {end}"
    return RoutineConcern(run.name, "unfinished", f"its process has ended{waits}", advice, run.since, run.id)
