import base64
import json
import ssl

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, OctKey

from ferrybus.service.accounts.users import all_users
from tests.support.console import open_console
from tests.support.oidc_provider import CLIENT_SECRET, Provider

pytestmark = pytest.mark.anyio

DANA = {"sub": "u-1", "preferred_username": "dana", "realm": {"groups": ["staff", "night"]}}


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setattr(ssl.SSLContext, "load_default_certs", lambda _: None)  # they are slow to load
    with Provider() as made:
        yield made
        made.shutdown()


@pytest.fixture
async def site(project, provider):
    text = f"""
    console:
      url: http://127.0.0.1:8642
      oidc:
        issuer: {provider.url}
        client_id: bus
        client_secret: '{CLIENT_SECRET}'
        roles_claim: realm.groups
        roles: {{viewer: staff, operator: [night], admin: bosses}}
    """
    project.write("ferrybus.yaml", text)
    async with open_console(project) as made:
        yield made


async def sign_on(site, provider, **claims):
    browser = await site.anonymous()
    away = await browser.get("/login/sso?next=/events?filter=a%2520b")
    return browser, await browser.get(provider.authorize(away.headers["location"], **DANA | claims))


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_someone_gets_their_highest_mapped_role_and_returns_to_their_page(site, provider, method):
    provider.discovery["token_endpoint_auth_methods_supported"] = [method]
    browser, back = await sign_on(site, provider)
    assert back.headers["location"] == "/events?filter=a%20b"
    account = (await browser.get("/api/account")).json()
    assert (account["name"], account["role"], account["has_password"]) == ("dana", "operator", False)


async def test_the_role_follows_the_provider_and_losing_it_ends_the_sessions(site, provider):
    first, _ = await sign_on(site, provider)
    await sign_on(site, provider, realm={"groups": "bosses"}, preferred_username="renamed")
    assert (await first.get("/api/account")).json()["role"] == "admin"
    _, back = await sign_on(site, provider, realm={"groups": "not-bosses"})
    assert (back.status_code, "gives dana a role" in back.text) == (403, True)
    assert (await first.get("/api/account")).status_code == 401


@pytest.mark.parametrize("overage", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
async def test_a_token_with_too_many_groups_to_list_demotes_nobody(project, provider, overage):
    oidc = {"issuer": provider.url, "client_id": "bus", "client_secret": CLIENT_SECRET}
    console = {"url": "http://127.0.0.1:8642", "oidc": oidc | {"roles": {"admin": "bosses"}}}
    project.write("ferrybus.yaml", json.dumps({"console": console}))
    async with open_console(project) as site:
        first, _ = await sign_on(site, provider, groups=["bosses"])
        second, back = await sign_on(site, provider, **overage)
        assert "over 200 groups" in back.text
        assert (await first.get("/api/account")).json()["role"] == "admin"
        assert (await second.get("/api/account")).status_code == 401


async def test_a_name_takes_over_no_account(site, provider):
    await site.client("admin", name="Root")
    await sign_on(site, provider)
    for name in ("root", "DANA"):
        browser, back = await sign_on(site, provider, sub="u-2", preferred_username=name)
        assert "belongs to another account" in back.text
        assert (await browser.get("/api/account")).status_code == 401


async def test_an_id_token_with_a_wrong_claim_or_signature_is_refused(site, provider):
    def unsigned(claims):
        parts = (json.dumps(each).encode() for each in ({"alg": "none", "kid": "one"}, claims))
        return "".join(base64.urlsafe_b64encode(each).decode().rstrip("=") + "." for each in parts)

    wrong = [{"iss": "https://other.example"}, {"aud": "other"}, {"aud": ["bus", "other"]}, {"azp": "other"}]
    wrong += [
        {"exp": 1},
        {"exp": None},
        {"iat": 2**40},
        {"nonce": "old"},
        {"nonce": None},
        {"sub": ""},
        {"sub": 7},
    ]
    for claims in wrong:
        assert "ID token is not valid" in (await sign_on(site, provider, **claims))[1].text, claims
    for provider.sign in (
        unsigned,
        lambda claims: jwt.encode({"alg": "ES256", "kid": "one"}, claims, ECKey.generate_key()),
        lambda claims: jwt.encode({"alg": "HS256", "kid": "one"}, claims, OctKey.generate_key()),
    ):
        assert "ID token is not valid" in (await sign_on(site, provider))[1].text
    assert not await all_users(site.log)


async def test_a_code_works_only_in_the_browser_that_asked_for_it(site, provider):
    one, other, fresh = [await site.anonymous() for _ in range(3)]
    callback = provider.authorize((await one.get("/login/sso")).headers["location"], **DANA)
    own = provider.authorize((await other.get("/login/sso")).headers["location"], **DANA)
    for browser in (other, fresh):
        assert "another browser" in (await browser.get(callback)).text
    spliced = f"{callback.partition('&')[0]}&{own.partition('&')[2]}"
    assert "invalid_grant" in (await other.get(spliced)).text
    assert not await all_users(site.log)


async def test_a_provider_that_is_not_the_configured_one_is_named(site, provider):
    provider.discovery["issuer"] += "/other"
    assert "Check console.oidc.issuer" in (await (await site.anonymous()).get("/login/sso")).text


async def test_teams_follow_the_provider_and_someone_in_none_is_refused(site, provider):
    async def teams_with(*groups):
        browser, back = await sign_on(site, provider, realm={"groups": groups})
        return (await browser.get("/api/account")).json()["teams"] if back.status_code == 303 else back.text

    plain = (site.project / "ferrybus.yaml").read_text() + "teams: {sales: {groups: a}, hr: {groups: b}}\n"
    mapping = "teams: {sales: [shop, web], hr: people}\n        no_team: support\n        roles:"
    mapped = plain.replace("roles:", mapping)
    assert "there is no team 'sale'" in site.project.mistake(mapped.replace("sales: [", "sale: ["))
    assert await teams_with("staff") is None
    token = await site.with_token("read", owner="dana")
    site.config = site.project.load(mapped)
    assert "gives dana a team" in await teams_with("staff")
    assert (await token.get("/api/account")).json()["teams"] == []
    assert await teams_with("staff", "web", "people") == ["hr", "sales"]
    assert await teams_with("bosses", "web") is await teams_with("staff", "web", "support") is None
    assert await teams_with("staff", "shop") == ["sales"]
    site.config = site.project.load(plain)
    assert await teams_with("staff") == ["sales"]
