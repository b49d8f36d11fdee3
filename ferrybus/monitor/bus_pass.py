"""A monitor's pass over the bus.

A mail reports every matching event since the last mail. So the one question is whether a mail is due: for news,
for a reminder, or for a recovery. Repeats need no copy while they wait, because the log has them.
"""

import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from ferrybus.bus.events import Event
from ferrybus.bus.store import Cursor, Lease, LogStore
from ferrybus.bus.tail import last_position
from ferrybus.foundation import clock
from ferrybus.monitor.causes import MISSING, URGENT, Part, cause_of, is_engines, part_of
from ferrybus.monitor.memory import key_of, read_mark
from ferrybus.monitor.owners import Owners
from ferrybus.monitor.passes import Monitor, Pass
from ferrybus.monitor.problems import Condition, Problem
from ferrybus.monitor.report import State

URGENT_INTERVAL = 10.0  # in `serve`; a whole batch can fall into doubt, file by file
_WITH_CONDITION = ("transfer", "routine")
_PAGE = 200  # an event may be large
_SURVEY_SHARE = 0.25  # of a pass's time; putting events into a mail takes longer than finding them


@dataclass
class Conditions:
    """Reading a ledger is slow, so it is done again only after its transfer has written something."""

    position: int = 0
    known: dict[str, Condition] = field(default_factory=dict)


async def first_position(monitor: Monitor, lease: Lease | None) -> int:
    """Where a new monitor starts: before the first event within `look_back`. Older ones after it came late."""
    log, since = monitor.log, clock.now() - timedelta(seconds=monitor.settings.look_back)
    start = await last_position(log)
    before = start + 1
    while page := await log.read(before=before, from_end=True):
        if not (recent := [event.position for event in page if event.time >= since]):
            break
        start, before = recent[0] - 1, page[0].position
    if lease:
        await log.append([], lease=lease, cursor=Cursor(key_of(monitor.name), start))
    return start


class BusPass:
    def __init__(self, this: Pass, conditions: Conditions, seconds: float) -> None:
        self._pass, self._conditions, self._monitor = this, conditions, this.monitor
        self._problems, self._repeats = this.memory.problems, this.memory.notes.repeats
        self._now, self._pause = this.now.timestamp(), this.monitor.settings.remind_after
        self._deadline = time.monotonic() + seconds * _SURVEY_SHARE
        self._has_news = self._is_urgent = False
        self._owners_with_news: set[str] = set()
        self._seen: set[tuple[str, str]] = set()
        self._routines: dict[str, Condition] = {}
        self._erring: set[tuple[str, str]] = set()

    async def run(self, least_interval: float) -> None:
        this, log, name = self._pass, self._monitor.log, self._monitor.name
        this.memory.notes.source = this.memory.notes.error = None  # in case it had an outside source before
        if await this.is_jammed():
            return
        cursors = await log.cursors()
        mailed = cursors.get(key_of(name))
        if mailed is None:
            mailed = await first_position(self._monitor, this.lease)
        read = max(mailed, cursors.get(read_mark(name), 0))
        self._forget_old_problems()
        head = await self._survey(read)
        for key, problem in self._problems.items():
            if problem.kind in _WITH_CONDITION:
                problem.observe(await self._condition(problem), self._now, saw_error=key in self._erring)
        has_news = self._has_news or self._repeats.is_due(self._pause, self._now)
        owners = Owners(this.memory.notes.owners, mailed, self._pause, self._now)
        if has_news or owners.due or any(map(self._is_due, self._problems.values())):
            if this.must_wait(min(least_interval, URGENT_INTERVAL) if self._is_urgent else least_interval):
                return
            await self._report(owners, mailed, head)
        this.outcome.counting = this.memory.counting
        if this.outcome.counting:
            await this.commit(Cursor(read_mark(name), head) if head != read else None)
            return
        await this.commit(Cursor(key_of(name), head) if head != mailed else None)
        if this.lease and read_mark(name) in cursors:
            await log.drop_cursor(read_mark(name))

    async def _report(self, owners: Owners, mailed: int, head: int) -> None:
        problems = [
            (each, self._pass.owners_of(Part(each.kind, each.id, each.name)))
            for each in self._problems.values()
        ]
        owners.have_news(self._owners_with_news)
        for problem, its_owners in problems:
            if problem.has_recovered(self._pause, self._now) or (
                problem.new_causes and self._is_due(problem)
            ):
                owners.have_news(its_owners)
        due = owners.due
        for problem, its_owners in problems:
            problem.has_repeats |= problem.failing and not due.keys().isdisjoint(its_owners)
        found = self._matching(min([mailed, *due.values()]), head)
        await self._pass.report(found, await self._states(), owners.gets)
        for problem, _ in problems:
            problem.note_mail(self._pause, self._now)
        owners.note_mail({each for _, its_owners in problems for each in its_owners})
        self._repeats.note_mail(self._pause, self._now)

    def _forget_old_problems(self) -> None:
        for key in [key for key, each in self._problems.items() if each.is_over(self._pause, self._now)]:
            del self._problems[key]

    async def _survey(self, read: int) -> int:
        """Take in what is new, or as much as there is time for. Returns how far that is."""
        this, log, conditions = self._pass, self._monitor.log, self._conditions
        if conditions.position != read:
            conditions.known.clear()
        head = await last_position(log)
        async for event in _between(log, read, head):
            if (part := part_of(event)) and part.kind == "transfer":
                conditions.known.pop(part.id, None)
            if this.matches(event):
                self._take_in(event)
            if read + _PAGE <= event.position < head and time.monotonic() > self._deadline:
                head = event.position
                this.note_backlog()
                break
        conditions.position = head
        return head

    def _take_in(self, event: Event) -> None:
        if not is_engines(event):
            self._repeats.see(event, self._now)
            return
        part, cause = part_of(event), cause_of(event)
        if not (part and cause):
            self._has_news = True
            self._owners_with_news.update(self._pass.owners_of(part))
        self._is_urgent |= event.type in URGENT
        is_failure = event.level == "error" and event.type != MISSING
        if part and (cause or (is_failure and part.kind == "transfer")):
            key, since = (part.kind, part.id), event.time.timestamp()
            problem = self._problems.setdefault(key, Problem(*part, since))
            problem.see(cause, since)
            self._seen.add(key)
            if event.level == "error":
                self._erring.add(key)

    def _is_due(self, problem: Problem) -> bool:
        return self._now >= problem.due_at(self._pause) or problem.has_recovered(self._pause, self._now)

    async def _condition(self, problem: Problem) -> Condition:
        # A routine can get well without an event, so what is known of it holds for one pass.
        known = self._conditions.known if problem.kind == "transfer" else self._routines
        if problem.id not in known:
            known[problem.id] = await self._monitor.condition_of(problem.kind, problem.id)
        return known[problem.id]

    async def _states(self) -> list[State]:
        states = []
        for key, each in self._problems.items():
            recovered = each.has_recovered(self._pause, self._now)
            if each.kind not in _WITH_CONDITION or not (recovered or each.holds_events or key in self._seen):
                continue
            about = (datetime.fromtimestamp(each.since, UTC), await self._condition(each))
            if recovered:
                states.append(State(each.name, "recovered", *about, each.kind))
            elif each.failing and each.clean_since is None:
                is_known = each.has_repeats and not each.new_causes
                states.append(State(each.name, "still failing" if is_known else "failing", *about, each.kind))
            elif key in self._erring or each.failing:
                states.append(State(each.name, "clean", *about, each.kind))
        return states

    async def _matching(self, after: int, last: int) -> AsyncGenerator[tuple[Event, bool], None]:
        async for event in _between(self._monitor.log, after, last):
            if self._pass.matches(event):
                problem = self._problems.get((part.kind, part.id)) if (part := part_of(event)) else None
                yield event, cause_of(event) in problem.causes if problem else self._repeats.is_repeat(event)


async def _between(log: LogStore, after: int, last: int) -> AsyncGenerator[Event, None]:
    while after < last and (page := await log.read(after=after, before=last + 1, limit=_PAGE)):
        for event in page:
            yield event
        after = page[-1].position
