"""`status`, a file's page and the list tell one story, which the folders bear out."""

import asyncio
import json
import shutil
import zipfile
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.bus.store import LogError
from ferrybus.endpoints import Passing
from ferrybus.foundation import clock
from ferrybus.transfer.actions.status import find_concerns
from tests.console.test_transfers import FILES, get, work
from tests.support import acts
from tests.support.console import open_console
from tests.support.ftp_servers import AioftpServer
from tests.support.project import project

__all__ = ["project"]

pytestmark = pytest.mark.anyio
STATUS_CALLS_IT = {"blocked": "skipped", "discarded": "set_aside"}


async def run(site):
    with suppress(LogError):
        await work(site, by="ann")


async def fail(site):
    site.project.write("out/a.txt", "in the way")
    await run(site)
    (site.project / "out/a.txt").unlink()


async def doubt(site):
    with acts.watching(acts.failing("before rename a.txt", LogError("killed"))):
        await run(site)
    shutil.rmtree(site.project / "out")
    await run(site)


async def repeat(site):
    await run(site)
    site.project.write("in/a.txt", "a payment")
    (site.project / "out/a.txt").unlink()
    await run(site)


TROUBLES = {
    "failed": (fail, {}),
    "blocked": (fail, {"destination": "if_exists: skip"}),
    "in_doubt": (doubt, {}),
    "held": (repeat, {"extra": "duplicates: 7d"}),
}


async def account(site, client, id=None):
    """Of that file or the newest, once all tellers are found to agree."""
    listed = next(
        each for each in (await get(site, client, FILES)).json()["files"] if id in (None, each["id"])
    )
    told = (await client.get(f"{FILES}/{listed['id']}")).json()
    assert told["file"]["state"] == listed["state"]
    assert told["verdict"] in (await client.get(f"/transfers/files/{listed['id']}")).text
    for concern in (each for each in await find_concerns(site.log) if each.id == listed["id"]):
        assert concern.state in (STATUS_CALLS_IT.get(listed["state"], listed["state"]), "unfinished")
        assert concern.verdict == told["verdict"]
        assert concern.detail == (told["cause"] or told["verdict"])
        assert concern.advice.count("ferrybus ") == len(told["choices"])
        assert concern.since or not concern.is_fault
    return told


async def decide(client, told, decision, **more):
    return await client.post(f"{FILES}/{told['file']['id']}/resolve", json={"decision": decision, **more})


@pytest.mark.parametrize(
    ("trouble", "decision", "before_the_run", "after_it", "folders"),
    [
        ("failed", "discard", "discarded", "discarded", ["in"]),
        ("blocked", "discard", "discarded", "discarded", ["in"]),
        ("in_doubt", "discard", "discarded", "discarded", ["in"]),
        ("in_doubt", "resend", "pending", "delivered", ["out"]),
        ("in_doubt", "delivered", "delivered", "delivered", []),
        ("held", "discard", "discarded", "discarded", ["in"]),
        ("held", "release", "pending", "delivered", ["out"]),
        ("held", "drop", "discarded", "discarded", []),
    ],
)
async def test_each_choice_is_taken_and_told_alike(
    project, trouble, decision, before_the_run, after_it, folders
):
    bring_about, settings = TROUBLES[trouble]
    project.configure(**settings)
    project.write("in/a.txt", "a payment")
    async with open_console(project, background=True) as site:
        await bring_about(site)
        client = await site.client("operator")
        told = await account(site, client)
        assert (told["file"]["state"], decision in told["choices"]) == (trouble, True)
        assert (await decide(client, told, decision)).is_success
        told = await account(site, client)
        assert told["file"]["state"] == before_the_run
        assert ("delivered" in told["verdict"]) == (before_the_run == "delivered")
        await run(site)
        assert (await account(site, client))["file"]["state"] == after_it
        assert [each for each in ("in", "out") if "a.txt" in project.names(each)] == folders


async def test_a_file_that_is_sent_after_all_leads_to_its_delivery(project):
    project.configure()
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        await fail(site)
        client = await site.client("operator")
        first = await account(site, client)
        await decide(client, first, "discard")
        await run(site)
        assert (await decide(client, await account(site, client), "resend")).is_success
        told = await account(site, client)
        assert (told["verdict"], told["choices"], told["can_run"]) == (
            "It is to be sent after all.",
            {},
            True,
        )
        await run(site)
        told = await account(site, client, first["file"]["id"])
        assert told["verdict"] == "It was taken up again as a new file, which was delivered."
        assert (told["successor"]["id"], told["can_run"]) == (
            (await account(site, client))["file"]["id"],
            False,
        )


async def test_a_file_that_is_corrected_twice_leads_to_the_version_that_went(project):
    project.configure(extra="steps: [{type: validate, xml: true}]")
    async with open_console(project, background=True) as site:
        client, ids = await site.client(), []
        for content in ("<a", "<a></b>", "<a></a>  ", "<tomorrow/>"):
            project.write("in/a.xml", content)
            await run(site)
            ids.append((await account(site, client))["file"]["id"])
            shutil.rmtree(project / "out", ignore_errors=True)
        told = await account(site, client, ids[0])
        assert told["verdict"] == "It was followed by another file in its place, which was delivered."
        assert f'href="/transfers/files/{ids[2]}"' in (await client.get(f"/transfers/files/{ids[0]}")).text
        assert (await account(site, client, ids[2]))["successor"] is None


async def test_a_file_that_comes_back_is_listed_as_it_was(project):
    project.configure(extra="duplicates: 7d")
    project.write("in/a.txt", "a payment")
    async with open_console(project, background=True) as site:
        await repeat(site)
        client = await site.client()
        held = await account(site, client)
        (project / "in/a.txt").rename(project / "away")
        await run(site)
        (project / "away").rename(project / "in/a.txt")
        await run(site)
        back = await account(site, client)
        assert (back["file"]["state"], back["cause"]) == ("held", back["file"]["error"])
        assert back["file"]["id"] == held["file"]["id"]


async def test_a_file_that_went_unfinished_says_so_and_leads_to_the_whole(project):
    growing = project.write("acme/in/a.txt", "the start")
    with AioftpServer(project / "acme") as server, growing.open("a") as producer:
        source = {"type": "ftp", **server.settings, "path": "in", "after": "delete", "quiet_for": "10ms"}
        transfer = {
            "source": source,
            "destination": {"type": "file", "path": "out", "if_exists": "overwrite"},
        }
        project.write("ferrybus.yaml", json.dumps({"transfers": {"t": transfer}}))
        async with open_console(project, background=True) as site:
            await run(site)
            client = await site.client("operator")
            id = (await account(site, client))["file"]["id"]
            print(", and the rest", file=producer, flush=True)
            await run(site)
            whole, part = await account(site, client), await account(site, client, id)
            assert whole["verdict"] == "It is held back: a part of it was taken before it was finished."
            assert part["verdict"].startswith("It was delivered, but it was only a part of the file")
            assert part["successor"]["id"] == whole["file"]["id"]
            assert (await decide(client, whole, "release", cause=whole["cause"])).is_success
            await run(site)
            assert (await account(site, client))["file"]["state"] == "delivered"
    assert project.files("out") == {"a.txt": b"the start, and the rest\n"}


async def test_a_release_waives_only_the_reasons_that_were_shown(project, monkeypatch):
    project.configure(extra="duplicates: 7d")
    project.write("in/a.txt", "a payment")
    async with open_console(project, background=True) as site:
        await repeat(site)
        client = await site.client("operator")
        told = await account(site, client)
        monkeypatch.setattr(clock, "now", lambda: datetime.now(UTC) + timedelta(minutes=20))
        assert "20 minutes ago" in (await client.get("/")).text.partition("a.txt")[2].partition("</li>")[0]
        assert (await decide(client, told, "release", cause="it is late")).status_code == 409
        assert (await decide(client, told, "release", cause=told["cause"])).is_success


async def test_replays_and_downloads_are_on_the_timeline_and_a_failed_replay_bars_another(project):
    project.configure(extra="retain: 1d")
    project.write("in/a.txt")
    async with open_console(project, background=True) as site:
        await run(site)
        client = await site.client("operator")
        id = (await account(site, client))["file"]["id"]
        assert (await client.post(f"{FILES}/{id}/replay", json={"reason": "lost"})).is_success
        await work(site)
        await client.get(f"{FILES}/{id}/content")
        await asyncio.to_thread(project.start("fetch", id, "-o", "copy").communicate)
        told = await account(site, client, id)
        uses = [each for each in told["steps"] if each["type"] in ("file.replayed", "content.downloaded")]
        assert [each["message"].split()[1] for each in uses] == ["replays", "downloads", "downloads"]
        assert all(each["message"].startswith("operator ") for each in uses[:2])
        traced, _ = await asyncio.to_thread(project.start("trace", id, "--json").communicate)
        assert [json.loads(line)["position"] for line in traced.splitlines()][-3:] == [
            each["position"] for each in uses
        ]
        second = await client.post(f"{FILES}/{id}/replay", json={"reason": "again"})
        assert (second.status_code, told["unfinished_replay"] in second.json()["error"]) == (409, True)
        assert await work(site) is None


@pytest.mark.parametrize("state", ["partial", "delivered"])
async def test_a_file_that_went_before_it_was_set_aside_says_so_and_does_not_go_again(project, state):
    project.configure(extra="retries: 0\nsteps: [{type: unzip}]")
    with zipfile.ZipFile(project / "in/a.zip", "w") as archive:
        for name in ("one", "two"):
            archive.writestr(name, name)
    if state == "partial":
        project.write("out/two", "in the way")
    async with open_console(project, background=True) as site:
        with acts.watching(acts.failing("before rename a.zip>", Passing("it is away"), always=True)):
            await run(site)
        client = await site.client("operator")
        assert (await decide(client, await account(site, client), "discard")).is_success
        await run(site)
        (concern,) = await find_concerns(site.log)
        told = (await get(site, client, f"{FILES}/{concern.id}")).json()
        assert (concern.state, concern.verdict) == ("set_aside", told["verdict"])
        assert (told["file"]["state"], told["choices"], "not sent" in told["verdict"]) == (state, {}, False)
        assert "has already gone" in (await decide(client, told, "resend")).text
