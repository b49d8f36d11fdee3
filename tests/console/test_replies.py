"""Replies in the console."""

import asyncio

import pytest

from tests.console.test_configuration_edits import edit, read
from tests.support import project as projects
from tests.support import replies as support
from tests.support.console import open_console

project, bank = projects.project, support.bank  # the fixtures
pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def _four_files_and_their_answers(bank):
    bank.pay["group"] = "treasury"
    bank.config["teams"] = {"finance": {"groups": ["treasury"]}, "shops": {"groups": ["retail"]}}
    bank.fetch["steps"][0]["values"]["reason"] = {"regex": "reason=(.+)"}
    bank.send("A", "B", "C")
    bank.answer("id=A code=ACCP")
    bank.answer("id=B code=RJCT reason=<b>closed</b>")
    bank.wait(hours=3)
    bank.answer("id=Z code=ACCP")
    bank.send("D")


async def files_of(client, **query):
    while (found := (await client.get("/api/transfers/files", params=query)).json())["view"]["building"]:
        await asyncio.sleep(0.01)
    return {each["name"]: each for each in found["files"]}


async def test_every_page_says_how_a_file_was_answered(bank):
    async with open_console(bank.project, background=True) as site:
        client = await site.client("operator")
        files = await files_of(client)
        assert {name: each["state"] for name, each in files.items() if each["state"] != "delivered"} == {
            "p1.txt": "accepted",
            "p2.txt": "refused",
            "p3.txt": "overdue",
            "r6.txt": "unmatched",
            "p7.txt": "awaiting_reply",
        }
        assert list(await files_of(client, state="refused")) == ["p2.txt"]
        for url in ("/", "/transfers/files", f"/transfers/files/{files['p2.txt']['id']}"):
            text = (await client.get(url)).text
            assert "reason=&lt;b&gt;closed" in text, url
        assert (
            "It was delivered and accepted."
            in (await client.get(f"/transfers/files/{files['p1.txt']['id']}")).text
        )
        alerts = (await client.get("/api/overview")).json()["alerts"]
        assert sorted(each["state"] for each in alerts) == ["overdue", "refused", "unmatched"]
        metrics = (await client.get("/metrics")).text
        for state in ("refused", "overdue", "unmatched"):
            assert f'ferrybus_needs_attention{{kind="{state}"}} 1.0' in metrics
        assert 'ferrybus_replies_awaited{transfer="pay"} 1.0' in metrics
        routes = {each["transfer"]: each for each in (await client.get("/api/connections")).json()["routes"]}
        assert (routes["pay"]["health"], routes["pay"]["reply_from"]) == ("failing", "status")
        assert "awaits replies from" in (await client.get("/connections")).text


async def test_only_an_operator_of_its_team_settles_a_file(bank):
    async with open_console(bank.project, background=True) as site:
        member = await site.client("operator", name="dana", teams=["finance"])
        url = f"/api/transfers/files/{(await files_of(member))['p3.txt']['id']}"
        (trouble,) = (await member.get(url)).json()["reply_troubles"]
        assert list(trouble["choices"]) == ["accepted", "refused"]
        ruling = {"decision": "accepted", "reason": "by phone", "tag": trouble["tag"]}
        stranger, viewer = (
            await site.client("operator", name="sam", teams=["shops"]),
            await site.client("viewer"),
        )
        assert (await stranger.post(f"{url}/settle", json=ruling)).status_code == 404
        assert (await viewer.post(f"{url}/settle", json=ruling)).status_code == 403
        assert (await stranger.get("/api/overview")).json()["alerts"] == []
        assert (await member.post(f"{url}/settle", json=ruling)).status_code == 200
        story = (await member.get(url)).json()
        assert (story["file"]["state"], story["reply_troubles"]) == ("accepted", [])
        assert story["cause"] == "dana says that the receiver has accepted it: by phone"
        assert [each["state"] for each in (await member.get("/api/overview")).json()["alerts"]] == ["refused"]


async def test_the_form_shows_the_key_and_follows_a_rename_of_the_fetching_transfer(bank):
    async with open_console(bank.project) as site:
        admin = await site.client()
        assert (await read(admin, "transfers", "pay"))["value"]["reply"] == bank.reply
        item = await read(admin, "transfers", "status")
        answer = await edit(admin, "transfers", item, new_name="acks", value=item["value"], save=True)
        assert answer.json()["mistakes"] == []
    assert list(bank.project.load().askers) == ["acks"]
