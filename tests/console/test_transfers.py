import asyncio
import hashlib
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta

import pytest

from ferrybus.audit.signing import public_keys, read_signed
from ferrybus.bus.store import LogError
from ferrybus.foundation import clock
from ferrybus.log_addins.transfer_view import finding, tables
from ferrybus.routines import controls
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.service.workers.task_runner import Performer
from ferrybus.transfer.actions.verify import verify
from tests.support import acts
from tests.support.console import open_console
from tests.support.project import project, transfer

__all__ = ["project"]

pytestmark = pytest.mark.anyio
FILES = "/api/transfers/files"
EVERYTHING = dict.fromkeys(("info", "warning", "error"), clock.now() + timedelta(days=1))


async def work(site, name="t", by=None):
    """As the service would: the queued run, or else one for `by`."""
    executor = Executor(site.log, Performer(site.config, site.storage).perform, site.config.origin)
    return await executor.run(site.config.routines[name], RunRequest(name, by=by))


async def get(site, client, url, **query):
    """Once the view has caught up."""
    folder, (last,) = site.config.state / "addins/@console", await site.log.read(limit=1, from_end=True)
    async with asyncio.timeout(20):
        while True:
            await client.get(FILES)
            with suppress(sqlite3.Error), closing(sqlite3.connect(folder / tables.VIEW_FILE)) as view:
                if tables.position(view) >= last.position:
                    return await client.get(url, params=query)
            await asyncio.sleep(0.01)


async def files(site, client, **query):
    return {each["name"]: each for each in (await get(site, client, FILES, **query)).json()["files"]}


async def story(site, client, name):
    url = f"{FILES}/{(await files(site, client))[name]['id']}"
    assert (await client.get(url.removeprefix("/api"))).status_code == 200
    return url, (await client.get(url)).json()


@pytest.mark.parametrize("few", [0, 100])
async def test_a_file_is_found_by_any_part_of_either_name_or_by_its_hash(project, monkeypatch, few):
    monkeypatch.setattr(finding, "_FEW", few)
    project.configure(destination='name: "%SourceFileName%.sent"')
    for name in ("Invoice-17.xml", "order[1].csv", "cafe\u0301.txt"):
        project.write(f"in/{name}", name)
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client, sha256 = await site.client("viewer"), hashlib.sha256(b"Invoice-17.xml").hexdigest()
        for text in ("voice", ' "INVOICE-17.XML" ', "*.xml", "17.sent", sha256.upper(), sha256[:12]):
            assert list(await files(site, client, name=text, state="")) == ["Invoice-17.xml"], text
        assert list(await files(site, client, name="order[1]")) == ["order[1].csv"]
        assert list(await files(site, client, name="café")) == ["cafe\u0301.txt"]
        for nothing in (
            {"name": "%"},
            {"state": "failed"},
            {"partner": "bank"},
            {"until": "2001-01-01T00:00"},
        ):
            assert not await files(site, client, **nothing)
        (batch,) = (await client.get("/api/transfers/batches")).json()["batches"]
        for query in (
            {"within": "hour"},
            {"name": "sent"},
            {"partner": "file://"},
            {"batch": batch["id"], "name": "."},
        ):
            first = (await client.get(FILES, params=query | {"limit": 2})).json()
            rest = (await client.get(FILES, params=query | {"before": first["next"]})).json()
            assert (len({each["id"] for each in first["files"] + rest["files"]}), rest["next"]) == (3, None)
        assert "Invoice-17.xml" in (await client.get(f"/transfers/batches/{batch['id']}")).text
        assert (await client.get(FILES, params={"state": "faild"})).status_code == 400


async def test_pages_say_that_the_view_is_being_built(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project) as site:
        await work(site, by="ann")
        assert "is being built" in (await (await site.client()).get("/transfers/files")).text


async def test_the_timeline_outlasts_the_log_and_the_view_holds_no_cleaning_up(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client()
        url, before = await story(site, client, "a.txt")
        await site.log.prune(EVERYTHING)
        assert (await site.log.cursors(), await site.log.read(types=["file.delivered"])) == ({}, [])
        assert (await client.get(url)).json()["steps"] == before["steps"]
        assert "file.delivered" in [step["type"] for step in before["steps"]]


async def test_a_file_whose_end_the_view_missed_is_not_left_as_failed(project):
    project.configure()
    project.write("in/a.txt")
    project.write("out/a.txt", "in the way")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        assert (await files(site, await site.client()))["a.txt"]["state"] == "failed"
    (project / "out/a.txt").unlink()
    async with open_console(project) as site:
        await work(site, by="ann")
        await site.log.prune(EVERYTHING)
    async with open_console(project, background=True) as site, asyncio.timeout(20):
        client = await site.client()
        while (state := (await files(site, client))["a.txt"]["state"]) == "failed":
            await asyncio.sleep(0.01)
        assert state == "unknown"


async def test_a_failed_file_shows_its_cause_and_is_tried_again_by_a_queued_run(project):
    project.configure()
    project.write("in/<b>a.txt")
    project.write("out/<b>a.txt", "in the way")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client("operator")
        url, told = await story(site, client, "<b>a.txt")
        assert (told["verdict"], "exists" in told["cause"]) == ("It has not gone.", True)
        (alert,) = (await client.get("/api/overview")).json()["alerts"]
        assert (alert["state"], "/api" + alert["link"]) == ("failed", url)
        for path in ("/", "/transfers", "/transfers/files", alert["link"]):
            text = (await client.get(path)).text
            assert ("<b>a.txt" in text, "&lt;b&gt;a.txt" in text) == (False, True)
        (project / "out/<b>a.txt").unlink()
        await controls.pause(site.log, "t", "ann")
        assert (await client.post(f"{url}/retry")).status_code == 409
        await controls.resume(site.log, "t", "ann")
        assert len({(await client.post(f"{url}/retry")).json()["run_id"] for _ in range(2)}) == 1
        assert project.names("out") == []
        assert (await work(site)).by == "operator"
        assert (await story(site, client, "<b>a.txt"))[1]["file"]["state"] == "delivered"


async def test_one_member_is_given_up_and_the_event_names_who_did_it(project):
    project.write(
        "ferrybus.yaml",
        "connections: {a: {type: file, path: a}, b: {type: file, path: b}}\ngroups: {shops: [a, b]}\ntransfers:\n"
        "  t: {source: {type: file, path: in, after: delete, quiet_for: 0}, destination: {connection: shops}}",
    )
    project.write("in/x.txt")
    project.write("b/x.txt", "in the way")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client("operator")
        url, told = await story(site, client, "x.txt")
        assert told["verdict"] == "It has made 1 of its 2 deliveries. The rest have not gone."
        assert list(await files(site, client, partner="b")) == ["x.txt"]
        assert (await client.post(f"{url}/resolve", json={"decision": "discard", "member": "b"})).is_success
        await work(site, by="ann")
        assert (await files(site, client))["x.txt"]["state"] == "partial"
        assert [each.data["by"] for each in await site.log.read(types=["file.resolved"])] == ["operator"]


async def test_a_delivered_file_has_a_signed_receipt(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client("viewer")
        url, _ = await story(site, client, "a.txt")
        assert f'href="{url}/receipt"' in (await client.get(url.removeprefix("/api"))).text
        answer = await client.get(f"{url}/receipt")
        assert answer.headers["content-disposition"].startswith('attachment; filename="a.txt.receipt.txt"')
        signed = read_signed(project.write("receipt", answer.content), "receipt", await public_keys(site.log))
        assert [(each["outcome"], each["data"]["name"]) for each in signed["records"]] == [
            ("delivered", "a.txt")
        ]


async def test_stored_content_is_only_a_download_and_is_recorded(project):
    project.configure(extra="retain: 1d")
    project.write('in/a";é.html', "<script>")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client("operator")
        url, _ = await story(site, client, 'a";é.html')
        assert (await (await site.client("viewer")).get(f"{url}/content")).status_code == 403
        answer = await client.get(f"{url}/content")
        assert (answer.content, answer.headers["content-type"]) == (b"<script>", "application/octet-stream")
        assert answer.headers["content-disposition"].startswith('attachment; filename="a___.html"; ')
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert [each.data["by"] for each in await site.log.read(types=["content.downloaded"])] == ["operator"]
        assert (await client.get(f"{url}/content?sha256=../x")).status_code == 404


@pytest.mark.slow
async def test_a_replay_goes_once_whichever_commit_is_the_last(project, monkeypatch):
    project.configure(extra="retain: 1d", destination="if_exists: number")
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        project.write("in/not-due.txt")
        client, append = await site.client("operator"), site.log.append
        url, _ = await story(site, client, "a.txt")
        assert (await client.post(f"{url}/replay", json={"reason": " "})).status_code == 400

        async def dying(events, **options):
            nonlocal left
            if events and (left := left - 1) < 0:
                raise LogError("killed")
            await append(events, **options)

        for commits in range(30):
            shutil.rmtree(project / "out")
            asked = [await client.post(f"{url}/replay", json={"reason": "lost"}) for _ in range(2)]
            assert [each.status_code for each in asked] == [202, 409]
            left = commits
            with monkeypatch.context() as patch, suppress(LogError):
                patch.setattr(site.log, "append", dying)
                await work(site)
            await work(site)
            assert [name for name in project.names("out") if name[0] != "."] == ["a.txt"], commits
            if left >= 0:
                break
        assert 5 < commits < 29
        assert (await verify(site.storage)).violations == []


async def test_files_in_an_archive_share_its_fate_and_a_rejected_one_keeps_its_reason(project):
    project.configure(
        source="batch: {name: all.zip}\nreject_to: bad", extra="steps: [{type: validate, xml: true}]"
    )
    project.write("in/a.xml", "<a/>")
    project.write("in/wrong.xml", "<a")
    project.write("out/all.zip", "in the way")
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        client = await site.client()
        found = await files(site, client)
        assert {name: each["state"] for name, each in found.items()} == {
            "a.xml": "failed",
            "all.zip": "failed",
            "wrong.xml": "rejected",
        }
        assert found["a.xml"]["error"] == found["all.zip"]["error"]
        assert "line 1" in (await story(site, client, "wrong.xml"))[1]["cause"]
        (project / "out/all.zip").unlink()
        await work(site, by="ann")
        _, told = await story(site, client, "a.xml")
        assert (told["file"]["state"], told["cause"], told["bundle"]["name"]) == (
            "delivered",
            None,
            "all.zip",
        )
        assert set(await files(site, client, name="all.zip")) == {"a.xml", "all.zip"}


async def test_each_file_of_a_set_shows_its_own_delivery(project):
    project.configure(source='set: {manifest: "*.lst"}')
    for name, content in {"in/a": "1", "in/b": "2", "in/m.lst": "a\nb\n", "out/b": "in the way"}.items():
        project.write(name, content)
    async with open_console(project, background=True) as site:
        await work(site, by="ann")
        found = await files(site, await site.client())
        assert (found["a"]["state"], found["b"]["state"]) == ("delivered", "failed")


async def test_the_map_folds_what_does_not_fit_and_shows_what_fails(project):
    shops = [f"shop{number}" for number in range(30)]
    text = "connections:\n" + "".join(f"  {each}: {{type: file, path: {each}}}\n" for each in shops)
    text += "  bank: {type: ftp, host: 127.0.0.1, user: acme, password: hunter2}\ntransfers:\n"
    for each in shops:
        source = f"{{type: file, path: in/{each}, after: delete, quiet_for: 0}}"
        text += f"  to-{each}: {{source: {source}, destination: {{connection: {each}}}}}\n"
    project.write("ferrybus.yaml", text)
    project.write("in/shop29/a.txt")
    project.write("shop29/a.txt", "in the way")
    async with open_console(project, background=True) as site:
        await work(site, "to-shop29", by="ann")
        client = await site.client("viewer")
        worst = (await get(site, client, "/api/connections")).json()["routes"][0]
        assert (worst["transfer"], worst["health"]) == ("to-shop29", "failing")
        page = (await client.get("/connections")).text
        assert (">21 more<" in page, ">shop29</text>" in page, "hunter2" in page) == (True, True, False)


async def test_the_overview_tells_a_new_user_what_to_do_and_then_what_runs_and_has_moved(project):
    project.write("ferrybus.yaml", "state: state\n")
    async with open_console(project) as site:
        assert "No transfer is configured yet" in (await (await site.client()).get("/")).text
    project.write(
        "ferrybus.yaml", "transfers:\n" + transfer(source="quiet_for: 0", extra="schedule: {every: 1h}")
    )
    project.write("in/a.txt", "12345")
    async with open_console(project) as site:
        await work(site, by="ann")
    async with open_console(project, background=True) as site, asyncio.timeout(20):
        client, moved = await site.client(), 0
        while not moved:
            found = (await client.get("/api/overview?span=hour")).json()
            moved = sum(each["bytes"] for each in found["volume"])
        assert (moved, len(found["volume"]), found["next_runs"][0]["name"]) == (5, 60, "t")


def test_a_view_of_the_format_before_keeps_its_history():
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as view:
        view.executescript(tables._SCHEMA)
        view.execute("INSERT INTO progress VALUES ('log', 7)")
        view.execute("INSERT INTO files (id, connection) VALUES ('old', 'bank')")
        assert (tables.prepare(view, "log"), tables.position(view)) == (True, 7)
        assert view.execute("SELECT * FROM partners").fetchall() == [("bank", 1)]


async def test_a_doubt_leads_the_overview_and_is_settled_on_the_page_of_its_file(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        with acts.watching(acts.failing("before rename a.txt", LogError("killed"))):
            await work(site, by="ann")
        shutil.rmtree(project / "out")
        await work(site, by="ann")
        client = await site.client("operator")
        url, told = await story(site, client, "a.txt")
        assert told["verdict"] == "It may or may not have arrived."
        assert (await client.get("/api/overview")).json()["alerts"][0]["state"] == "in_doubt"
        assert (await client.post(f"{url}/resolve", json={"decision": "delivered"})).is_success
        _, told = await story(site, client, "a.txt")
        assert (told["file"]["state"], "operator" in told["steps"][-1]["message"]) == ("delivered", True)
