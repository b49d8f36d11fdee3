"""What a person should know of the routines: which are paused, at work, left open, or failed last time."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from ferrybus.bus.store import LogStore
from ferrybus.routines.cancelling import OpenRun, runs_under_way
from ferrybus.routines.controls import pauses
from ferrybus.routines.records import OUTCOMES


@dataclass(frozen=True)
class RoutineConcern:
    routine: str
    state: Literal["failed", "paused", "running", "queued", "unfinished", "unplaced"]
    detail: str
    advice: str
    since: datetime | None
    run_id: str | None = None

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
    concerns += [
        RoutineConcern(name, "paused", event.message, f"ferrybus resume {name}", event.time)
        for name, event in (await pauses(log)).items()
    ]
    return concerns + list(map(_of_run, await runs_under_way(log)))


def _of_run(run: OpenRun) -> RoutineConcern:
    end = f"ferrybus cancel {(run.id or run.name)[:8]}"
    if run.record and not run.record.began:
        return RoutineConcern(run.name, "queued", f"asked for by {run.record.by}", end, None, run.id)
    if run.holder:
        tasks = (
            sorted({task for (task, _), unit in run.record.units.items() if unit.running})
            if run.record
            else []
        )
        detail = ", at ".join(filter(None, [f"in {run.holder}", ", ".join(tasks)]))
        return RoutineConcern(run.name, "running", detail, f"To stop it: {end}", run.since, run.id)
    advice = f"The service or `ferrybus run {run.name}` goes on with it. To end it: {end}"
    return RoutineConcern(run.name, "unfinished", "its process has ended", advice, run.since, run.id)
