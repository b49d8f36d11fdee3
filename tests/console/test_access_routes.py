"""Every route against who may use it. A new route fails here until it is listed."""

import asyncio
import re

import pytest
from fastapi.routing import iter_route_contexts
from openapi_spec_validator import validate

from tests.support.console import open_console

pytestmark = pytest.mark.anyio

# A scope's name stands for a token that has only that scope.
ROLES = {"viewer", "operator", "admin"}
SCOPES = {"read", "metrics", "operate", "content", "events", "configure", "administer"}
EVERYONE = {"nobody", *ROLES, *SCOPES}

ACCESS = [
    (
        EVERYONE,
        """
        GET /health, HEAD /health, GET /health/leader, HEAD /health/leader,
        GET /login, GET /login/sso, GET /login/callback, GET /setup, POST /api/login, POST /api/setup
        """,
    ),
    (ROLES | SCOPES, "GET /account, GET /api/account"),
    ({*ROLES, "metrics"}, "GET /metrics"),
    (
        {*ROLES, "read"},
        """
        GET /, GET /api/overview, GET /connections, GET /api/connections, GET /api/openapi.json,
        GET /transfers, GET /transfers/batches/{id}, GET /transfers/files, GET /transfers/files/{id},
        GET /api/transfers/batches, GET /api/transfers/batches/{id},
        GET /api/transfers/files, GET /api/transfers/files/{id}, GET /api/transfers/files/{id}/receipt,
        GET /transfers/approvals, GET /api/transfers/approvals,
        GET /transfers/deliveries, GET /api/transfers/deliveries, GET /api/transfers/deliveries/export,
        GET /routines, GET /routines/{name}, GET /routines/{name}/runs/{run_id},
        GET /api/routines, GET /api/routines/{name}, GET /api/routines/{name}/runs/{run_id},
        GET /events, GET /events/{position}, GET /api/events, GET /api/events/export, GET /api/events/{position},
        GET /events/syntax, GET /system, GET /api/system, GET /api/groups
        """,
    ),
    ({"operator", "admin", "content"}, "GET /api/transfers/files/{id}/content"),
    ({"operator", "admin", "events"}, "POST /api/events"),
    (
        {"operator", "admin", "operate"},
        """
        POST /api/transfers/files/{id}/replay, POST /api/transfers/files/{id}/retry,
        POST /api/transfers/files/{id}/resolve, POST /api/transfers/files/{id}/settle,
        POST /api/transfers/files/{id}/approve, POST /api/transfers/files/{id}/decline,
        POST /api/routines/{name}/run, POST /api/routines/{name}/cancel,
        POST /api/routines/{name}/pause, POST /api/routines/{name}/resume,
        POST /api/connections/{name}/pause, POST /api/connections/{name}/resume,
        POST /api/groups/{name:path}/pause, POST /api/groups/{name:path}/resume,
        POST /api/addins/{name}/{action}, POST /api/mail/{id}/{action}
        """,
    ),
    (
        {"admin", "configure"},
        """
        GET /configuration, GET /configuration/{kind}, GET /configuration/{kind}/{name},
        GET /configuration/versions, GET /configuration/versions/{version},
        GET /api/configuration, GET /api/configuration/forms, POST /api/configuration/due-times,
        GET /api/configuration/{kind}, POST /api/configuration/{kind}, GET /api/configuration/{kind}/{name},
        GET /api/configuration/versions, GET /api/configuration/versions/{version},
        POST /api/configuration/versions/{version}/restore,
        POST /api/configuration/{kind}/draft, POST /api/configuration/{kind}/trial
        """,
    ),
    (
        {"admin", "administer"},
        """
        GET /access, GET /api/users, POST /api/users, DELETE /api/users/{name},
        PUT /api/users/{name}/role, PUT /api/users/{name}/teams, PUT /api/users/{name}/password,
        POST /api/users/{name}/confirm, POST /api/tokens/{id}/confirm,
        GET /api/tokens, POST /api/tokens, POST /api/tokens/gateway, DELETE /api/tokens/{id}
        """,
    ),
    (
        set(),  # only a gateway's credentials open these
        """
        POST /api/gateway/login, POST /api/gateway/poll, GET /api/gateway/orders/{id}, POST /api/gateway/results/{id},
        POST /api/gateway/run/log/{call}, POST /api/gateway/run/content/{call},
        GET /api/gateway/run/content, PUT /api/gateway/run/content
        """,
    ),
    (ROLES, "PUT /api/account/password, POST /api/logout"),  # last, since it ends the sessions
]
EXPECTED = {route.strip(): allowed for allowed, routes in ACCESS for route in routes.split(",")}
BODIES = {"PUT /api/account/password": {"current": "", "password": ""}}


@pytest.fixture
async def site(project):
    project.configure()
    async with open_console(project) as made:
        yield made


async def test_each_route_lets_in_exactly_those_who_are_listed(site):
    routes = list(iter_route_contexts(site.app.routes))
    assert {f"{method} {each.path}" for each in routes for method in each.methods or ()} == set(EXPECTED)
    assert [each.path for each in routes if not each.methods] == ["/static"]
    clients = {"nobody": await site.anonymous()} | {each: await site.client(each) for each in ROLES}
    clients |= {each: await site.with_token(each) for each in SCOPES}
    stranger = await site.anonymous()
    login = {"X-CSRF-Token": re.search(r'"csrf" content="(\w+)"', (await stranger.get("/login")).text)[1]}
    for client in clients.values():
        client.cookies.update(stranger.cookies)

    for route, allowed in EXPECTED.items():
        method, path = re.sub(r"\{\w+\}", "0", route).split()
        options = {"json": BODIES.get(route, {})} if method in ("POST", "PUT") else {}
        headers = login if allowed is EVERYONE else {}
        asking = (each.request(method, path, headers=headers, **options) for each in clients.values())
        for who, answer in zip(clients, await asyncio.gather(*asking), strict=True):
            if who in allowed:
                assert answer.status_code not in (401, 403, 405, 500), (route, who)
                assert answer.status_code != 303 or path in ("/login", "/setup"), (route, who)
            elif who != "nobody" and allowed:
                assert answer.status_code == 403, (route, who)
            elif path.startswith(("/api/", "/metrics")):
                assert (answer.status_code, list(answer.json())) == (401, ["error"]), route
            else:
                assert answer.headers["location"].startswith("/login"), route

    files = {"console.css": 200, "events.js": 303, "nothing": 303}
    assert {name: (await stranger.get(f"/static/{name}")).status_code for name in files} == files


@pytest.mark.slow
async def test_the_description_is_valid_and_gives_each_api_routes_scope(site):
    document = (await (await site.client("viewer")).get("/api/openapi.json")).json()
    validate(document)
    for route, allowed in EXPECTED.items():
        method, path = route.split()
        if path.startswith("/api/") and allowed:
            scopes = [] if allowed >= SCOPES else list(allowed & SCOPES)
            operation = document["paths"][path.replace(":path}", "}")][method.lower()]
            assert operation["security"] == ([] if allowed is EVERYONE else [{"token": scopes}]), route
            assert operation["responses"]["default"] == {"$ref": "#/components/responses/Fault"}
