"""Every route, asked by a member of another team. A new route fails here until it is listed."""

import re
from itertools import product

import pytest
from fastapi.routing import iter_route_contexts

from ferrybus.console.access.callers import MayRead
from ferrybus.console.context import TeamConsole, TheConsole
from ferrybus.routines import controls
from tests.support.teams import SECRET, caught_up, open_teams

pytestmark = pytest.mark.anyio


def listed(text):
    return [each.strip() for each in text.split(",")]


# What they answer tells the two teams apart.
LISTS = listed("""
    GET /, GET /api/overview, GET /connections, GET /api/connections, GET /metrics,
    GET /transfers, GET /api/transfers/batches, GET /transfers/files, GET /api/transfers/files,
    GET /transfers/deliveries, GET /api/transfers/deliveries, GET /api/transfers/deliveries/export,
    GET /routines, GET /api/routines, GET /events, GET /api/events, GET /api/events/export,
    GET /api/groups
""")
# Each is asked about something of finance's, by the kind of thing that its path names.
ABOUT = {
    "file": listed("""
        GET /transfers/files/{id}, GET /api/transfers/files/{id}, GET /api/transfers/files/{id}/content,
        POST /api/transfers/files/{id}/replay, POST /api/transfers/files/{id}/retry,
        POST /api/transfers/files/{id}/settle,
        POST /api/transfers/files/{id}/resolve, GET /api/transfers/files/{id}/receipt,
        POST /api/transfers/files/{id}/approve, POST /api/transfers/files/{id}/decline
    """),
    "batch": listed("GET /transfers/batches/{id}, GET /api/transfers/batches/{id}"),
    "connection": listed("POST /api/connections/{name}/resume, POST /api/connections/{name}/pause"),
    "group": listed("POST /api/groups/{name:path}/resume, POST /api/groups/{name:path}/pause"),
    "event": listed("GET /events/{position}, GET /api/events/{position}"),
    "routine": listed("""
        GET /routines/{name}, GET /api/routines/{name},
        GET /routines/{name}/runs/{run_id}, GET /api/routines/{name}/runs/{run_id},
        POST /api/routines/{name}/resume, POST /api/routines/{name}/run,
        POST /api/routines/{name}/cancel, POST /api/routines/{name}/pause
    """),
}
# They show no transfer. Posted events are tested in test_teams.py, and waiting files in test_approvals.py.
NEUTRAL = listed("""
    GET /health, HEAD /health, GET /health/leader, HEAD /health/leader,
    GET /login, GET /login/sso, GET /login/callback, GET /setup, POST /api/login, POST /api/setup,
    GET /account, GET /api/account, PUT /api/account/password, GET /events/syntax, GET /api/openapi.json,
    POST /api/events, POST /api/logout, GET /transfers/approvals, GET /api/transfers/approvals
""")
CLOSED = listed("""
    GET /system, GET /api/system, POST /api/addins/{name}/{action}, POST /api/mail/{id}/{action},
    GET /configuration, GET /configuration/{kind}, GET /configuration/{kind}/{name},
    GET /configuration/versions, GET /configuration/versions/{version},
    GET /api/configuration, GET /api/configuration/forms, POST /api/configuration/due-times,
    GET /api/configuration/{kind}, POST /api/configuration/{kind}, GET /api/configuration/{kind}/{name},
    GET /api/configuration/versions, GET /api/configuration/versions/{version},
    POST /api/configuration/versions/{version}/restore,
    POST /api/configuration/{kind}/draft, POST /api/configuration/{kind}/trial,
    GET /access, GET /api/users, POST /api/users, DELETE /api/users/{name},
    PUT /api/users/{name}/role, PUT /api/users/{name}/teams, PUT /api/users/{name}/password,
    POST /api/users/{name}/confirm, POST /api/tokens/{id}/confirm,
    GET /api/tokens, POST /api/tokens, POST /api/tokens/gateway, DELETE /api/tokens/{id}
""")
GATEWAYS = listed("""
    POST /api/gateway/login, POST /api/gateway/poll, GET /api/gateway/orders/{id}, POST /api/gateway/results/{id},
    POST /api/gateway/run/log/{call}, POST /api/gateway/run/content/{call},
    GET /api/gateway/run/content, PUT /api/gateway/run/content
""")
BODIES = {
    "replay": {"reason": "lost"},
    "resolve": {"decision": "resend"},
    "settle": {"decision": "dismiss"},
    "approve": {"sha256": ""},
    "decline": {"sha256": ""},
}


@pytest.fixture
async def site(project):
    async with open_teams(project) as made:
        yield made


async def ask(client, route, values=None, **query):
    method, path = route.split()
    path = re.sub(r"\{(\w+)(?::path)?\}", lambda found: (values or {}).get(found[1], "0"), path)
    body = {"json": BODIES.get(path.rpartition("/")[2], {})} if method in ("POST", "PUT") else {}
    return await client.request(method, path, params=query, **body)


def told(answer, *typed):
    """Without what was typed, and the present time."""
    text = re.sub(r"<time.*?</time>|\d{4}-\d\d-\d\dT[\d:.]+", "", answer.text)
    for each in typed:
        text = text.replace(each, "")
    return answer.status_code, text


async def test_each_route_is_listed_and_those_of_the_whole_service_are_closed(site):
    routes = {
        f"{method} {each.path}"
        for each in iter_route_contexts(site.app.routes)
        for method in each.methods or ()
    }
    assert routes == {*LISTS, *NEUTRAL, *CLOSED, *GATEWAYS}.union(*ABOUT.values())
    token = await site.with_token(role="operator", teams=["sales"])
    for route, client in product(CLOSED, (site.sales, token)):
        answer = await ask(client, route)
        assert (answer.status_code, "closed to members" in answer.text) == (403, True), route
    for route in GATEWAYS:
        assert (await ask(token, route)).status_code == 401, route
    for route in NEUTRAL:
        if route != "GET /api/openapi.json":  # it is slow, and has the word
            answer = await ask(site.sales, route)
            assert SECRET not in answer.text, route
            assert "closed to members" not in answer.text, route


async def test_a_new_route_is_closed_unless_it_takes_only_the_narrowed_console(site):
    @site.app.get("/api/plain")
    async def plain(console: TheConsole, caller: MayRead):
        return list(console.config.transfers)

    @site.app.get("/api/both")
    async def both(console: TeamConsole, whole: TheConsole, caller: MayRead):
        return list(whole.config.transfers)

    @site.app.get("/api/neither")
    async def neither(caller: MayRead):
        return list(site.config.transfers)

    @site.app.get("/api/greedy")
    async def greedy(console: TeamConsole, caller: MayRead):
        def tables(view):
            names = view.database.execute(
                "SELECT name FROM main.sqlite_master WHERE type = 'table'"
            ).fetchall()
            return [view.database.execute(f"SELECT * FROM {name}").fetchall() for (name,) in names]

        log = console.log
        found = [await log.read(), await log.marks(""), await log.open_streams(""), await log.holders("")]
        return repr(
            [console.config, found, await console.view.ask(tables, None), await console.concerns.recent()]
        )

    for path in ("plain", "both", "neither"):
        assert [(await each.get(f"/api/{path}")).status_code for each in (site.sales, site.admin)] == [
            403,
            200,
        ]
    everything = (await site.sales.get("/api/greedy")).text
    assert "orders-bad.txt" in everything
    assert not re.search(r"secret-|treasury|argon2", everything)


async def test_each_list_has_only_the_members_own(site):
    for route in LISTS:
        for client, own, other in ((site.sales, "orders", SECRET), (site.finance, SECRET, "orders")):
            answer = await ask(client, route)
            assert (answer.status_code, own in answer.text, other in answer.text) == (200, True, False), route


async def test_a_search_for_what_is_anothers_is_like_one_for_nothing(site):
    file = (await site.finance.get("/api/transfers/files?state=delivered")).json()["files"][0]
    searches = [
        *(("name", each) for each in ("secret-pay-0.txt", "SECRET", "in/secret-pay/", "ref=secret-pay-ref")),
        *(("name", each) for each in (file["sha256"], file["id"], "secret-bank: orders-0.txt")),
        *(
            ("transfer", "secret-pay"),
            ("partner", "secret-bank"),
            ("batch", file["batch"]),
            ("before", file["id"]),
        ),
        ("filter", 'Transfer = "secret-pay" Or Message.Contains("secret-pay")'),
    ]
    for each in iter_route_contexts(site.app.routes):
        if each.methods and (route := f"GET {each.path}") in LISTS:
            takes = site.app.openapi()["paths"].get(each.path, {}).get("get", {}).get("parameters", ())
            for key, real in searches:
                if any(parameter["name"] == key for parameter in takes):
                    unreal = (
                        real[:-2] + "ff"
                        if "secret" not in real.lower()
                        else re.sub("(?i)secret", "absent", real)
                    )
                    answers = [told(await ask(site.sales, route, **{key: text})) for text in (real, unreal)]
                    assert answers[0] == answers[1], (route, real)


async def test_what_is_anothers_is_like_what_does_not_exist(site):
    await controls.pause(site.log, "secret-tax", "tester")
    await controls.pause_all(site.log, "connection", ["secret-bank"], "tester")
    await controls.queue(site.log, "secret-night", "tester")
    await caught_up(site)
    files = (await site.finance.get("/api/transfers/files")).json()["files"]
    (run,) = (await site.finance.get("/api/routines/secret-night")).json()["runs"]
    events = (await site.admin.get("/api/events?limit=1000")).json()["events"]
    positions = {each["type"]: str(each["position"]) for each in events if SECRET in str(each)}
    things = {
        "file": [{"id": each["id"]} for each in {each["state"]: each for each in files}.values()],
        "connection": [{"name": "secret-bank"}],
        "group": [{"name": "treasury"}],
        "batch": [{"id": files[0]["batch"]}],
        "event": [{"position": each} for each in positions.values()],
        "routine": [
            {"name": each, "run_id": run["id"]} for each in ("secret-night", "secret-tax", "secret-both")
        ],
    }
    missing = {"id": "0123456789ab", "position": "999999", "name": "absent-night", "run_id": run["id"]}
    head = await site.log.last_position()
    for kind, routes in ABOUT.items():
        for route in routes:
            expected = told(await ask(site.sales, route, missing), missing["name"], "event 999999")
            assert expected[0] == 404, route
            for values in things[kind]:
                typed = values.get("name", "?" * 9), f"event {values.get('position')}"
                assert told(await ask(site.sales, route, values), *typed) == expected, (route, values)
    assert await site.log.last_position() == head

    for kind, routes in ABOUT.items():  # the same requests work for its own team
        for route in routes:
            answers = [await ask(site.finance, route, values) for values in things[kind]]
            works = (
                {200, 202, 400} if route.endswith(("resolve", "settle", "approve", "decline")) else {200, 202}
            )
            assert works & {each.status_code for each in answers}, route
            assert not any("orders" in each.text for each in answers), route
