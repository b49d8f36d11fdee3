"""Runs as people look back on them: the ends of past ones, and the story of one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore, Selection
from ferrybus.routines.names import all_names
from ferrybus.routines.records import RUNS, RunRecord, lease_name

MOST_MESSAGES = 200


@dataclass(frozen=True)
class Ending:
    id: str
    state: str
    time: datetime
    seconds: float | None
    message: str
    position: int


@dataclass(frozen=True)
class PauseChange:
    state: str  # paused or resumed
    time: datetime
    by: str
    reason: str


@dataclass
class Attempt:
    member: str
    number: int
    state: str
    started: datetime
    executor: str
    seconds: float | None = None
    message: str = ""
    batch: str | None = None  # of a transfer that had work


@dataclass
class TaskStory:
    name: str
    after: Mapping[str, Sequence[str]]
    state: str = "waiting"
    message: str = ""
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(frozen=True)
class TaskMessage:
    time: datetime
    level: str
    task: str
    member: str
    text: str


@dataclass(frozen=True)
class RunStory:
    routine: str
    id: str
    state: str
    message: str
    by: str | None
    due: str | None
    began: datetime | None
    seconds: float | None
    config_version: str | None
    executor: str | None
    tasks: list[TaskStory]
    messages: list[TaskMessage]  # the last ones


async def past_runs(log: LogStore, routine: str, limit: int, before: int | None = None) -> list[Ending]:
    """Newest first. Scheduled runs of a transfer are not among them: see `past_batches`."""
    return await _endings(log, "routine.finished", "routine", routine, "routine_run", limit, before)


async def past_batches(log: LogStore, transfer: str, limit: int) -> list[Ending]:
    return await _endings(log, "run.finished", "transfer", transfer, "run", limit, None)


async def pause_changes(log: LogStore, routine: str, limit: int) -> list[PauseChange]:
    """Newest first."""
    types, where = ["routine.paused", "routine.resumed"], Selection(headers=(("routine", routine),))
    return [
        PauseChange(
            each.type.removeprefix("routine."), each.time, each.data["by"], each.data.get("reason", "")
        )
        for each in reversed(await log.read(types=types, where=where, limit=limit, from_end=True))
    ]


async def _endings(
    log: LogStore, type: str, header: str, name: str, id_header: str, limit: int, before: int | None
) -> list[Ending]:
    events: list[Event] = []
    for known_as in await all_names(log, name):
        where = Selection(headers=((header, known_as),))
        events += await log.read(types=[type], where=where, before=before, limit=limit, from_end=True)
    return [
        Ending(
            each.headers[id_header],
            each.data["state"],
            each.time,
            each.data.get("seconds"),
            each.message.removeprefix(f"{each.headers[header]}: "),
            each.position,
        )
        for each in sorted(events, key=lambda each: each.position, reverse=True)[:limit]
    ]


async def story_of(log: LogStore, routine: str, run_id: str) -> RunStory | None:
    streams = [f"{RUNS}{name}/{run_id}" for name in await all_names(log, routine)]
    events = [each for stream in streams async for each in log.read_all(stream=stream)]
    if not events:
        return None
    record, lease = RunRecord.fold(events), lease_name(routine)
    state = record.state or "queued"
    if record.began and not record.state:
        state = "running" if lease in await log.holders(lease) else "unfinished"
    origin = [each.data for each in events if each.type in ("routine.started", "routine.continued")] or [{}]
    messages = await log.read(
        after=events[0].position,
        before=events[-1].position if record.state else None,
        types=["task.message"],
        where=Selection(headers=(("routine_run", run_id),)),
        limit=MOST_MESSAGES,
        from_end=True,
    )
    return RunStory(
        routine,
        run_id,
        state,
        record.message.removeprefix(f"{record.routine}: "),
        record.by,
        record.due,
        record.began,
        events[-1].data.get("seconds"),
        origin[-1].get("config_version"),
        origin[-1].get("executor"),
        _tasks(events, record, origin[0].get("tasks", {}), state),
        [_message(record.routine, each) for each in messages],
    )


def _message(routine: str, event: Event) -> TaskMessage:
    task = event.headers["task"]
    text = event.message.removeprefix(f"{routine}: {task}: ")
    return TaskMessage(event.time, event.level, task, event.headers.get("member", ""), text)


def _tasks(
    events: Sequence[Event], record: RunRecord, graph: Mapping[str, Mapping[str, Sequence[str]]], state: str
) -> list[TaskStory]:
    tasks = {name: TaskStory(name, after) for name, after in graph.items()}
    at_work: dict[tuple[str, str], Attempt] = {}
    unended = "running" if state == "running" else "interrupted"
    for event in (each for each in events if "task" in each.headers):
        name, member, data = event.headers["task"], event.headers.get("member", ""), event.data
        task = tasks.setdefault(
            name, TaskStory(name, {})
        )  # the configuration may change before a run goes on
        if event.type == "task.started":
            at_work[name, member] = Attempt(member, data["attempt"], unended, event.time, data["executor"])
            task.attempts.append(at_work[name, member])
        elif attempt := at_work.pop((name, member), None):
            attempt.state, attempt.message = data.get("state", "failed"), data.get("error") or data["detail"]
            if data.get("interrupted") and attempt.message.startswith("cancelled by "):
                attempt.state = "cancelled"
            attempt.seconds = (event.time - attempt.started).total_seconds()
            own = data.get("data", {})
            attempt.batch = (
                str(own["run"]) if {"transfer", "run"} <= own.keys() and attempt.state != "empty" else None
            )
    running = {name for name, _ in at_work}
    for name, task in tasks.items():
        task.message = record.results[name].message if name in record.results else ""
        last_attempts = {each.member: each.state for each in task.attempts}.values()
        if "cancelled" in last_attempts and "failed" not in last_attempts:
            task.state = "cancelled"
        elif name in record.states:
            task.state = record.states[name]
        elif task.attempts:
            task.state = unended if name in running or state != "running" else "retrying"
        elif record.state:
            task.state = "not_run"
    return list(tasks.values())
