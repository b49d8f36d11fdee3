"""The task types `mail` and `monitor`."""

import asyncio
import json
from datetime import timedelta
from unittest.mock import Mock

import pytest

from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.monitor import outbox
from ferrybus.routines.definition import Assignment
from ferrybus.service.serve.monitors import Monitoring
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.workers.task_runner import Performer
from tests.routines.tasks.test_support import events, routine, run, shop
from tests.support import project as support
from tests.support.smtp import MailServer

project = support.project  # the fixture
FAILING = {"type": "shell", "script": "echo '<b>no</b> {{ ledger }}' >&2; exit 2"}
WARN = {"type": "mail", "to": "ops@example.com", "after": {"book": "failed"}}
MONITORS = "monitors: {one: {to: a@example.com}, two: {to: b@example.com}}\n"


@pytest.fixture
def server(tmp_path):
    started = MailServer(tmp_path).start()
    started.head = f"smtp: {json.dumps(started.settings)}\n"
    yield started
    started.stop()


def perform(config, storage, attempt=1, run_id="run"):
    assignment = Assignment("r", "t", run_id, clock.now().isoformat(), attempt=attempt)
    return Performer(config, storage).perform(assignment, asyncio.Event(), lambda _: asyncio.sleep(0))


def test_the_default_mail_says_what_happened(project, server):
    run(project, server.head, book=FAILING, warn=WARN)
    (mail,) = server.mails
    assert (mail.subject, mail.recipients) == ("r: book failed", ["ops@example.com"])
    assert "book: failed\n  > the script ended with exit code 2: <b>no</b> {{ ledger }}\n" in mail.text


def test_data_and_results_stay_text(project, server):
    name = "{{ run_id }} <i>%Date%</i>\nBcc: x@example.com"
    warn = WARN | {
        "connection": "shop",
        "to": "{CP:/mail}",
        "subject": "{{ routine }}/{{ member }}/%TransferName%: {CP:/name}",
        "body": "<p>{CP:/name}|{{ name | size }}|{{ tasks.book.data.error_output }}</p>",
        "variables": {"name": "{CP:/name}"},
    }
    run(project, server.head + shop(name=name, mail="shop@example.com"), book=FAILING, warn=warn)
    (mail,) = server.mails
    assert mail.subject == f"r/shop/r: {' '.join(name.split())}"
    assert (mail.recipients, mail.message["Bcc"]) == (["shop@example.com"], None)
    assert "{{ run_id }} &lt;i&gt;%Date%" in mail.html
    assert f"|{len(name)}|&lt;b&gt;no&lt;/b&gt; {{{{ ledger }}}}" in mail.html


def test_a_template_that_fails_does_not_silence_the_mail(project, server):
    run(project, server.head, book=FAILING, warn=WARN | {"body": "{{ 1 | divided_by: 0 }}"})
    assert "book: failed" in server.mails[0].text
    assert "The template for the body failed" in server.mails[0].text


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"to": "{CP:/v}"}, "one plain address"),
        ({"subject": "{{ '{CP:/v}' }}"}, "under 'variables'"),
        ({"body": "{{ a | upcas }}"}, "Did you mean 'upcase'?"),
        ({"body_file": "none.liquid"}, "cannot read"),
        ({"variables": {"tasks": "a"}}, "Choose another name"),
    ],
)
def test_check_refuses_with_the_fix(project, settings, fix):
    head = "smtp: {host: 127.0.0.1, from: a@example.com}\n" + shop(v="a@example.com; b@example.com")
    task = {"type": "mail", "to": "a@example.com", "connection": "shop"} | settings
    assert fix in project.mistake(routine(head, t=task))


@pytest.mark.anyio
async def test_a_repeated_task_queues_one_mail_and_leaves_no_content(project, server):
    config = project.load(routine(server.head, t={"type": "mail", "to": "ops@example.com"}))
    async with open_storage(config.home, create=True) as storage:
        await outbox.store(storage.content, outbox.holder_of("routine/r", "killed"), b"left by a kill")
        results = await asyncio.gather(*(perform(config, storage, attempt) for attempt in (1, 2, 3)))
        await Monitoring(config, storage).once([])
        results.append(await perform(config, storage, 4))
        await Monitoring(config, storage).once([])
        assert [each.state for each in results] == ["succeeded"] * 4
        assert len(server.mails) == 1
        assert await storage.content.holders(outbox.holder_of("routine/r")) == []
        await perform(config, storage, run_id="another")
        assert len(await outbox.waiting(storage.log)) == 1


@pytest.mark.anyio
async def test_a_monitor_task_takes_turns_with_the_service(project, server):
    config = project.load(routine(server.head + MONITORS, t="{type: monitor, monitors: one}"))
    async with open_storage(config.home, create=True) as storage:
        await storage.log.append([Event(type="log.message", message="disk full", level="error")])
        async with outbox.turn(storage.log, "monitor/one", 0):
            storage.log.acquire = asking = Mock(wraps=storage.log.acquire)
            task = asyncio.create_task(perform(config, storage))
            while not task.done() and sum(each.args[0] == "monitor/one" for each in asking.mock_calls) < 2:
                await asyncio.sleep(0.01)
            assert not task.done()
        result, _ = await asyncio.gather(task, Monitoring(config, storage).once(["one"]))
        assert result.state != "failed"
        assert [mail.recipients for mail in server.mails] == [["a@example.com"]]
        assert (await perform(config, storage)).state == "empty"


def test_a_monitor_task_reports_a_missed_deadline(project, server, monkeypatch):
    (project / "in").mkdir()
    head = server.head + MONITORS + support.config(extra="expect: {by: '07:00'}")
    assert run(project, head, m="{type: monitor}")["m"]["state"] in ("empty", "succeeded")
    before, tomorrow = len(server.mails), clock.now() + timedelta(days=1, minutes=1)
    monkeypatch.setattr(clock, "now", lambda: tomorrow)
    found = run(project, head, m="{type: monitor, in_core: true}")["m"]  # where the moved clock is
    assert (found["state"], found["data"]["missed_deadlines"]) == ("succeeded", 1)
    assert events(project, "file.missing")
    assert len(server.mails) == before + 2
