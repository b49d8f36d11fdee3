import asyncio
import os
import time
from datetime import datetime, timedelta

import pytest

from ferrybus.console.areas.routines.drawing import draw
from ferrybus.foundation import clock
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.routines.history import TaskStory
from ferrybus.routines.progress import Progress
from ferrybus.routines.records import SCHEDULES
from ferrybus.routines.tasks.base import TaskResult
from tests.console.test_transfers import work
from tests.support.console import open_console
from tests.support.project import config, project  # noqa: F401

pytestmark = pytest.mark.anyio

ROUTINES = """
routines:
  nightly:
    schedule: {cron: "0 2 * * *"}
    tasks:
      fetch: {type: shell, command: ["true"], retries: 1, retry_delay: 0}
      book: {type: shell, command: ["true"], after: {fetch: succeeded}}
      warn: {type: shell, command: ["true"], after: {fetch: failed}}
"""


@pytest.fixture
async def site(project):  # noqa: F811
    project.write("ferrybus.yaml", config() + ROUTINES)
    async with open_console(project) as opened:
        yield opened


async def carry_out(site, at_work=None):
    """`fetch` fails at first. With `at_work`, `book` sets that and waits to be stopped."""

    async def perform(assignment, stop, begin):
        await begin("a worker")
        if at_work and assignment.task == "book":
            at_work.set()
            await stop.wait()
            return TaskResult("failed", "stopped")
        fails = (assignment.task, assignment.attempt) == ("fetch", 1)
        return TaskResult("failed", "<b>refused</b>") if fails else TaskResult("succeeded", "done")

    executor = Executor(site.log, perform, site.config.origin)
    return await executor.run(site.config.routines["nightly"], RunRequest("nightly"))


def states(answer):
    return {task["name"]: task["state"] for task in answer["tasks"]}


async def test_a_run_on_request_is_told_with_its_attempts_and_who_asked(site):
    client = await site.client("operator")
    run_id = (await client.post("/api/routines/nightly/run")).json()["run_id"]
    path = f"/routines/nightly/runs/{run_id}"
    assert "queued" in (await client.get(path)).text
    await carry_out(site)
    run = (await client.get(f"/api{path}")).json()
    assert (run["state"], run["by"], run["config_version"]) == ("succeeded", "operator", site.config.version)
    assert states(run) == {"fetch": "succeeded", "book": "succeeded", "warn": "skipped"}
    assert [each["state"] for each in run["tasks"][0]["attempts"]] == ["failed", "succeeded"]
    assert "&lt;b&gt;refused" in (await client.get(path)).text
    details = (await client.get("/api/routines/nightly")).json()
    assert [each["id"] for each in details["runs"]] == [run_id]
    assert details["routine"]["schedule"] == "at 02:00 every day"
    assert [each[11:16] for each in details["next_runs"]] == ["02:00"] * 5


async def test_a_run_shows_live_states_and_can_be_cancelled(site):
    client, at_work = await site.client("operator"), asyncio.Event()
    await client.post("/api/routines/nightly/run")
    running = asyncio.create_task(carry_out(site, at_work))
    await at_work.wait()
    details = (await client.get("/api/routines/nightly")).json()
    assert (details["routine"]["state"], states(details)["book"]) == ("running", "running")
    assert "Cancel run" in (await client.get("/routines/nightly")).text
    assert "data-api" not in (await (await site.client("viewer")).get("/routines/nightly")).text
    assert (await client.post("/api/routines/nightly/cancel", json={"run_id": "other"})).status_code == 409
    assert (await client.post("/api/routines/nightly/cancel")).status_code == 200
    assert (await running).message == "nightly: cancelled by operator"
    assert states((await client.get("/api/routines/nightly")).json())["book"] == "cancelled"


async def test_what_is_paused_has_no_next_run_and_cannot_be_run(site):
    client = await site.client("operator")
    await client.post("/api/routines/nightly/pause", json={"reason": "audit"})
    first = (await client.get("/api/routines")).json()["routines"][0]
    assert (first["name"], first["state"], first["next_run"]) == ("nightly", "paused", None)
    assert "paused by operator (audit)" in (await client.post("/api/routines/nightly/run")).json()["error"]
    await client.post("/api/routines/nightly/resume")
    assert (await client.post("/api/routines/nightly/run")).status_code == 200
    page = (await client.get("/routines/nightly")).text
    assert page.index("resumed</span> by operator") < page.index("paused</span> by operator: audit")
    assert (await client.post("/api/routines/housekeeping:log/pause")).status_code == 400


async def test_history_goes_back_page_by_page(site):
    client, asked = await site.client("operator"), []
    for _ in range(22):
        asked.append((await client.post("/api/routines/nightly/run")).json()["run_id"])
        await client.post("/api/routines/nightly/cancel")
    first = (await client.get("/api/routines/nightly")).json()
    second = (await client.get(f"/api/routines/nightly?before={first['older']}")).json()
    assert [each["id"] for each in first["runs"] + second["runs"]] == asked[::-1]
    assert second["older"] is None


async def test_each_listed_routine_has_a_page_and_others_have_none(site):
    client = await site.client("admin")
    listed = (await client.get("/api/routines")).json()["routines"]
    assert {each["kind"] for each in listed} == {"routine", "transfer", "housekeeping"}
    for path in ["/routines", *(f"/routines/{each['name']}" for each in listed)]:
        assert (await client.get(path)).status_code == 200
    assert "nightly" in (await client.post("/api/routines/nihgtly/run")).json()["error"]
    assert (await client.get("/routines/nightly/runs/none")).status_code == 404


async def test_a_task_is_drawn_to_the_right_of_all_that_it_waits_for():
    order = {"d": "ac", "c": "b", "b": "a", "a": "", "e": "a"}
    graph = draw([TaskStory(name, dict.fromkeys(after, ("always",))) for name, after in order.items()])
    boxes = {box.task.name: box for box in graph.boxes}
    assert all(boxes[name].x > boxes[each].x for name, after in order.items() for each in after)
    assert len({(box.x, box.y) for box in graph.boxes}) == len(graph.arrows) == 5


async def test_a_transfers_page_names_what_needs_attention(site):
    site.project.configure(source="marker: '*.done'", extra="not_after: 1d")
    site.reload()
    for name in ("waits.txt", "late.txt"):
        os.utime(site.project.write(f"in/{name}"), (time.time() - 5 * 86400,) * 2)
    site.project.write("in/late.done")
    await work(site, by="ann")
    viewer = await site.client("viewer")
    await site.console.concerns.recent(wait=True)
    held, waiting = (await viewer.get("/api/routines/t")).json()["alerts"]
    assert held["detail"] == "it is late: 5 days old, which is past not_after"
    assert "waits.txt" in waiting["detail"]
    assert f'<a href="{held["link"]}">late.txt</a>' in (await viewer.get("/routines/t")).text


async def test_a_retry_is_the_next_run_everywhere(site):
    now = clock.now()
    progress = Progress(now, retry_at=(retry := now + timedelta(microseconds=1)))
    await site.log.append([], marks={f"{SCHEDULES}nightly": progress.as_mark()})
    viewer = await site.client("viewer")
    own, overview = [(await viewer.get(f"/api/{each}")).json() for each in ("routines/nightly", "overview")]
    times = [own["routine"]["next_run"], own["next_runs"][0], overview["next_runs"][0]["due"]]
    assert set(map(datetime.fromisoformat, times)) == {retry}
