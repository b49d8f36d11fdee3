"""Approval through the API."""

import asyncio
import hashlib
from contextlib import asynccontextmanager

import pytest

from tests.support.approvals import payment
from tests.support.console import open_console
from tests.support.teams import caught_up

SHA256 = hashlib.sha256(payment()).hexdigest()
SHOWN = {"sha256": SHA256}


@asynccontextmanager
async def console_of(treasury):
    async with open_console(treasury.project, background=True) as site:
        await caught_up(site)
        yield site


async def waiting_for(client):
    files = (await client.get("/api/transfers/approvals")).json()["files"]
    return [each["name"] for each in files if each["approval"]["may_approve"]]


def test_two_people_see_it_and_approve_it(treasury):
    url = f"/api/transfers/files/{treasury.hold()}"

    async def check():
        async with console_of(treasury) as site:
            dana = await site.client("operator", name="dana")
            finn = await site.client("operator", name="finn", teams=["finance"])
            story = (await finn.get(url)).json()
            assert (story["file"]["state"], story["choices"], story["can_run"]) == (
                "awaiting_approval",
                {},
                False,
            )
            assert story["approval"]["files"][0]["values"] == {"message": "M1", "total": "250000.00"}
            assert (await finn.get(f"{url}/content")).content == payment()
            assert 'kind="awaiting_approval"} 1' in (await finn.get("/metrics")).text
            assert "awaiting approval" in (await finn.get("/")).text
            listed = (await dana.get("/api/transfers/files?state=awaiting_approval")).json()["files"]
            assert [each["name"] for each in listed] == await waiting_for(dana) == ["p.xml"]
            clicks = await asyncio.gather(*(dana.post(f"{url}/approve", json=SHOWN) for _ in range(2)))
            assert sorted(each.status_code for each in clicks) == [200, 403]
            assert [await waiting_for(dana), await waiting_for(finn)] == [[], ["p.xml"]]
            assert "The next run of pay" in (await finn.post(f"{url}/approve", json=SHOWN)).json()["message"]
            await caught_up(site)
            assert (await dana.get("/api/transfers/files")).json()["files"][0]["state"] == "pending"

    asyncio.run(check())
    assert treasury.sent() == {"p.xml": payment()}


def test_nothing_else_counts_as_the_second_person(treasury):
    treasury.approve(id := treasury.hold(), "dana")
    url = f"/api/transfers/files/{id}"

    async def check():
        async with console_of(treasury) as site:
            sam = await site.client("operator", name="sam")
            stranger = await site.client("operator", name="rita", teams=["shops"])
            tokens = [await site.with_token(role="operator", owner=each) for each in ("dana", "sam", None)]
            for verb in ("approve", "decline"):
                for client in (*tokens, await site.client("viewer")):
                    assert (await client.post(f"{url}/{verb}", json=SHOWN)).status_code == 403
                assert (await stranger.post(f"{url}/{verb}", json=SHOWN)).status_code == 404
                assert "other bytes" in (await sam.post(f"{url}/{verb}", json={"sha256": "0" * 64})).text
            in_browser = await site.client("operator", name="dana")
            assert "already approved" in (await in_browser.post(f"{url}/approve", json=SHOWN)).text
            assert (await stranger.get("/api/transfers/approvals")).json() == {"files": [], "total": 0}
            assert (await stranger.get(f"{url}/content")).status_code == 404
            for decision in ("release", "resend"):
                assert (await sam.post(f"{url}/resolve", json={"decision": decision})).is_error
            assert (await sam.post(f"{url}/retry")).is_error
            assert (await sam.post(f"{url}/replay", json={"reason": "now"})).is_error
            (real,) = await site.log.read(types=["file.approved"])
            copy = real.as_json() | {"id": "1" * 32}
            copy["data"]["approval"] |= {"user_id": "other", "by": "sam"}
            for event in (copy, {key: copy[key] for key in ("message", "headers", "data")}):
                await tokens[0].post("/api/events", json=[event])
            assert len(await site.log.read(types=["file.approved"])) == 1

    asyncio.run(check())
    assert treasury.sent() == {}


@pytest.mark.parametrize("after_a_run", [False, True])
def test_a_declined_file_shows_who_and_why(treasury, after_a_run):
    treasury.must("decline", id := treasury.hold(), "--user", "sam", "--reason", "wrong IBAN")
    if after_a_run:
        treasury.run()

    async def check():
        async with console_of(treasury) as site:
            client = await site.client("operator")
            story = (await client.get(f"/api/transfers/files/{id}")).json()
            assert (story["file"]["state"], story["cause"]) == ("declined", "sam declines it: wrong IBAN")
            assert (story["approval"], story["choices"]) == (None, {})
            assert len((await client.get("/api/transfers/files?state=declined")).json()["files"]) == 1

    asyncio.run(check())


def test_a_name_that_is_not_utf_8_can_be_shown(treasury):
    id = treasury.hold(name="k\udce4se.xml")

    async def check():
        async with console_of(treasury) as site:
            client = await site.client("operator")
            for path in (
                "/transfers/approvals",
                f"/transfers/files/{id}",
                f"/api/transfers/files/{id}/content",
            ):
                assert (await client.get(path)).status_code == 200
            for status in (200, 403):
                answer = await client.post(f"/api/transfers/files/{id}/approve", json=SHOWN)
                assert answer.status_code == status

    asyncio.run(check())
    treasury.approve(id, "sam")
    assert len(treasury.sent()) == 1
