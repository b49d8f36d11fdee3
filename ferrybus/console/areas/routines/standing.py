"""How the routines stand now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from cronsim import CronSim

from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.console.alerts import Alert, alerts_of_transfer
from ferrybus.console.areas.routines.routes import RouteSummary, routes_of
from ferrybus.console.context import Console
from ferrybus.foundation import clock
from ferrybus.routines import history, records
from ferrybus.routines.attention import RoutineConcern, find_routine_concerns
from ferrybus.routines.definition import Routine
from ferrybus.routines.schedules.rule import Rule
from ferrybus.routines.schedules.wording import describe
from ferrybus.service.serve.deadlines import missed_deadlines
from ferrybus.transfer.definition import split_id

_LISTED = 100
_PAST_RUNS = 20
_NEXT_RUNS = 5
_ALERTS = 10
# Of several, the first is shown.
_FIRST_STATES = ("running", "unfinished", "paused", "queued", "failed", "retrying")


@dataclass(frozen=True)
class LastRun:
    state: str
    time: datetime
    message: str


@dataclass(frozen=True)
class RoutineSummary:
    name: str
    kind: Literal["routine", "transfer", "housekeeping"]
    state: str
    detail: str
    paused: bool
    schedule: str
    next_run: datetime | None
    last_run: LastRun | None
    description: str = ""
    owner: Sequence[str] = ()
    enabled: bool = True


@dataclass(frozen=True)
class RoutineList:
    routines: list[RoutineSummary]
    total: int
    next_start: int | None


@dataclass(frozen=True)
class OpenRun:
    id: str
    state: str
    since: datetime | None
    detail: str


@dataclass(frozen=True)
class RoutineDetails:
    routine: RoutineSummary
    next_runs: list[datetime]
    tasks: list[history.TaskStory]  # as configured, with their states in the run `shown_run`
    shown_run: str | None
    open_runs: list[OpenRun]
    runs: list[history.Ending]
    older: int | None
    batches: list[history.Ending]
    pauses: list[history.PauseChange]
    alerts: list[Alert]  # the first of a transfer's
    alert_count: int
    routes: list[RouteSummary]


async def listing(console: Console, part: str, start: int) -> RoutineList:
    routines, concerns = console.config.routines, await _concerns(console)
    found = [each for name, each in routines.items() if part.strip().casefold() in _searched(console, name)]
    found.sort(
        key=lambda each: (
            each.name not in concerns,
            each.name.startswith(PREFIX),
            each.is_transfer,
            each.name.casefold(),
        )
    )
    end = start + _LISTED
    shown = [await _summary(console, each, concerns.get(each.name, [])) for each in found[start:end]]
    return RoutineList(shown, len(found), end if end < len(found) else None)


def _searched(console: Console, name: str) -> str:
    transfer = console.config.transfers.get(name)
    about = [transfer.settings.description, *(transfer.settings.owner or ())] if transfer else []
    return "\n".join([name, *about]).casefold()


async def details(console: Console, routine: Routine, before: int | None) -> RoutineDetails:
    log, name = console.log, routine.name
    concerns = (await _concerns(console)).get(name, [])
    summary = await _summary(console, routine, concerns)
    own = {each.id for each in await records.open_runs(log, name)}
    open_runs = [
        OpenRun(each.run_id, each.state, each.since, each.detail)
        for each in concerns
        if each.run_id and each.run_id in own
    ]
    runs = await history.past_runs(log, name, _PAST_RUNS + 1, before)
    shown = [each.id for each in open_runs if each.since]
    if not (routine.is_transfer or routine.is_quiet):  # whose last run may have left no record
        shown += [each.id for each in await history.past_runs(log, name, 1)]
    story = await history.story_of(log, name, shown[0]) if shown else None
    states = {task.name: task.state for task in story.tasks} if story else {}
    unknown = summary.state if len(routine.nodes) == 1 else "not_run"
    alerts = []
    if routine.is_transfer:
        found, missed = (await console.concerns.recent()).found, await missed_deadlines(log)
        alerts = alerts_of_transfer(name, found, missed, console.config)
    return RoutineDetails(
        summary,
        _next_runs(routine, concerns, _NEXT_RUNS),
        [
            history.TaskStory(task, node.settings.after, states.get(task, unknown))
            for task, node in routine.nodes.items()
        ],
        story.id if story else None,
        open_runs,
        runs[:_PAST_RUNS],
        runs[_PAST_RUNS - 1].position if len(runs) > _PAST_RUNS else None,
        await history.past_batches(log, name, _PAST_RUNS) if routine.is_transfer else [],
        await history.pause_changes(log, name, _PAST_RUNS),
        alerts[:_ALERTS],
        len(alerts),
        await routes_of(console, name),
    )


async def _concerns(console: Console) -> dict[str, list[RoutineConcern]]:
    by_name: dict[str, list[RoutineConcern]] = {}
    for each in await find_routine_concerns(console.log, console.config.routines):
        by_name.setdefault(each.routine, []).append(each)
    names = {each.id: name for name, each in console.config.transfers.items()}
    for fault in (await console.concerns.recent()).found:  # such as one member that is down
        if fault.is_fault and not fault.id and (name := names.get(split_id(fault.transfer)[0])):
            concern = RoutineConcern(name, "failed", fault.detail, fault.advice, fault.since, None)
            by_name.setdefault(name, []).append(concern)
    return by_name


async def _summary(console: Console, routine: Routine, concerns: Sequence[RoutineConcern]) -> RoutineSummary:
    name, transfer = routine.name, console.config.transfers.get(routine.name)
    is_continuous = transfer is not None and transfer.settings.continuous
    why_disabled = console.config.why_disabled(name)
    is_paused = any(each.state == "paused" for each in concerns)
    last = await _last_run(console, routine)
    if why_disabled and not any(each.state == "running" for each in concerns):
        state, detail = "disabled", why_disabled
    elif concerns:
        first = min(concerns, key=lambda each: _FIRST_STATES.index(each.state))
        state, detail = str(first.state), first.detail.removeprefix(f"{name}: ")
    elif last and last.state == "failed":
        state, detail = "failed", last.message
    else:
        state, detail = "watching" if is_continuous else "idle", ""
    return RoutineSummary(
        name,
        "housekeeping" if name.startswith(PREFIX) else "transfer" if routine.is_transfer else "routine",
        state,
        detail,
        is_paused,
        "; ".join(map(_in_words, routine.schedule.rules))
        if routine.schedule
        else "never"
        if why_disabled
        else "continuous"
        if is_continuous
        else "on request",
        next(iter(_next_runs(routine, concerns, 1)), None),
        last,
        transfer.settings.description if transfer else "",
        (transfer and transfer.settings.owner) or (),
        not why_disabled,
    )


async def _last_run(console: Console, routine: Routine) -> LastRun | None:
    """An idle poll leaves only the mark, and a continuous transfer only batches."""
    name, found = routine.name, []
    if mark := await console.log.mark(records.OUTCOMES + name):
        message = mark["message"].removeprefix(f"{name}: ")
        found.append(LastRun(mark["state"], datetime.fromisoformat(mark["time"]), message))
    past = history.past_batches if routine.is_transfer else history.past_runs
    found += [LastRun(each.state, each.time, each.message) for each in await past(console.log, name, 1)]
    return max(found, key=lambda each: each.time, default=None)


def _in_words(rule: Rule) -> str:
    """`describe` leaves cron as it is written, because a schedule's fingerprint rests on its words."""
    text, cron = describe(rule), rule.days.cron
    if not (cron and text.startswith(written := f"cron {cron.text}")):
        return text
    words = CronSim(cron.text.replace("?", "*"), clock.now()).explain()
    return words[0].lower() + words[1:] + text.removeprefix(written)


def _next_runs(routine: Routine, concerns: Sequence[RoutineConcern], count: int) -> list[datetime]:
    if any(each.state == "paused" for each in concerns):
        return []
    times = [clock.now()]
    while routine.schedule and len(times) <= count and (due := routine.schedule.next_after(times[-1])):
        times.append(due)
    return [*(each.retry_at for each in concerns if each.retry_at), *times[1:]][:count]
