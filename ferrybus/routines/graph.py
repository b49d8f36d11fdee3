"""Walking one run through its graph of tasks. Each start and end is committed before what depends on it."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import asdict, replace
from typing import Any

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.bus.tail import last_position
from ferrybus.endpoints.closures import Closure
from ferrybus.foundation import clock
from ferrybus.foundation.errors import Stopped
from ferrybus.foundation.waiting import wait_for_stop
from ferrybus.routines import controls
from ferrybus.routines.definition import Assignment, Node, Perform, Routine
from ferrybus.routines.records import RunRecord
from ferrybus.routines.tasks.base import EndState, TaskResult
from ferrybus.transfer.pauses import LOOK_SECONDS, paused_connections

# A task that takes the service down with it must not be started for ever.
MOST_INTERRUPTIONS = 20
_UNKNOWN = "It may have done its work, so it is not run again. If that would be safe, set 'repeatable: true'."


class Walk:
    def __init__(
        self,
        routine: Routine,
        record: RunRecord,
        commit: Callable[[Event], Awaitable[None]],
        perform: Perform,
        log: LogStore,
        *,
        waits: bool = True,
    ) -> None:
        self._routine, self._record, self._commit, self._perform = routine, record, commit, perform
        self._log, self._waits = log, waits
        self._settled = {name: asyncio.Event() for name in routine.nodes}
        self._start_no_more = asyncio.Event()
        self._attempts: dict[asyncio.Event, bool] = {}  # the stop of each, and whether it has begun
        self.ended_early: tuple[str, str] | None = None  # the run's state, and why

    async def to_the_end(self, drain: asyncio.Event, stop: asyncio.Event) -> bool:
        """False if the run must stay open, for a later process to continue."""
        name, record = self._routine.name, self._record
        assert record.began

        def cancel(by: str) -> None:
            self._end_early("cancelled", f"cancelled by {by}")

        async def obey(event: asyncio.Event, *, at_work_too: bool) -> None:
            await event.wait()
            self._halt(at_work_too=at_work_too)

        if by := await controls.cancelled_by(self._log, name, record.id, record.began):
            cancel(by)
        watchers = [obey(drain, at_work_too=False), obey(stop, at_work_too=True), self._keep_time()]
        watching = list(map(asyncio.create_task, watchers))
        try:
            async with controls.on_cancel(self._log, name, record.id, record.began, cancel):
                await self._together(map(self._task, self._routine.nodes.values()))
        finally:
            for each in watching:
                each.cancel()
        return bool(self.ended_early) or record.states.keys() >= self._routine.nodes.keys()

    async def _keep_time(self) -> None:
        if limit := self._routine.settings.time_limit:
            await asyncio.sleep(limit)
            self._end_early("failed", f"stopped at its time_limit of {limit:g} s")

    def _end_early(self, state: str, why: str) -> None:
        if not self._record.states.keys() >= self._routine.nodes.keys():
            self.ended_early = self.ended_early or (state, why)
        self._halt(at_work_too=True)

    def _halt(self, *, at_work_too: bool) -> None:
        self._start_no_more.set()
        for stop, has_begun in self._attempts.items():
            if at_work_too or not has_begun:
                stop.set()

    async def _together(self, work: Iterable[Coroutine[Any, Any, None]]) -> None:
        """If one cannot commit, the others are stopped and awaited: no task may outlive the run's lease."""

        async def guarded(each: Coroutine[Any, Any, None]) -> None:
            try:
                await each
            except Exception:
                self._halt(at_work_too=True)
                raise

        for outcome in await asyncio.gather(*map(guarded, work), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _task(self, node: Node) -> None:
        record = self._record
        try:
            for name in node.settings.after:
                await self._settled[name].wait()
            if node.name in record.states or not record.states.keys() >= node.settings.after.keys():
                return
            if node.may_run(record.states):
                await self._members(node)
            elif not self._start_no_more.is_set():
                await self._commit(record.event("task.skipped", "skipped", task=node.name))
        finally:
            self._settled[node.name].set()

    async def _members(self, node: Node) -> None:
        turns = asyncio.Semaphore(node.members_at_once)
        await self._together(self._unit(node, member, turns) for member in node.instances)
        results = {member: self._record.unit(node.name, member).result for member in node.instances}
        states = {member: result.state for member, result in results.items() if result}
        if "" not in results and len(states) == len(results):
            counts = Counter(states.values())
            state: EndState = (
                "failed" if counts["failed"] else "succeeded" if counts["succeeded"] else "empty"
            )
            message = ", ".join(f"{number} {each}" for each, number in sorted(counts.items()))
            failed = [member for member, each in states.items() if each == "failed"]
            message += f" ({', '.join(failed[:20])})" if failed else ""
            await self._finish(node, "", TaskResult(state, message, {"members": states}, reported=True))

    async def _unit(self, node: Node, member: str, turns: asyncio.Semaphore) -> None:
        unit = self._record.unit(node.name, member)
        if unit.running and not await self._may_go_on(node, member):
            return
        while unit.result is None:
            pause = min(unit.retry_at - clock.now().timestamp(), node.settings.retry_delay)
            if pause > 0:
                await wait_for_stop(self._start_no_more, pause)
            async with turns:
                result = await self._attempt(node, member)
            if result is None:
                return
            is_safe = not result.interrupted or node.is_repeatable(member)
            if result.waits_for and not (self._routine.is_transfer or self.ended_early):
                closures = [*map(Closure.from_data, result.waits_for)]
                await self._commit(self._record.waiting(node.name, member, closures))
                if not self._waits:
                    return
                await self._wait_for_opening(closures)
            elif result.state != "failed" or self.ended_early:
                await self._finish(node, member, result)
            elif result.interrupted and self._start_no_more.is_set():
                return  # whoever continues the run decides, as after a kill
            elif unit.failures < node.settings.retries and is_safe:
                await self._retry(node, member, result.message, unit.failures + 1, node.settings.retry_delay)
            elif unit.failures < node.settings.retries:
                await self._finish(node, member, replace(result, message=f"{result.message}. {_UNKNOWN}"))
            else:
                await self._finish(node, member, result)

    async def _wait_for_opening(self, closures: list[Closure]) -> None:
        """It holds no worker meanwhile, and uses up no retry. For a transfer's own run, see `openings`."""
        while not self._start_no_more.is_set():
            await wait_for_stop(self._start_no_more, LOOK_SECONDS)
            paused = await paused_connections(self._log)
            if any(
                each.is_over or (each.is_pause and paused.get(each.connection) != each) for each in closures
            ):
                return

    async def _may_go_on(self, node: Node, member: str) -> bool:
        """The log says that it started, and no more."""
        unit, message = self._record.unit(node.name, member), "interrupted when its run was"
        if not node.is_repeatable(member):
            message = f"{message}. {_UNKNOWN}"
        elif unit.attempts - unit.failures - unit.waits >= MOST_INTERRUPTIONS:
            message = f"interrupted {MOST_INTERRUPTIONS} times, and given up"
        elif not self.ended_early:
            await self._retry(node, member, message, unit.failures, 0)
            return True
        await self._finish(node, member, TaskResult("failed", message, interrupted=True))
        return False

    async def _attempt(self, node: Node, member: str) -> TaskResult | None:
        """None if it did not begin."""
        record, unit, stop = self._record, self._record.unit(node.name, member), asyncio.Event()
        limit, timer = node.settings.time_limit, None
        assert record.began
        assignment = Assignment(
            record.routine,
            node.name,
            record.id,
            record.began.isoformat(),
            member,
            unit.attempts + 1,
            record.due,
            unit.since if unit.attempts else await last_position(self._log),
            {name: asdict(record.results[name]) for name in self._before(node) if name in record.results},
            record.replay,
        )

        async def begin(executor: str) -> None:
            nonlocal timer
            self._attempts[stop] = True
            data = {"attempt": assignment.attempt, "since": assignment.since, "executor": executor}
            await self._commit(record.event("task.started", "started", data, task=node.name, member=member))
            timer = asyncio.get_running_loop().call_later(limit, stop.set) if limit else None

        if self._start_no_more.is_set():
            return None
        self._attempts[stop] = False
        try:
            result = await self._perform(assignment, stop, begin)
        except Stopped:
            return None
        finally:
            del self._attempts[stop]
            if timer:
                timer.cancel()
        if result.state != "failed" or not stop.is_set():
            return result
        if self.ended_early:
            return replace(result, message=self.ended_early[1], interrupted=True, reported=True)
        if limit and not self._start_no_more.is_set():
            result = replace(result, message=f"stopped at its time_limit of {limit:g} s", reported=False)
        return replace(result, interrupted=True)

    def _before(self, node: Node) -> set[str]:
        found, waiting = set[str](), list(node.settings.after)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._routine.nodes[name].settings.after
        return found

    async def _retry(self, node: Node, member: str, why: str, failures: int, pause: float) -> None:
        data = {"error": why, "failures": failures, "retry_at": clock.now().timestamp() + pause}
        message = f"{why}; it runs again" + (f" in {pause:g} s" if pause else "")
        await self._commit(
            self._record.event("task.retrying", message, data, task=node.name, member=member, level="warning")
        )

    async def _finish(self, node: Node, member: str, result: TaskResult) -> None:
        data: dict[str, Any] = {"state": result.state, "detail": result.message, "data": result.data}
        message = result.message or {"empty": "nothing to do"}.get(result.state, result.state)
        level: Level = "info"
        if failed := result.state == "failed":
            level = "warning" if result.reported else "error"
            data |= {"error": message, "interrupted": result.interrupted}
        kind = "task.failed" if failed else "task.finished"
        await self._commit(
            self._record.event(kind, message, data, task=node.name, member=member, level=level)
        )
