"""Starting each routine when it is due or asked for, and continuing the runs that were left open."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Container, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial

from ferrybus.bus.events import Event
from ferrybus.bus.store import Lease, LeaseHeld, LogError, LogStore, Mark
from ferrybus.bus.writer import exclusive_writer
from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines.controls import ON_QUEUE, passes_over, pauses
from ferrybus.routines.definition import Routine, RunRequest
from ferrybus.routines.execution import RoutineBusy, abandon
from ferrybus.routines.openings import AWAITED, first_open, go_on_if_open
from ferrybus.routines.progress import Progress
from ferrybus.routines.records import OUTCOMES, SCHEDULES, lease_name, open_run_names, open_runs, progress_of

Dispatch = Callable[[RunRequest], Awaitable[object]]
"""Has an Executor carry out the request, and returns when it has. May raise RoutineBusy."""

LOOK_SECONDS = 1.0  # between looks at the clock, which may jump, and at the open runs
_LATE = timedelta(seconds=60)
_PLANNED_AT_ONCE = 10  # a thousand would hold up the console for a tenth of a second
_AFTER_TROUBLE = 10.0


async def _always() -> bool:
    return True


async def _none() -> Container[str]:
    return ()


class Scheduler:
    """More than one may run on a log: it is the executor that lets a due time fire only once."""

    def __init__(
        self,
        log: LogStore,
        routines: Mapping[str, Routine],
        dispatch: Dispatch,
        notify: Callable[[str], None],
        *,
        knows_all: Callable[[], Awaitable[bool]] = _always,
        lease: Lease | None = None,
        closed: Callable[[], Awaitable[Container[str]]] = _none,
    ) -> None:
        """Unless it `knows_all`, another node may have routines that are not among these, and they are left be.

        `closed` gives the names of the connections that are closed or paused.
        """
        self._closed = closed
        self._knows_all, self._lease, self._has_strangers = knows_all, lease, False
        self._log, self._routines, self._dispatch, self._notify = log, routines, dispatch, notify
        self._next: dict[str, datetime] = {}
        self._soonest: datetime | None = None
        self._at_work: dict[str, asyncio.Task[None]] = {}
        self._busy_until: dict[str, datetime] = {}  # a due time before that was held up by its own last run
        self._is_planned = False
        self._looked_at = -math.inf
        self._wake = asyncio.Event()
        self._stop = asyncio.Event()

    def replace(self, routines: Mapping[str, Routine]) -> None:
        """After a reload. Runs under way are left to finish."""
        self._routines, self._is_planned = routines, False
        self._wake.set()

    def _look_now(self) -> None:
        self._looked_at = -math.inf
        self._wake.set()

    async def run(self, stop: asyncio.Event) -> None:
        """Until `stop` is set, and the dispatches under way have returned."""
        self._stop, last = stop, clock.now()
        waking = asyncio.create_task(stop.wait())
        waking.add_done_callback(lambda _: self._wake.set())
        ON_QUEUE.add(look_now := partial(asyncio.get_running_loop().call_soon_threadsafe, self._look_now))
        try:
            while not stop.is_set():
                self._wake.clear()
                now, pause = clock.now(), LOOK_SECONDS
                try:
                    if not self._is_planned or clock.is_ahead(last):
                        await self._plan(now)
                    last = now
                    if time.monotonic() - self._looked_at >= LOOK_SECONDS * 0.9:
                        self._looked_at = time.monotonic()
                        await self._follow_openings()
                        await self._take_up_open_runs()
                        if self._has_strangers and await self._knows_all():
                            await self._plan(now)
                    self._start_due(now)
                    if self._soonest:
                        pause = min(pause, (self._soonest - clock.now()).total_seconds())
                except LogError as error:
                    self._notify(f"scheduler: {error}")
                    self._is_planned, pause = False, LOOK_SECONDS
                await wait_for_stop(self._wake, pause)
            await asyncio.gather(*self._at_work.values())
        finally:
            ON_QUEUE.remove(look_now)
            for task in (waking, *self._at_work.values()):
                task.cancel()

    async def _plan(self, now: datetime) -> None:
        self._is_planned, routines = True, self._routines
        marks, plan = await self._log.marks(SCHEDULES), {}
        changes: dict[str, Mark | None] = dict.fromkeys(marks)
        changes |= {
            name: None
            for name in await self._log.marks(OUTCOMES)
            if name.removeprefix(OUTCOMES) not in routines
        }
        strangers = [name for name in changes if name.partition("/")[2] not in routines]
        self._has_strangers = bool(strangers) and not await self._knows_all()
        for name in strangers if self._has_strangers else ():
            del changes[name]
        for number, (name, routine) in enumerate(routines.items(), start=1):
            if number % _PLANNED_AT_ONCE == 0:
                await asyncio.sleep(0)
            if not routine.schedule:
                continue
            before = Progress.of(mark) if (mark := marks.get(SCHEDULES + name)) else Progress(now)
            if (progress := before.planned(routine.schedule, now)) == before:
                del changes[SCHEDULES + name]
            else:
                changes[SCHEDULES + name] = progress.as_mark()
            if due := progress.next_due(routine.schedule):
                plan[name] = due
        if changes:
            await self._log.append([], lease=self._lease, marks=changes)
        self._next, self._soonest = plan, now

    def _start_due(self, now: datetime) -> None:
        if self._soonest and self._soonest <= now:
            for name, due in self._next.items():
                if due <= now:
                    self._start(name)
            idle = (due for name, due in self._next.items() if name not in self._at_work)
            self._soonest = min(idle, default=None)

    async def _take_up_open_runs(self) -> None:
        if names := await open_run_names(self._log):
            for name in names - (self._routines.keys() & await pauses(self._log)):
                self._start(name)

    async def _follow_openings(self) -> None:
        if not (marks := await self._log.marks(AWAITED)):
            return
        closed, paused = await self._closed(), await pauses(self._log)
        for name in (self._routines.keys() - self._at_work.keys()) - paused.keys():
            if (mark := marks.get(AWAITED + name)) and first_open(mark, closed):
                with suppress(LeaseHeld):
                    await go_on_if_open(self._log, self._routines[name], closed)
                    await self._plan_next(name)
                    self._soonest = clock.now()

    def _start(self, name: str) -> None:
        if name not in self._at_work:
            self._at_work[name] = asyncio.create_task(self._turn(name))

    async def _turn(self, name: str) -> None:
        """At most one of these runs for a routine, so a due time waits for the run before it."""
        try:
            if (routine := self._routines.get(name)) is None and not await self._knows_all():
                await self._dispatch(RunRequest(name))
            elif routine is None:
                for record in await open_runs(self._log, name):
                    await abandon(self._log, record, "failed", "given up, because it is no longer configured")
            else:
                await self._dispatch(RunRequest(name, await self._due(routine)))
                self._busy_until[name] = clock.now()
        except (RoutineBusy, LeaseHeld):
            self._busy_until[name] = clock.now() + timedelta(seconds=LOOK_SECONDS)
            await wait_for_stop(self._stop, LOOK_SECONDS)
        except Exception as error:  # one routine's trouble must not end the scheduler
            self._notify(f"{name}: {describe(error)}")
            await wait_for_stop(self._stop, LOOK_SECONDS if isinstance(error, LogError) else _AFTER_TROUBLE)
        finally:
            with suppress(LogError):  # then it seems due again, and the executor finds that it is not
                await self._plan_next(name)
            del self._at_work[name]
            if due := self._next.get(name):
                self._soonest = min(due, self._soonest or due)
                self._wake.set()

    async def _due(self, routine: Routine) -> datetime | None:
        """Of several due times that have passed, only the last fires."""
        name, schedule, now = routine.name, routine.schedule, clock.now()
        first = self._next.get(name)
        if not (schedule and first and first <= now):
            return None
        if (due := schedule.last_until(now, first - timedelta(seconds=1))) is None:
            progress = await progress_of(self._log, name)  # a run by hand may have made the retry needless
            return first if progress and progress.retry_at == first else None
        catches_up = schedule.worth_catching_up(due, now)
        if not catches_up or now - max(first, self._busy_until.get(name, first)) > _LATE:
            await self._record_miss(name, first, due, given_up=not catches_up)
        return due if catches_up else None

    async def _record_miss(self, name: str, first: datetime, last: datetime, *, given_up: bool) -> None:
        async with exclusive_writer(self._log, lease_name(name)) as writer:
            progress = await progress_of(self._log, name)
            if not progress or progress.until >= first:
                return
            then = "that is too late to catch up" if given_up else "it is caught up once"
            event = Event(
                id=f"missed:{name}:{clock.timestamp(first)}",
                type="schedule.missed",
                level="error" if given_up else "warning",
                message=f"{name}: did not run at {first.astimezone():%Y-%m-%d %H:%M:%S %Z}; {then}",
                headers={"routine": name},
                data={"due": clock.timestamp(first), "caught_up": not given_up},
            )
            marks = {SCHEDULES + name: progress.passed(last).as_mark()} if given_up else {}
            events = [] if await passes_over(self._log, name, last) else [event]
            await self._log.append(events, lease=writer.lease, marks=marks)

    async def _plan_next(self, name: str) -> None:
        routine, progress = self._routines.get(name), await progress_of(self._log, name)
        self._next.pop(name, None)
        if not (routine and routine.schedule):
            return
        # A scheduler with another configuration dropped it, or the clock was set back during the run.
        if not progress or clock.is_ahead(progress.until):
            self._is_planned = False
        elif due := progress.next_due(routine.schedule):
            self._next[name] = due
