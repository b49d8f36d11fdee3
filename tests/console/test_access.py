import asyncio
import io
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest
from fastapi.responses import StreamingResponse

from ferrybus.console.access import gate
from ferrybus.console.access.callers import MayRead
from ferrybus.console.areas.accounts.login import local_target
from ferrybus.foundation import clock
from ferrybus.service.accounts import first_login, passwords, tokens, users
from ferrybus.service.accounts.removal import remove_user
from ferrybus.service.housekeeping.users import run as clean_users
from tests.support.console import PASSWORD, QUICK_HASHER, open_console

pytestmark = pytest.mark.anyio

CONFIG = """
console: {url: 'https://bus.example', trusted_proxies: 192.0.2.0/28}
housekeeping: {users: {inactive_for: 30d, successor: heir}}
"""


@pytest.fixture
async def site(project, monkeypatch):
    monkeypatch.setattr(passwords, "HASHER", QUICK_HASHER)
    project.write("ferrybus.yaml", CONFIG)
    async with open_console(project) as made:
        yield made


@pytest.fixture
def later(monkeypatch):
    moments = [datetime.now(UTC)]
    monkeypatch.setattr(clock, "now", lambda: moments[-1])
    return lambda **span: moments.append(moments[-1] + timedelta(**span))


async def browser_at(site, address=None, page="/login"):
    """With an address, through the proxy."""
    browser = await site.anonymous(
        **{"address": "192.0.2.1", "url": "https://bus.example"} if address else {}
    )
    browser.headers["X-Forwarded-For"] = address or ""
    await open_page(browser, page)
    return browser


async def open_page(browser, path):
    browser.headers["X-CSRF-Token"] = re.search(
        r'name="csrf" content="(\w+)"', (await browser.get(path)).text
    )[1]


async def log_in(browser, name="admin", password=PASSWORD):
    return await browser.post("/api/login", json={"name": name, "password": password})


async def status(client, path="/api/account", **options):
    return (await client.get(path, **options)).status_code


async def ferrybus(site, *arguments):
    return await asyncio.to_thread(site.project.ferrybus, *arguments)


async def test_a_login_and_a_logout_count_on_every_node(site):
    await site.client("admin")
    browser = await browser_at(site, "198.51.100.1")
    answer = await log_in(browser, " Admin")
    for cookie in answer.headers.get_list("set-cookie"):
        assert all(part in cookie for part in ("__Host-", "HttpOnly", "SameSite=lax", "Secure"))
    async with open_console(site.project) as second:
        copy = await second.anonymous(url="https://bus.example")
        copy.cookies = browser.cookies
        assert await status(copy) == 200
        await open_page(browser, "/account")
        await browser.post("/api/logout")
        assert await status(copy) == 401


async def test_a_page_leads_to_the_login_and_back_but_never_elsewhere(site):
    away = await (await site.anonymous()).get("/events?filter=a%26b")
    back = await (await site.client("viewer")).get(away.headers["location"])
    assert back.headers["location"] == "/events?filter=a%26b"
    assert "default-src 'none'" in away.headers["content-security-policy"]
    for target in (
        "//a.example",
        "/\\a.example",
        "/\t/a.example",
        "https://a.example",
        "javascript:x",
        "/a\n",
    ):
        assert local_target(target) == "/"


async def test_a_change_needs_the_csrf_token_and_the_own_origin(site):
    admin, stranger = await site.client("admin"), await browser_at(site)
    asks = [
        (admin, "/api/tokens", {"name": "t"}),
        (stranger, "/api/login", {"name": "admin", "password": PASSWORD}),
    ]
    for client, path, body in asks:
        for headers in (
            {"X-CSRF-Token": ""},
            {"X-CSRF-Token": "é".encode()},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "same-site"},
        ):
            assert (await client.post(path, json=body, headers=headers)).status_code == 403
        assert (
            await client.post(path, json=body, headers={"Origin": "http://127.0.0.1:8642"})
        ).status_code == 200


async def test_a_session_ends_when_idle_and_when_old(site, later):
    idle, busy = await site.client("viewer"), await site.client("viewer")
    for _ in range(11):
        later(hours=1)
        assert await status(busy) == 200
    assert await status(idle) == 401
    later(hours=1)
    assert await status(busy) == 401


async def test_a_new_role_password_or_removal_counts_at_once(site):
    admin, dana = await site.client("admin"), await site.client("admin", name="dana")
    robot = await site.with_token("administer", owner="dana")
    assert await status(robot, "/api/users") == 200
    await admin.put("/api/users/dana/role", json={"role": "viewer"})
    assert [await status(each, "/api/users") for each in (dana, robot)] == [403, 403]
    await admin.put("/api/users/dana/password", json={"password": "a new long password"})
    assert await status(dana) == 401
    dana = await site.client("viewer", name="dana")
    await admin.delete("/api/users/dana")
    await admin.post("/api/users", json={"name": "dana", "role": "admin", "password": PASSWORD})
    assert [await status(each) for each in (dana, robot)] == [401, 401]
    assert {each.data["by"] for each in await site.log.read(types=["user.changed", "user.removed"])} == {
        "admin"
    }


async def test_changing_ones_password_needs_the_old_one_and_ends_other_sessions(site):
    other, own = await site.client("viewer"), await browser_at(site)
    await log_in(own, "viewer")
    await open_page(own, "/account")
    for current, expected in (("wrong", 400), (PASSWORD, 200)):
        answer = await own.put(
            "/api/account/password", json={"current": current, "password": "cafe\u0301 au lait, svp"}
        )
        assert answer.status_code == expected
    assert (await status(own), await status(other)) == (200, 401)
    assert (await log_in(await browser_at(site), "viewer", "caf\u00e9 au lait, svp")).status_code == 200


async def test_the_last_admin_stays_even_when_two_remove_each_other(site):
    await site.client("admin", name="a"), await site.client("admin", name="b")
    await asyncio.gather(*(remove_user(site.log, each, "x") for each in "ab"), return_exceptions=True)
    (left,) = await users.all_users(site.log)
    assert "last admin" in (await ferrybus(site, "user", "role", left.name, "--role", "viewer")).err


async def test_a_token_expires_can_be_revoked_and_shows_its_last_use(site, later):
    short, long = await site.with_token(lifetime="1h"), await site.with_token()
    later(hours=2)
    assert (await status(short), await status(long)) == (401, 200)
    listed = {each["expired"]: each for each in (await ferrybus(site, "token", "list", "--json")).json}
    assert (listed[True]["last_used"], listed[False]["last_used"]) == (None, clock.now().isoformat())
    assert "several tokens" in (await ferrybus(site, "token", "revoke", "robot")).err
    assert await status(long, headers={"Authorization": long.headers["Authorization"][:-1]}) == 401
    await ferrybus(site, "token", "revoke", listed[False]["id"])
    assert await status(long) == 401


async def test_a_token_gets_no_more_than_was_asked_or_than_its_maker_has(site):
    maker = await site.with_token("administer")
    assert (await maker.post("/api/tokens", json={"name": "t", "scopes": ["configure"]})).status_code == 403
    for options in (["--role", "viewer", "--scope", "operate"], ["--expires", "0"], ["--expires", "30"]):
        assert (await ferrybus(site, "token", "create", "t", *options))[:2] == (2, "")


async def test_no_secret_reaches_the_state_folder(site, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"\ufeff{PASSWORD}\r\n".encode())))
    await ferrybus(site, "user", "add", "admin", "--role", "admin")
    token = (await ferrybus(site, "token", "create", "t")).out.strip()
    browser = await browser_at(site)
    await log_in(browser, name=PASSWORD)
    assert (await log_in(browser)).status_code == 200
    stored = b"".join(site.project.files(".ferrybus").values())
    assert not [each for each in (PASSWORD, token, *browser.cookies.values()) if each.encode() in stored]
    assert "argon2" not in str(await site.log.read())


async def test_guessing_is_throttled_alike_for_known_and_unknown_names(site, later):
    await site.client("admin")
    browser = await browser_at(site, "198.51.100.1")
    known, unknown = [
        [await log_in(browser, name, "wrong") for _ in range(6)] for name in ("admin", "nobody")
    ]
    assert [each.status_code for each in known] == [401] * 5 + [429]
    assert [each.json() for each in known] == [each.json() for each in unknown]
    assert (await log_in(browser)).status_code == 429
    assert (await log_in(await browser_at(site, "198.51.100.2"))).status_code == 200
    later(minutes=1)
    assert (await log_in(browser)).status_code == 200


async def test_many_strangers_neither_lock_out_a_known_browser_nor_fill_the_log(site, later):
    await site.client("admin")
    own, stranger = await browser_at(site, "198.51.100.1"), await browser_at(site, "198.51.100.2")
    await log_in(own)
    for number in range(40):
        stranger.headers["X-Forwarded-For"] = f"203.0.113.{number}"
        answer = await log_in(stranger, password="wrong")
    assert (answer.status_code, (await log_in(own)).status_code) == (429, 200)
    later(minutes=1)
    await log_in(stranger, password="wrong")
    assert [each.data["failures"] for each in await site.log.read(types=["login.failed"])] == [1] * 20 + [11]


async def test_forwarded_headers_count_only_from_a_trusted_proxy(site):
    await site.client("admin")
    direct, proxied = await browser_at(site), await browser_at(site, "10.1.1.1, 198.51.100.7:4711, 192.0.2.2")
    direct.headers.update({"X-Forwarded-For": "10.1.1.1", "X-Forwarded-Proto": "https"})
    assert "Secure" not in (await log_in(direct)).headers["set-cookie"]
    await log_in(proxied)
    logins = await site.log.read(types=["login.succeeded"])
    assert [each.data["address"] for each in logins[1:]] == ["127.0.0.1", "198.51.100.7"]
    assert await status(await site.anonymous(address="192.0.2.99"), "/login") == 403


async def test_a_strangers_host_name_is_refused(site):
    client = await site.client("admin")
    hosts = {"rebound.example:8642": 421, "localhost.a.example": 421, "localhost:1": 200, "[::1]:1": 200}
    assert {host: await status(client, "/static/logo.svg", headers={"Host": host}) for host in hosts} == hosts


async def test_the_setup_link_works_once_and_not_for_long(site, later):
    async def set_up(link):
        body = {"code": link.strip().partition("#")[2], "name": "first", "password": PASSWORD}
        return (await browser.post("/api/setup", json=body)).status_code

    browser = await browser_at(site, page="/setup")
    await first_login.note_address(site.log, "https://bus.example")
    old = await first_login.new_link(site.log)
    later(minutes=31)
    assert [await set_up(each) for each in (old, "")] == [409, 409]
    link = (await ferrybus(site, "user", "setup")).out
    assert [await set_up(each) for each in (old, link, link)] == [409, 200, 409]
    assert await status(browser, "/access") == 200
    assert "an account already" in (await ferrybus(site, "user", "setup")).err


async def test_a_large_body_is_refused_with_or_without_its_length(site):
    async def chunks():
        for _ in range(20):
            yield b" " * 2**16

    admin = await site.client("admin")
    for content in (chunks(), b" " * (2**20 + 1)):
        assert (await admin.post("/api/tokens", content=content)).status_code == 413


async def test_a_route_that_names_no_scope_is_closed(site):
    site.app.get("/api/forgotten")(lambda: "open")
    assert [await status(await site.client(role), "/api/forgotten") for role in (None, "admin")] == [401, 403]


async def test_a_revocation_breaks_off_a_stream(site, monkeypatch):
    @site.app.get("/api/stream")
    async def stream(caller: MayRead):
        async def lines():
            yield "before"
            await tokens.revoke_token(site.log, "robot", "tester")
            yield "after"

        return StreamingResponse(lines())

    monkeypatch.setattr(gate, "RECHECK_SECONDS", 0)
    with pytest.raises(gate.Withdrawn):
        await (await site.with_token()).get("/api/stream")


async def test_housekeeping_hands_an_inactive_users_tokens_to_the_successor(site, later):
    async def clean():
        routine = site.config.routines["housekeeping:users"]
        await clean_users(site, routine.nodes["users"].instances[""].settings, None)
        return [each.name for each in await users.all_users(site.log)]

    for name, role in {"heir": "operator", "gone": "operator", "here": "viewer", "boss": "admin"}.items():
        await site.client(role, name=name)
    robot = await site.with_token(owner="gone")
    later(days=29)
    await site.client("viewer", name="here")
    assert await clean() == ["boss", "gone", "heir", "here"]
    later(days=2)
    assert await clean() == ["boss", "heir", "here"]
    assert [each.owner for each in await tokens.all_tokens(site.log)] == ["heir"]
    assert await status(robot) == 200
    assert not await site.log.marks("access/session/")


async def test_a_token_cannot_gain_scopes_by_way_of_a_user(site):
    await site.client("admin")
    await site.client("viewer")
    robot = await site.with_token("administer", "read", "metrics")
    answers = [
        await robot.post("/api/users", json={"name": "mine", "password": PASSWORD, "role": "admin"}),
        await robot.put("/api/users/viewer/role", json={"role": "operator"}),
        await robot.put("/api/users/admin/password", json={"password": PASSWORD}),
        await robot.post("/api/users", json={"name": "new", "password": PASSWORD, "role": "viewer"}),
    ]
    assert [each.status_code for each in answers] == [403, 403, 403, 200]


async def test_only_the_demo_lets_a_link_log_someone_in(site):
    assert "data-demo-user" not in (await (await site.anonymous()).get("/login")).text
