"""After a restore, nobody gets in on the strength of the backup alone."""

import asyncio
import re

import pytest

from ferrybus.service.accounts import sessions, tokens
from tests.support.console import PASSWORD, ensure_user, open_console
from tests.support.postgres_log import empty_log
from tests.support.project import Project


async def make_accounts(project):
    async with open_console(project) as site:
        user = await ensure_user(site.log, "dana", "admin")
        return {
            "session": await sessions.start_session(site.log, user, "127.0.0.1"),
            "token": (await tokens.create_token(site.log, "robot", "tester"))[1],
            "owned": (await tokens.create_token(site.log, "own", "tester", owner="dana"))[1],
            "gateway": (await tokens.create_gateway_token(site.log, "dmz", "tester", ["dmz"]))[1],
        }


async def what_works(project, secrets):
    async with open_console(project) as site:
        browser, program = await site.anonymous(), await site.anonymous()
        browser.cookies.set(f"ferrybus_session_{site.log.log_id}", secrets["session"], "127.0.0.1")
        answers = {"session": await browser.get("/api/routines")}
        for kind in ("token", "owned"):
            answers[kind] = await program.get(
                "/api/routines", headers={"Authorization": f"Bearer {secrets[kind]}"}
            )
        csrf = re.search(r'name="csrf[^"]*" content="([^"]+)"', (await program.get("/login")).text)[1]
        credentials = {"name": "dana", "password": PASSWORD}
        answers["password"] = await program.post(
            "/api/login", json=credentials, headers={"X-CSRF-Token": csrf}
        )
        working = {kind for kind, answer in answers.items() if answer.status_code == 200}
        return working | (
            {"gateway"} if await tokens.find_token(site.log, secrets["gateway"], "gateway") else set()
        )


@pytest.mark.parametrize("way", ["from a backup", "in place"])
def test_accounts_work_again_only_once_they_are_confirmed(site, capsys, monkeypatch, way):
    site.set_up(f"log: {empty_log()}" if way == "in place" else "")
    secrets, restored = asyncio.run(make_accounts(site)), site
    assert asyncio.run(what_works(site, secrets)) == {*secrets, "password"}
    if way == "in place":
        advice = site.ok("restore", "--in-place").out
    else:
        advice = site.ok("restore", site.ok("backup", "--json").json[0]["path"], "--to", "new").out
        monkeypatch.chdir(site / "new")
        restored = Project(site / "new", capsys)
    assert "ferrybus user confirm" in advice
    assert "is paused" in restored.ferrybus("run", "t").err
    assert restored.ferrybus("token", "list").out.count("unconfirmed") == 3
    assert asyncio.run(what_works(restored, secrets)) == set()
    assert restored.ferrybus("token", "confirm").code == 2
    restored.ferrybus("token", "confirm", "robot")
    assert asyncio.run(what_works(restored, secrets)) == {"token"}
    restored.ferrybus("token", "confirm", "--all")
    assert asyncio.run(what_works(restored, secrets)) == {"token", "gateway"}
    restored.ferrybus("user", "confirm", "dana")
    assert asyncio.run(what_works(restored, secrets)) == {"token", "gateway", "owned", "password"}


def test_waiting_accounts_are_named_and_an_admin_confirms_them_in_the_console(site):
    site.set_up("")
    secrets = asyncio.run(make_accounts(site))
    site.ok("restore", "--in-place")
    assert "unconfirmed: 1 user and 3 tokens" in site.ferrybus("status").out

    async def confirm():
        async with open_console(site) as console:
            admin, narrow = await console.client(), await console.with_token("administer", name="narrow")
            assert '"/access">1 user and 3 tokens' in (await admin.get("/")).text
            addresses = re.findall(r'"POST (\S+/confirm)"', (await admin.get("/access")).text)
            assert [(await narrow.post(each)).status_code for each in addresses] == [403] * 4
            assert [(await admin.post(each)).status_code for each in addresses] == [200] * 4

    asyncio.run(confirm())
    assert asyncio.run(what_works(site, secrets)) == {"token", "gateway", "owned", "password"}
    assert "unconfirmed" not in site.ferrybus("status").out
