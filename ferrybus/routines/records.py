"""What the log knows of routines. A run is the stream `routine/NAME/RUN`, open until it has finished."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

from ferrybus.bus.events import Effect, Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.endpoints.closures import Closure, in_words
from ferrybus.foundation.text import printable
from ferrybus.routines.progress import Progress
from ferrybus.routines.tasks.base import TaskResult

RUNS = "routine/"
SCHEDULES = "schedule/"  # marks: each holds a Progress
OUTCOMES = "outcome/"  # marks: how each routine's last run ended


def lease_name(routine: str) -> str:
    return RUNS + routine


async def progress_of(log: LogStore, routine: str) -> Progress | None:
    return Progress.of(mark) if (mark := await log.mark(SCHEDULES + routine)) else None


async def drop_retry(log: LogStore, transfer: str) -> None:
    if (progress := await progress_of(log, transfer)) and progress.tries:
        await log.append([], marks={SCHEDULES + transfer: progress.settled().as_mark()})


@dataclass
class Unit:
    """A task, for one member."""

    attempts: int = 0
    failures: int = 0
    waits: int = 0  # attempts that found a connection closed
    waits_for: str = ""  # in words, while it does
    since: int = 0
    running: bool = False
    retry_at: float = 0
    result: TaskResult | None = None  # final


@dataclass
class RunRecord:
    """One run of a routine, folded from its events."""

    routine: str
    id: str
    began: datetime | None = None  # None while it is queued
    due: str | None = None
    by: str | None = None
    # The file's `id` and `stream`, with `by` and `reason`. See `queueing`.
    replay: Mapping[str, str] | None = None
    units: dict[tuple[str, str], Unit] = field(default_factory=dict)  # by task and member
    results: dict[str, TaskResult] = field(default_factory=dict)  # of whole tasks that ran
    states: dict[str, str] = field(default_factory=dict)  # of those, and of the skipped
    state: str | None = None  # once it has finished
    message: str = ""

    @classmethod
    def fold(cls, events: Sequence[Event]) -> Self:
        record = cls(events[0].headers["routine"], events[0].headers["routine_run"])
        for event in events:
            record.apply(event)
        return record

    def unit(self, task: str, member: str) -> Unit:
        return self.units.setdefault((task, member), Unit())

    def apply(self, event: Event) -> None:
        data, task = event.data, event.headers.get("task", "")
        unit = self.unit(task, event.headers.get("member", "")) if task else Unit()
        match event.type:
            case "routine.queued":
                self.by, self.replay = data["by"], data.get("replay")
            case "routine.started":
                self.began, self.due, self.by = event.time, data["due"], data["by"]
            case "routine.finished":
                self.state, self.message = data["state"], event.message
            case "task.started":
                unit.attempts, unit.since, unit.running = data["attempt"], data["since"], True
                unit.waits_for = ""
            case "task.waiting":
                unit.running, unit.waits, unit.waits_for = False, unit.waits + 1, data["detail"]
            case "task.retrying":
                unit.running, unit.retry_at, unit.failures = False, data["retry_at"], data["failures"]
            case "task.skipped":
                self.states[task] = "skipped"
            case "task.finished" | "task.failed":
                unit.running, unit.result = (
                    False,
                    TaskResult(data["state"], data["detail"], data["data"], event.level == "warning"),
                )
                if "member" not in event.headers:
                    self.results[task], self.states[task] = unit.result, data["state"]

    @property
    def waits_for(self) -> str:
        """The closures that hold up its tasks, in words."""
        return "; ".join(sorted({each.waits_for for each in self.units.values()} - {""})[:3])

    def waiting(self, task: str, member: str, closures: Sequence[Closure]) -> Event:
        data = {"detail": in_words(closures), "closures": [each.as_data() for each in closures]}
        return self.event(
            "task.waiting", f"it waits, because {data['detail']}", data, task=task, member=member
        )

    def event(
        self,
        type: str,
        message: str,
        data: Mapping[str, Any] | None = None,
        *,
        task: str = "",
        member: str = "",
        level: Level = "info",
        effect: Effect = "add",
    ) -> Event:
        headers = {"routine": self.routine, "routine_run": self.id, "task": task, "member": member}
        subject = [self.routine, f"{task} for {member}" if member else task]
        return Event(
            type=type,
            message=printable(": ".join(filter(None, [*dict.fromkeys(subject), message]))),
            level=level,
            headers={key: value for key, value in headers.items() if value},
            data=data or {},
            stream=f"{RUNS}{self.routine}/{self.id}",
            effect=effect,
        )


async def open_runs(log: LogStore, routine: str | None = None) -> list[RunRecord]:
    """Those that have begun first, then the queued ones in order."""
    streams = [events async for _, events in log.all_open_streams(f"{RUNS}{routine}/" if routine else RUNS)]
    streams.sort(key=lambda events: events[0].position)
    return sorted(map(RunRecord.fold, streams), key=lambda record: record.began is None)


async def open_run_names(log: LogStore) -> set[str]:
    return {stream.split("/")[1] async for stream, _ in log.all_open_streams(RUNS)}
