import asyncio
from collections import Counter

import pytest

from ferrybus.routines import cancelling, controls
from ferrybus.routines.execution import RoutineBusy
from ferrybus.routines.records import open_runs
from tests.routines.bench import acts, bench, until, write_routine
from tests.support.project import config

pytestmark = pytest.mark.anyio

BRANCHES = """
    a: {act, ends: [%s]}
    good: {act, after: {a: succeeded}}
    idle: {act, after: {a: empty}, ends: [empty]}
    bad: {act, after: {a: failed}}
    last: {act, after: {good: always, idle: always, bad: always}, ends: [empty]}
    either: {act, after: {good: succeeded, bad: succeeded}, join: any}
    both: {act, after: {good: succeeded, bad: succeeded}}
"""


@pytest.mark.parametrize(
    ("end", "ran", "state"),
    [
        ("succeeded", {"good", "either"}, "succeeded"),
        ("empty", {"idle"}, "empty"),
        ("failed", {"bad", "either"}, "failed"),
        ("raise", {"bad", "either"}, "failed"),
    ],
)
async def test_a_run_branches_on_end_states(project, end, ran, state):
    async with bench(project, write_routine(project, BRANCHES % end)) as b:
        record = await b.run()
        assert Counter(acts(project)) == Counter({"a", "last", *ran})
        assert (record.state, record.states["both"]) == (state, "skipped")
        assert record.results["last"].data["saw"] == sorted({"a", *ran} - {"either"})
        errors = [each.type for each in await b.events() if each.level == "error"]
        assert errors == (["task.failed"] if state == "failed" else [])
        assert not await open_runs(b.log)


async def test_independent_branches_run_side_by_side(project):
    async with bench(project, write_routine(project, "a: {act, waits_for: b}\nb: {act, waits_for: a}")) as b:
        assert (await b.run()).state == "succeeded"


async def test_a_run_records_its_configuration_and_who_executed_it(project):
    async with bench(project, write_routine(project, "a: {act}")) as b:
        await b.run()
        (started,), (task,) = await b.events("routine.started"), await b.events("task.started")
        assert started.data["config_version"] == b.config.version
        assert started.data["by"] == "tester"
        assert task.data["executor"].startswith("process ")


@pytest.mark.parametrize(("retries", "state"), [(1, "failed"), (2, "succeeded"), (5, "succeeded")])
async def test_a_failure_is_retried_as_often_as_asked(project, retries, state):
    task = f"a: {{act, ends: [raise, failed, succeeded], retries: {retries}, retry_delay: 10ms}}"
    async with bench(project, write_routine(project, task)) as b:
        assert (await b.run()).state == state
        assert len(acts(project)) == min(retries + 1, 3)


@pytest.mark.parametrize(("repeatable", "state"), [("false", "failed"), ("true", "succeeded")])
async def test_an_attempt_cut_off_at_its_time_limit_is_retried_only_if_that_is_safe(
    project, repeatable, state
):
    task = "a: {act, ends: [hang, succeeded], time_limit: 300ms, retries: 1, retry_delay: 0, repeatable: X}"
    task = task.replace("X", repeatable)
    async with bench(project, write_routine(project, task)) as b:
        assert (await b.run()).state == state
        assert "time_limit of 0.3 s" in (await b.events("task.failed", "task.retrying"))[0].message


async def test_a_routines_time_limit_ends_it_with_an_error(project):
    text = write_routine(
        project, "a: {act, waits_for: never}\nb: {act, after: {a: always}}", extra="time_limit: 200ms"
    )
    async with bench(project, text) as b:
        assert (await b.run()).state == "failed"
        assert "b" not in acts(project)
        assert [each.type for each in await b.events() if each.level == "error"] == ["routine.finished"]


async def test_runs_of_one_routine_never_overlap_and_cancel_ends_the_one_at_work(project):
    text = write_routine(project, "a: {act, waits_for: never, retries: 3}\nb: {act, after: {a: always}}")
    async with bench(project, text) as b:
        first = asyncio.create_task(b.run())
        await until(lambda: acts(project))
        with pytest.raises(RoutineBusy):
            await b.run()
        (run,) = await cancelling.runs_under_way(b.log)
        assert await cancelling.cancel(b.log, await cancelling.find_runs(b.log, run.id[:8], None), "ann", 20)
        assert ((await first).state, acts(project)) == ("cancelled", ["a"])
        assert not await b.log.marks("cancel/")


async def test_an_old_request_to_cancel_does_not_stop_a_later_run(project):
    async with bench(project, write_routine(project, "a: {act}")) as b:
        await controls.cancel(b.log, "r", "ann")
        assert (await b.run()).state == "succeeded"


async def test_a_drain_lets_the_task_at_work_finish_and_a_later_process_does_the_rest(project):
    async with bench(
        project, write_routine(project, "a: {act, waits_for: go}\nb: {act, after: {a: succeeded}}")
    ) as b:
        executor = b.executor()
        first = asyncio.create_task(b.run(executor=executor))
        await until(lambda: acts(project))
        executor.drain.set()
        project.write("acts", "a\ngo\n")
        left = await first
        assert (left.state, left.states) == (None, {"a": "succeeded"})
        continued = await b.run()
        assert (continued.id, continued.state, acts(project)) == (left.id, "succeeded", ["a", "go", "b"])


class Death(BaseException):
    pass


class DyingLog:
    """Dies at its nth commit, before or after the log has it."""

    def __init__(self, log, at):
        self._log, self._left = log, at

    def __getattr__(self, name):
        return getattr(self._log, name)

    async def append(self, events, **more):
        self._left -= 1
        if self._left > 0:
            await self._log.append(events, **more)
            self._left -= 1
        if self._left <= 0:
            raise Death


@pytest.mark.slow_except("1")
@pytest.mark.parametrize("at", range(1, 19))
async def test_after_a_crash_at_any_commit_nothing_unsafe_runs_twice_and_no_delivery_is_forgotten(
    project, at
):
    tasks = """
        send: {type: transfer, transfer: t}
        book: {act, after: {send: succeeded}}
        safe: {act, after: {book: always}, repeatable: true}
    """
    project.write("in/a")
    async with bench(project, write_routine(project, tasks, top=config(source="quiet_for: 0"))) as b:
        try:
            record = await b.run(executor=b.executor(DyingLog(b.log, at)))
        except Death:
            assert at <= 16
            finished = await b.events("routine.finished")
            record = None if finished else await b.run()
        (finished,) = await b.events("routine.finished")
        states, done = finished.data["tasks"], Counter(acts(project))
        assert (states["send"], states["safe"], project.names("out")) == ("succeeded", "succeeded", ["a"])
        assert done["safe"] in (1, 2)
        if states["book"] == "succeeded":
            assert done["book"] == 1
        else:
            assert done["book"] <= 1
            assert "not run again" in record.results["book"].message


async def test_a_task_runs_once_for_each_member_and_fails_if_one_does(project):
    top = """
        connections:
          x: {data: {end: succeeded}}
          y: {data: {end: failed}}
        groups: {all: [x, y]}
    """
    async with bench(
        project, write_routine(project, 'a: {act, connection: all, ends: ["{CP:/end}"]}', top=top)
    ) as b:
        record = await b.run()
        assert sorted(acts(project)) == ["ax", "ay"]
        assert record.results["a"].data == {"members": {"x": "succeeded", "y": "failed"}}
        assert record.state == "failed"


async def test_a_paused_transfer_does_not_run_as_a_task_either(project):
    project.write("in/a")
    text = write_routine(project, "send: {type: transfer, transfer: t}", top=config(source="quiet_for: 0"))
    async with bench(project, text) as b:
        await controls.pause(b.log, "t", "ann")
        assert "paused by ann" in (await b.run()).results["send"].message
        assert project.names("in") == ["a"]
