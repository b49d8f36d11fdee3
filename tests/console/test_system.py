import asyncio
from contextlib import closing
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ferrybus.bus.events import Event
from ferrybus.bus.health import Health
from ferrybus.bus.sqlite.file import connect_privately
from ferrybus.foundation import clock
from ferrybus.log_addins import records
from ferrybus.monitor import outbox
from ferrybus.service.serve.addins import catch_up
from tests.support.console import open_console
from tests.support.project import config, project  # noqa: F401

pytestmark = pytest.mark.anyio

PARTS = """
addins:
  audit: {type: jsonl, path: audit.jsonl, filter: Source = "billing"}
smtp: {host: 127.0.0.1, from: bus@example.com}
monitors:
  errors: {to: [ops@example.com]}
"""


@pytest.fixture
async def site(project):  # noqa: F811
    project.write("ferrybus.yaml", config(source="quiet_for: 0") + PARTS)
    async with open_console(project) as opened:
        yield opened


async def scrape(client):
    text = (await client.get("/metrics")).text
    assert "salaries" not in text
    samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
    return {(each.name.removeprefix("ferrybus_"), *each.labels.values()): each.value for each in samples}


async def test_an_event_that_was_set_aside_is_shown_and_can_be_retried(site):
    client = await site.client("operator")
    event = Event(type="log.message", message="<b>invoice</b>", position=77)
    await site.log.append([records.setting_aside("audit", event, "too long")])
    await Health(site.log, "addin", "audit").report("disk <full>")
    text = (await client.get("/system")).text
    assert "&lt;b&gt;invoice" in text
    assert "disk &lt;full&gt;" in text
    assert "data-api" not in (await (await site.client("viewer")).get("/system")).text
    asking = asyncio.create_task(client.post("/api/addins/audit/retry", json={"position": 77}))
    while not (requests := await site.log.read(types=["addin.requested"])):
        await asyncio.sleep(0.01)
    await catch_up(site.config, site.log, ["audit"], None)
    assert (await asking).status_code == 200
    assert (requests[0].data["by"], requests[0].message) == (
        "operator",
        "addin audit: operator asks to retry (position 77)",
    )
    assert "invoice" in (site.project / "audit.jsonl").read_text()
    assert (await client.get("/api/system")).json()["set_aside"] == []


async def test_refused_mail_can_be_retried_and_dropped(site):
    client, to = await site.client("operator"), "ops@example.com"
    mail = outbox.Mail(
        "abc", "monitor/errors", "<i>2 errors", "<1@x>", "0" * 64, 0, [to], refused={to: "550"}
    )
    await site.log.append([mail.event("mail.refused", "is refused")])
    assert "&lt;i&gt;2 errors" in (await client.get("/system")).text
    for action, left in (("retry", ["waiting"]), ("drop", [])):
        assert (await client.post(f"/api/mail/abc/{action}")).status_code == 200
        assert [each["state"] for each in (await client.get("/api/system")).json()["mail"]] == left
    retried, dropped = await site.log.read(types=["mail.requeued", "mail.dropped"])
    assert retried.message.endswith("as operator asks")
    assert dropped.message.endswith("is dropped by operator")
    assert (await client.post("/api/mail/abc/drop")).status_code == 404


@pytest.mark.parametrize("path", ["/health", "/health/leader"])
async def test_health_says_only_whether_the_log_works(site, path):
    client = await site.anonymous()
    assert (await client.get(path)).json() == {"status": "ok"}
    database = connect_privately(site.config.state / "log.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()
    answer = await client.get(path)
    assert (answer.status_code, answer.json()) == (503, {"status": "unavailable"})


async def test_health_does_not_wait_for_a_log_that_is_locked(site, monkeypatch):
    monkeypatch.setattr("ferrybus.console.areas.health._LOG_SECONDS", 0.2)
    client = await site.anonymous()
    with closing(connect_privately(site.config.state / "log.sqlite")) as database:
        database.execute("BEGIN IMMEDIATE")
        assert (await client.get("/health")).status_code == 503
    assert await site.app.state.probe


async def test_counters_count_each_file_once_and_outlive_the_events(site):
    client = await site.with_token("metrics")
    assert (await scrape(client))["files_delivered_total", "t"] == 0
    site.project.write("in/salaries.txt", "12345")
    site.project.write("in/salaries-2.txt")
    site.project.write("out/salaries-2.txt", "in the way")
    await asyncio.to_thread(site.project.start("run", "t").communicate)
    for found in await asyncio.gather(scrape(client), scrape(client)):
        assert [found[f"{each}_total", "t"] for each in ("files_delivered", "bytes_delivered")] == [1, 5]
        assert found["failures_total", "t"] == found["needs_attention", "failed"] == 1
        assert found["last_success_timestamp_seconds", "t"] == 0
    assert await site.log.prune({"info": clock.now() + timedelta(days=1)})
    assert (await scrape(client))["files_delivered_total", "t"] == 1
