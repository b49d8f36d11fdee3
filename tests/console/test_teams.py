"""Whose is what, and what happens when that changes."""

import io
import re

import pytest
import yaml
from fastapi.responses import StreamingResponse

from ferrybus.bus.events import Event
from ferrybus.bus.wire import client_event
from ferrybus.console import event_index
from ferrybus.console.access import gate
from ferrybus.console.access.callers import MayRead
from ferrybus.console.context import TeamConsole
from ferrybus.console.teams.log import NotForTeams
from ferrybus.console.teams.narrowed import TeamConsoles
from ferrybus.foundation.errors import UsageError
from ferrybus.service import decisions
from ferrybus.service.accounts import tokens, users
from ferrybus.service.accounts.removal import remove_user
from tests.support.console import PASSWORD
from tests.support.teams import SECRET, caught_up, feed, open_teams, reconfigure, settings, work

pytestmark = pytest.mark.anyio
HISTORY = (
    "/api/transfers/files",
    "/api/transfers/batches",
    "/api/transfers/deliveries",
    "/api/events/export",
)


@pytest.fixture
async def site(project):
    async with open_teams(project) as made:
        yield made


async def routines(client):
    return sorted(each["name"] for each in (await client.get("/api/routines")).json()["routines"])


async def files(client):
    return sorted(each["name"] for each in (await client.get("/api/transfers/files")).json()["files"])


async def places_with(client, text):
    return [path for path in HISTORY if text in (await client.get(path)).text]


async def messages(client, filter=""):
    return [
        each["message"]
        for each in (await client.get("/api/events", params={"filter": filter})).json()["events"]
    ]


async def test_counts_charts_and_metrics_are_of_the_members_own(site):
    for client, delivered, failed in ((site.sales, 1, 1), (site.finance, 3, 1), (site.admin, 4, 2)):
        overview = (await client.get("/api/overview")).json()
        assert [sum(each[key] for each in overview["volume"]) for key in ("files", "failures")] == [
            delivered,
            failed,
        ]
        assert (await client.get("/api/transfers/deliveries")).json()["totals"]["delivered"] == delivered
        (shared,) = (await client.get("/api/connections?name=shared")).json()["systems"]
        assert shared["delivered"] == delivered
        metrics = (await client.get("/metrics")).text
        assert sum(map(float, re.findall(r"files_delivered_total\{.*\} (.*)", metrics))) == delivered
        assert f'needs_attention{{kind="failed"}} {failed}.0' in metrics
        assert ("ferrybus_mail_waiting" in metrics) == (client is site.admin)


async def test_a_shared_systems_health_is_that_of_the_members_own_contacts(site):
    async def health(client):
        (shared,) = (await client.get("/api/connections?name=shared")).json()["systems"]
        return shared["health"], shared["failures"] > 0, SECRET in str(shared["last_error"])

    folder = site.project / "out/secret-pay"
    folder.rename(site.project / "away")
    folder.write_text("no folder")
    site.project.write("in/secret-pay/secret-late.txt")
    await work(site, "secret-pay")
    assert await health(site.sales) == ("working", False, False)
    assert await health(site.finance) == await health(site.admin) == ("failing", True, True)
    folder.unlink()
    await work(site, "secret-pay")
    assert await health(site.finance) == await health(site.admin) == ("working", True, True)


async def test_a_suggestion_names_only_the_members_own(site):
    assert "secret-pay" in (await site.finance.get("/api/routines/secret-pya")).text
    assert "secret-pay" not in (await site.sales.get("/api/routines/secret-pya")).text


async def test_a_routine_needs_its_own_group_and_those_of_all_its_transfers(site):
    both = await site.client("viewer", name="bo", teams=["finance", "sales"])
    assert await routines(site.sales) == ["closing", "orders"]
    assert await routines(site.finance) == ["secret-night", "secret-pay", "secret-tax"]
    assert set(await routines(both)) == {*settings()["transfers"], *settings()["routines"]}
    await work(site, "secret-both")
    assert not await places_with(site.sales, SECRET)


async def test_a_hidden_routines_schedule_still_holds_a_decided_file_back(site):
    written = settings()
    del written["transfers"]["orders"]["schedule"]
    for runs_by_itself in (False, True):
        await reconfigure(site, written)
        console = await TeamConsoles(site.console).of(["sales"])
        assert decisions.runs_by_itself(console.config, "orders") is runs_by_itself
        written["routines"]["secret-both"]["schedule"] = {"cron": "0 3 1 7 *"}


async def test_a_member_releases_a_held_file(site):
    written = settings()
    written["transfers"]["orders"]["duplicates"] = "1d"
    await reconfigure(site, written)
    for name in ("first", "second"):
        site.project.write(f"in/orders/{name}.txt", "same")
        await work(site, "orders")
    (held,) = (await site.sales.get("/api/transfers/files?state=held")).json()["files"]
    url, ruling = f"/api/transfers/files/{held['id']}/resolve", {"decision": "release"}
    assert [(await each.post(url, json=ruling)).status_code for each in (site.finance, site.sales)] == [
        404,
        200,
    ]
    await work(site, "orders")
    assert "second.txt" in site.project.names("out/orders")


async def test_the_members_of_a_team_that_is_gone_see_nothing(site):
    written = settings()
    written["teams"]["selling"] = written["teams"].pop("sales")
    await reconfigure(site, written)
    assert (await routines(site.sales), await files(site.sales), await messages(site.sales)) == ([], [], [])
    assert "No transfer belongs to a team of yours" in (await site.sales.get("/")).text
    assert (await site.sales.post("/api/events", json={"message": "hello"})).status_code == 400
    assert "not configured" in (await site.admin.get("/access")).text
    del written["teams"]
    await reconfigure(site, written)
    assert await files(site.finance) == []


async def test_history_goes_with_a_transfer_to_another_group_and_a_deleted_ones_is_no_teams(site):
    written = settings()
    written["transfers"]["orders"]["group"] = "treasury"
    await reconfigure(site, written)
    assert (await places_with(site.sales, "orders"), await places_with(site.finance, "orders")) == (
        [],
        [*HISTORY],
    )
    del written["transfers"]["orders"], written["routines"]
    await reconfigure(site, written)
    assert (await places_with(site.finance, "orders"), await places_with(site.admin, "orders")) == (
        [],
        [*HISTORY],
    )
    written["transfers"]["orders"] = feed("orders", "shop")
    await reconfigure(site, written)
    assert await places_with(site.sales, "orders") == [*HISTORY]


@pytest.mark.parametrize("keeps_id", [True, False])
async def test_history_follows_a_rename_and_back(site, keeps_id):
    written = settings()
    del written["routines"]
    for old, new in (("orders", "sold"), ("sold", "orders")):
        written["transfers"][new] = written["transfers"].pop(old) | ({"id": "orders"} if keeps_id else {})
        await reconfigure(site, written)
        assert await files(site.sales) == ["orders-0.txt", "orders-bad.txt"]
        assert await places_with(site.sales, "orders") == [*HISTORY]


@pytest.mark.slow_except("deleted")
@pytest.mark.parametrize("fate", ["deleted", "renamed", "renamed at once", "renamed and deleted"])
async def test_a_name_that_is_used_again_brings_no_history(site, fate):
    (site.project / "out/secret-pay/secret-pay-bad.txt").unlink()
    await work(site, "secret-pay")
    written = settings()
    del written["routines"]
    old, transfers = written["transfers"].pop("secret-pay"), written["transfers"]
    if fate != "deleted":
        transfers["wages"] = old | {"id": "secret-pay"}
    if fate != "renamed at once":
        await reconfigure(site, written)
    if fate == "renamed and deleted":
        del transfers["wages"]
        await reconfigure(site, written)
    transfers["secret-pay"] = feed("fresh", "shop", **({"id": "fresh"} if "wages" in transfers else {}))
    site.project.write("in/fresh/fresh.txt", "new")
    await reconfigure(site, written)
    assert (await site.sales.get("/api/routines/secret-pay")).json()["batches"] == []
    await work(site, "secret-pay")
    assert await files(site.sales) == ["fresh.txt", "orders-0.txt", "orders-bad.txt"]
    assert not await places_with(site.sales, "secret-pay-")
    assert "secret-pay-" not in (await site.sales.get("/api/connections")).text
    assert not await places_with(site.finance, "fresh.txt")


async def test_a_programs_event_is_a_teams_only_by_its_team_header(site):
    both = await site.client("operator", name="bo", teams=["finance", "sales"])
    for client, headers, status in (
        (site.sales, {}, 200),
        (site.sales, {"transfer": "orders"}, 200),
        (site.sales, {"team": "finance"}, 400),
        (site.sales, {"transfer": "secret-pay"}, 400),
        (site.sales, {"routine": "secret-night"}, 400),
        (both, {}, 400),
        (both, {"team": "finance"}, 200),
        (site.admin, {"transfer": "orders"}, 200),
    ):
        answer = await client.post(
            "/api/events", json={"message": f"with {list(headers)}", "headers": headers}
        )
        assert (answer.status_code, SECRET in answer.text) == (status, False), headers
    posted = 'Type = "log.message"'
    assert await messages(site.sales, posted) == ["with ['transfer']", "with []"]
    assert await messages(site.finance, posted) == ["with ['team']"]
    assert await messages(site.sales, 'Type.StartsWith("user.") Or Type.StartsWith("login.")') == []


async def test_the_index_finds_a_members_events_and_no_others(site, monkeypatch):
    file = (await site.sales.get("/api/transfers/files?state=delivered")).json()["files"][0]
    await site.sales.get(f"/api/transfers/files/{file['id']}/content")
    await site.log.append([client_event("ours", source="shop", headers={"team": "sales"})])
    filters = ("", "ErrorLevel = 2", 'Message.Contains("txt")', 'Type = "content.downloaded"')
    unindexed = [await messages(site.sales, each) for each in filters]
    monkeypatch.setattr(event_index, "BATCH", 1)
    await site.console.event_index.catch_up()
    assert await site.console.event_index.unindexed() == 0
    assert [await messages(site.sales, each) for each in filters] == unindexed
    assert all(unindexed)


async def test_the_narrowed_log_pages_past_others_and_refuses_their_events(site):
    log = (await TeamConsoles(site.console).of(["finance"])).log
    every, streams = await log.read(), await log.open_streams("transfer/")
    assert (await log.read(limit=3), await log.read(limit=3, from_end=True)) == (every[:3], every[-3:])
    assert list(await log.open_streams("transfer/", limit=1)) == list(streams)[:1] != []
    for change in (
        {"events": [Event(type="file.held", message="", stream="transfer/orders/file/1")]},
        {"events": [Event(type="user.added", message="")]},
        {"events": [], "marks": {"access/user/eve": {}}},
    ):
        with pytest.raises(NotForTeams):
            await log.append(**change)


@pytest.mark.slow_except("user")
@pytest.mark.parametrize("change", ["user", "group", "joins", "nothing"])
async def test_losing_a_transfer_breaks_off_a_download(site, monkeypatch, change):
    @site.app.get("/api/stream")
    async def stream(console: TeamConsole, caller: MayRead):
        async def lines():
            yield "before"
            written = settings()
            written["transfers"]["orders" if change == "group" else "secret-tax"]["group"] = "other"
            await reconfigure(site, written)
            await users.set_teams(site.log, "sam", ["finance" if change == "user" else "sales"], "tester")
            yield "after"

        return StreamingResponse(lines())

    monkeypatch.setattr(gate, "RECHECK_SECONDS", 0)
    if change == "joins":
        await users.set_teams(site.log, "sam", None, "tester")
    if change == "nothing":
        assert (await site.sales.get("/api/stream")).text == "beforeafter"
    else:
        with pytest.raises(gate.Withdrawn):
            await site.sales.get("/api/stream")


async def test_a_token_never_sees_more_than_its_owner_or_than_it_did(site):
    await site.client("operator", name="ann")
    early, of_member = [await site.with_token(owner=each) for each in ("ann", "sam")]
    await users.set_teams(site.log, "ann", ["sales"], "tester")
    await users.set_teams(site.log, "sam", None, "tester")
    assert await routines(early) == await routines(of_member) == ["closing", "orders"]
    with pytest.raises(UsageError, match="cannot see more than its owner"):
        await tokens.create_token(site.log, "wide", "tester", owner="ann", teams=["finance"])
    with pytest.raises(UsageError, match="sees more than the teams of fay"):
        await remove_user(site.log, "ann", "tester", "fay")
    await remove_user(site.log, "ann", "tester", "admin")
    await users.set_teams(site.log, "sam", ["finance"], "tester")
    assert (await routines(early), await routines(of_member)) == (["closing", "orders"], [])


async def test_an_admin_gives_teams_and_no_member_becomes_an_admin(site):
    new = {"name": "eve", "password": PASSWORD, "role": "admin", "teams": ["sales"]}
    for method, path, body, words in (
        ("POST", "/api/users", new, "not an admin"),
        ("POST", "/api/users", new | {"role": "viewer", "teams": ["sale"]}, "Did you mean 'sales'"),
        ("PUT", "/api/users/sam/role", {"role": "admin"}, "not an admin"),
        ("PUT", "/api/users/admin/teams", {"teams": ["sales"]}, "not an admin"),
        ("POST", "/api/tokens", {"name": "x", "scopes": ["configure"], "teams": ["sales"]}, "not an admin"),
    ):
        answer = await site.admin.request(method, path, json=body)
        assert (answer.status_code, words in answer.text) == (400, True), answer.text
    await site.admin.put("/api/users/sam/teams", json={"teams": ["finance"]})
    assert await files(site.sales) == await files(site.finance)
    await site.admin.put("/api/users/sam/teams", json={})
    await caught_up(site)
    assert await files(site.sales) == await files(site.admin)


async def test_accounts_from_before_teams_see_everything(site):
    token = await site.with_token()
    marks = await site.log.marks(users.USERS) | await site.log.marks(tokens.TOKENS)
    await site.log.append(
        [], marks={name: {key: mark[key] for key in mark if key != "teams"} for name, mark in marks.items()}
    )
    assert await files(site.sales) == await files(token) == await files(site.admin)


def test_the_commands_give_and_show_teams(project, monkeypatch):
    project.write("ferrybus.yaml", "include: teams.yaml")
    project.write("teams.yaml", yaml.safe_dump({"teams": settings()["teams"]}))
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PASSWORD.encode())))
    for words, expected in (
        ("user add sam --role viewer --team sale", "Did you mean 'sales'"),
        ("user add sam --role viewer --team sales", "added sam as viewer in the team sales"),
        ("user team sam", "either --team NAME or --no-team"),
        ("user role sam --role operator --team sales", "only for 'add' and 'team'"),
        ("user team sam --team sales --team finance", "in the teams finance, sales"),
        ("user list", "viewer  in the teams finance, sales"),
        ("token create shop --team sales", "in the team sales"),
        ("token list", "in the team sales"),
        ("token create dmz --gateway --capability dmz --team sales", "no role, scope, team or owner"),
        ("user team sam --no-team", "sam is now in no team"),
    ):
        outcome = project.ferrybus(*words.split())
        assert expected in outcome.out + outcome.err, words


@pytest.mark.parametrize(
    ("team", "words"), [("{groups: ['']}", "groups"), ("{group: shop}", "groups"), ("[shop]", "mapping")]
)
def test_a_team_that_is_written_wrongly_is_refused(project, team, words):
    assert words in " ".join(project.mistakes(f"teams: {{sales: {team}}}"))
