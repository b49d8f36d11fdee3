import asyncio
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import AsyncMock

import pytest

from ferrybus.foundation import clock
from ferrybus.routines import controls, scheduler
from ferrybus.routines.attention import find_routine_concerns
from ferrybus.routines.records import open_runs
from ferrybus.service.storage import opening
from tests.routines.bench import acts, bench, until, write_routine
from tests.support.project import config

pytestmark = pytest.mark.anyio
DAILY = 'schedule: {at: "06:30", timezone: UTC%s}'


class Time:
    def __init__(self):
        self.now, self.looks = datetime(2027, 3, 1, 6, tzinfo=UTC), 0

    def read(self):
        self.looks += 1
        return self.now

    async def go(self, day, hour, minute):
        """And give the schedulers time to do all that they would."""
        self.now = datetime(2027, 3, day, hour, minute, tzinfo=UTC)
        await self.settle()

    async def settle(self):
        for _ in range(2):
            seen = self.looks
            await until(lambda: self.looks > seen + 6 and not self.busy())  # noqa: B023

    def busy(self):
        return any(each.get_coro().__name__ == "_turn" for each in asyncio.all_tasks())


@pytest.fixture
def time(monkeypatch):
    moved = Time()
    monkeypatch.setattr(clock, "now", moved.read)
    monkeypatch.setattr(scheduler, "LOOK_SECONDS", 0.005)
    return moved


@asynccontextmanager
async def scheduling(b, time):
    stop, executor, troubles = asyncio.Event(), b.executor(), []
    routines = {name: each for name, each in b.config.routines.items() if name in ("r", "t")}
    running = scheduler.Scheduler(
        b.log, routines, lambda request: executor.run(routines[request.routine], request), troubles.append
    )
    task = asyncio.create_task(running.run(stop))
    await time.settle()
    try:
        yield running
    finally:
        stop.set()
        await task
    assert not troubles


async def test_a_run_that_is_asked_for_does_not_wait_for_the_next_look(project, time, monkeypatch):
    async with bench(project, write_routine(project, "a: {act}")) as b, scheduling(b, time):
        monkeypatch.setattr(scheduler, "LOOK_SECONDS", 3600)
        await controls.queue(b.log, "r", "tester")
        await until(lambda: acts(project) == ["a"])


async def test_a_due_time_fires_once_across_restarts_two_schedulers_and_a_clock_set_back(project, time):
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % "")) as b:
        async with scheduling(b, time), scheduling(b, time):
            assert acts(project) == []  # a new schedule owes nothing for yesterday
            await time.go(1, 6, 30)
            assert acts(project) == ["a"]
            await time.go(1, 5, 0)
            await time.go(1, 6, 30)
        async with scheduling(b, time):
            assert acts(project) == ["a"]
            await time.go(2, 6, 30)
        assert acts(project) == ["a", "a"]
        assert not await b.events("schedule.missed")


@pytest.mark.parametrize(("setting", "runs", "level"), [("", 1, "warning"), (", catch_up: 1h", 0, "error")])
async def test_due_times_that_passed_while_the_service_was_down_are_caught_up_once_and_logged(
    project, time, setting, runs, level
):
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % setting)) as b:
        async with scheduling(b, time):
            pass
        time.now += timedelta(days=3, hours=5)
        for _ in range(2):
            async with scheduling(b, time):
                assert len(acts(project)) == runs
        (missed,) = await b.events("schedule.missed")
        assert (missed.level, missed.data["due"][:16]) == (level, "2027-03-01T06:30")


async def test_a_clock_that_was_years_ahead_does_not_silence_the_schedule(project, time):
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % "")) as b, scheduling(b, time):
        time.now += timedelta(days=3000)
        await time.settle()
        await time.go(1, 6, 10)
        await time.go(1, 6, 30)
        assert len(acts(project)) == 2


async def test_a_due_time_waits_for_the_run_before_it(project, time):
    text = write_routine(project, "a: {act, waits_for: go}", extra="schedule: {every: 10m}")
    async with bench(project, text) as b, scheduling(b, time):
        time.now += timedelta(minutes=10)
        await until(lambda: acts(project))
        time.now += timedelta(minutes=35)
        seen = time.looks
        await until(lambda: time.looks > seen + 10)
        assert acts(project) == ["a"]
        project.write("acts", "a\ngo\n")
        await time.settle()
        assert acts(project) == ["a", "go", "a"]
        assert not await b.events("schedule.missed")


async def test_due_times_in_a_pause_are_passed_over(project, time):
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % "")) as b, scheduling(b, time):
        await controls.pause(b.log, "r", "ann")
        await time.go(1, 6, 30)
        await controls.resume(b.log, "r", "ann")
        await time.go(1, 9, 0)
        assert acts(project) == []
        await time.go(2, 6, 30)
        assert acts(project) == ["a"]


async def test_an_idle_poll_of_a_transfer_does_not_grow_the_log(project, time):
    (project / "in").mkdir()
    text = config(source="quiet_for: 0", extra="schedule: {every: 1m}")
    async with bench(project, text) as b, scheduling(b, time):
        for minute in (1, 2, 3):
            await time.go(1, 6, minute)
        assert (await b.events(), (await b.log.mark("outcome/t"))["state"]) == ([], "empty")
        project.write("in/a")
        await time.go(1, 6, 4)
        assert project.names("out") == ["a"]
        (started,) = await b.events("run.started")
        assert started.data == b.config.origin


async def test_a_requested_run_starts_and_one_of_a_removed_routine_is_given_up(project, time):
    async with bench(project, write_routine(project, "a: {act}")) as b:
        await controls.queue(b.log, "r", "ann")
        await controls.queue(b.log, "gone", "ann")
        async with scheduling(b, time):
            assert (acts(project), await open_runs(b.log)) == (["a"], [])
        ends = {each.headers["routine"]: each.data["state"] for each in await b.events("routine.finished")}
        assert ends == {"r": "succeeded", "gone": "failed"}


async def test_a_due_time_in_a_pause_is_not_caught_up_by_a_service_that_was_down(project, time):
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % "")) as b:
        async with scheduling(b, time):
            pass
        for act in (controls.pause, controls.pause, controls.resume):  # at 06:00, 07:00 and 08:00
            await act(b.log, "r", "ann")
            time.now += timedelta(hours=1)
        async with scheduling(b, time):
            assert (acts(project), await b.events("schedule.missed")) == ([], [])
            await time.go(2, 6, 30)
        assert acts(project) == ["a"]


async def test_a_poll_that_outlasts_a_change_of_its_schedule_leaves_the_new_one_in_force(project, time):
    (project / "in").mkdir()
    async with bench(project, config(source="quiet_for: 0", extra=DAILY % "")) as b:
        await b.log.append([], marks={"schedule/t": {"until": "2027-02-28T00:00:00+00:00", "rules": "old"}})
        executor, planned = b.executor(), {"until": "2027-03-01T06:01:00+00:00", "rules": "new"}

        async def perform(*order):
            await b.log.append([], marks={"schedule/t": planned})
            return await executor.perform(*order)

        assert (await b.run("t", replace(executor, perform=perform), due=time.now)).state == "empty"
        assert await b.log.mark("schedule/t") == planned


async def test_a_cancelled_run_does_not_clear_the_failure_before_it(project):
    async with bench(project, write_routine(project, "a: {act, ends: [raise]}")) as b:
        await b.run()
        await controls.cancel(b.log, "r", "ann", await controls.queue(b.log, "r", "ann"))
        assert (await b.run()).state == "cancelled"
        assert [each.state for each in await find_routine_concerns(b.log, ["r"])] == ["failed"]


async def test_a_task_runs_the_sql_of_its_version_and_a_change_makes_another(project):
    project.write("q.sql", "SELECT 1 AS n")
    text = write_routine(project, "a: {type: sql, database: d.sqlite, create: true, sql_file: q.sql}")
    async with bench(project, text) as b:
        project.write("q.sql", "SELECT 2 AS n")
        assert (await b.run()).results["a"].data["rows"] == [{"n": 1}]
        assert project.load(text).version != b.config.version


async def test_polls_look_at_the_other_transfers_once_for_each_version(project, monkeypatch):
    (project / "in").mkdir()
    check = AsyncMock(wraps=opening.refuse_renamed_transfers)
    monkeypatch.setattr(opening, "refuse_renamed_transfers", check)
    for version in (1, 2):
        async with bench(project, config(source="quiet_for: 0") + f"\n# {version}") as b:
            assert [(await b.run("t")).state for _ in range(3)] == ["empty"] * 3
        assert check.await_count == version


async def test_a_queued_run_waits_for_the_end_of_a_pause(project, time):
    async with bench(project, write_routine(project, "a: {act, waits_for: go}", extra=DAILY % "")) as b:
        async with scheduling(b, time), scheduling(b, time):
            for _ in range(2):
                await controls.queue(b.log, "r", "ann")
            await until(lambda: acts(project))
            await controls.pause(b.log, "r", "ann")
            project.write("acts", "a\ngo\n")
            await time.settle()
            await time.go(1, 6, 30)
        assert await b.run(due=time.now) is None  # as a node that had the job already
        assert acts(project) == ["a", "go"]
        assert "when the pause ends" in (await find_routine_concerns(b.log, ["r"]))[-1].detail
        await controls.resume(b.log, "r", "ann")
        async with scheduling(b, time):
            assert acts(project) == ["a", "go", "a"]


async def test_a_transfer_that_waits_for_its_turn_does_not_start_in_a_pause(project):
    project.write("in/a")
    async with bench(project, config(source="quiet_for: 0")) as b:
        lease = await b.log.acquire("transfer/t", "another run", 60)
        run = asyncio.create_task(b.run("t"))
        while not await b.events("task.started"):
            await asyncio.sleep(0.01)
        await controls.pause(b.log, "t", "ann")
        assert (await run).state == "empty"
        await b.log.release(lease)
    assert project.names("in") == ["a"]


@pytest.mark.parametrize("rule", ["every: 10m", "every: 2h", "cron: '0 * * * *'"])
@pytest.mark.parametrize("restart", [False, True])
async def test_an_interval_goes_on_after_the_clock_is_set_back(project, time, rule, restart):
    text = write_routine(project, "a: {act}", extra=f"schedule: {{{rule}, timezone: UTC}}")
    async with bench(project, text) as b:
        async with scheduling(b, time):
            await time.go(1, 8, 0)
            await time.go(1, 18, 0)
            if not restart:
                await time.go(1, 7, 59)
        time.now = datetime(2027, 3, 1, 7, 59, tzinfo=UTC)
        async with scheduling(b, time):
            await time.go(1, 8, 0)
        assert acts(project) == ["a"] * 3
        assert len({each.stream for each in await b.events("routine.started")}) == 3


async def test_a_set_time_that_has_not_fired_does_so_after_the_clock_is_set_back(project, time):
    time.now += timedelta(hours=10)
    async with bench(project, write_routine(project, "a: {act}", extra=DAILY % "")) as b, scheduling(b, time):
        await time.go(1, 6, 0)
        await time.go(1, 6, 30)
        assert acts(project) == ["a"]


async def test_a_pause_and_a_cancel_from_before_the_clock_was_set_back_stop_nothing(project, time):
    text = write_routine(project, "a: {act, waits_for: go}", extra=DAILY % "")
    async with bench(project, text) as b:
        await controls.pause(b.log, "r", "ann")
        time.now += timedelta(hours=1)
        await controls.resume(b.log, "r", "ann")
        await controls.cancel(b.log, "r", "ann")
        time.now -= timedelta(minutes=30)
        run = asyncio.create_task(b.run(due=time.now))
        await until(lambda: acts(project))
        time.now += timedelta(hours=1)
        await controls.cancel(b.log, "other", "ann")
        async with controls.on_cancel(b.log, "other", None, time.now, (heard := []).append):
            await until(lambda: heard)  # so the run has seen the requests too
        project.write("acts", "a\ngo\n")
        assert (await run).state == "succeeded"
