"""The service tries a scheduled transfer again while its trouble can pass."""

import asyncio
from datetime import timedelta

import pytest

from ferrybus.endpoints import LoginFailed
from ferrybus.endpoints.connection import Connection
from ferrybus.routines import controls
from ferrybus.routines.attention import find_routine_concerns
from tests.routines.bench import bench
from tests.routines.test_running_scheduler import DAILY, scheduling, time  # noqa: F401
from tests.support.project import config

pytestmark = pytest.mark.anyio


def transfer(extra=DAILY % "", source=""):
    return config(source=f"quiet_for: 0\n{source}", extra=f"timezone: UTC\nretries: 0\n{extra}")


async def retry_time(b):
    times = (each.retry_at for each in await find_routine_concerns(b.log, ["t"]) if each.state == "retrying")
    return next(times, None)


async def all_retries(b, time):  # noqa: F811
    times = []
    while at := await retry_time(b):
        times.append(f"{at:%a %H:%M:%S}")
        time.now = at
        await time.settle()
    return times


@pytest.fixture
def partner_is_down(project):
    project.write("in/a")
    return project.write("out", "not a folder")


async def test_a_file_goes_once_the_partner_is_back(project, time, partner_is_down):  # noqa: F811
    async with bench(project, transfer()) as b:
        async with scheduling(b, time):
            await time.go(1, 6, 30)
            assert f"{await retry_time(b):%H:%M:%S}" == "06:30:30"
            await time.go(1, 6, 31)
            assert f"{await retry_time(b):%H:%M:%S}" == "06:32:00"
        partner_is_down.unlink()
        async with scheduling(b, time):  # a restart forgets nothing
            await time.go(1, 6, 40)
            assert (project.names("out"), await retry_time(b)) == (["a"], None)
            project.write("in/b")
            await time.go(1, 12, 0)
        assert (project.names("in"), await b.events("schedule.missed")) == (["b"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "last"),
    [
        (DAILY % "" + "\nnot_after: '06:40'", "Mon 06:37:30"),
        ("schedule: {every: 2h, between: 06:30-07:00}", "Mon 06:45:30"),
        ("schedule: {at: ['06:30', '06:35']}", "Mon 06:33:30"),
        (DAILY % ", weekdays: mon", "Mon 23:33:30"),
    ],
)
async def test_retries_end_with_the_window(project, time, partner_is_down, extra, last):  # noqa: F811
    async with bench(project, transfer(extra)) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        assert (await all_retries(b, time))[-1] == last


async def test_a_retry_is_not_made_up_for_after_its_window(project, time, partner_is_down):  # noqa: F811
    async with bench(project, transfer("schedule: {every: 2h, between: 06:30-07:00}")) as b:
        async with scheduling(b, time):
            await time.go(1, 6, 30)
        partner_is_down.unlink()
        time.now += timedelta(hours=1)
        async with scheduling(b, time):
            assert (project.names("in"), await retry_time(b)) == (["a"], None)


async def test_a_file_that_was_not_ready_and_a_source_that_was_away_are_tried_again(project, time):  # noqa: F811
    async with bench(project, transfer(source="marker: '*.done'")) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        project.write("in/a")
        await time.go(1, 6, 31)
        project.write("in/a.done")
        await time.go(1, 6, 32)
        assert (project.names("out"), await retry_time(b)) == (["a"], None)


async def test_wrong_content_is_not_tried_again(project, time):  # noqa: F811
    project.write("in/a.gz", "no gzip")
    async with bench(project, transfer(DAILY % "" + "\nsteps: [{type: gunzip}]")) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        assert (len(await b.events("file.failed")), await retry_time(b)) == (1, None)


async def test_a_refused_login_is_not_tried_again(project, time, monkeypatch):  # noqa: F811
    async def refuse(*_, **__):
        raise LoginFailed("wrong password")

    monkeypatch.setattr(Connection, "list", refuse)
    async with bench(project, transfer()) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        assert (len(await b.events("run.failed")), await retry_time(b)) == (1, None)


async def test_no_retry_starts_in_a_pause(project, time, partner_is_down):  # noqa: F811
    async with bench(project, transfer()) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        await controls.pause(b.log, "t", "ann")
        partner_is_down.unlink()
        await time.go(1, 6, 31)
        assert project.names("in") == ["a"]


async def test_a_failed_file_does_not_wait_for_a_clock_that_was_set_back(project, time, partner_is_down):  # noqa: F811
    async with bench(project, transfer("schedule: {every: 10m}")) as b, scheduling(b, time):
        await time.go(1, 16, 0)
        partner_is_down.unlink()
        await time.go(1, 6, 0)
        await time.go(1, 6, 1)
        assert project.names("out") == ["a"]


async def test_a_run_by_hand_that_leaves_nothing_ends_the_retries(project, time, partner_is_down):  # noqa: F811
    async with bench(project, transfer()) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        partner_is_down.unlink()
        assert await asyncio.to_thread(project.start("run", "t").wait) == 0
        assert await retry_time(b) is None
        project.write("in/b")
        await time.go(1, 6, 31)
        assert project.names("in") == ["b"]


async def test_a_marker_that_never_comes_is_waited_for_only_for_some_hours(project, time):  # noqa: F811
    project.write("in/a")
    async with bench(project, transfer(source="marker: '*.done'")) as b, scheduling(b, time):
        await time.go(1, 6, 30)
        assert (await all_retries(b, time))[-1] == "Mon 12:33:30"
        await time.go(2, 6, 30)
        assert await retry_time(b) is None
