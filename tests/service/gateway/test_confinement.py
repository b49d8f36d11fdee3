"""What the server gives to a gateway, and takes from it. The test itself plays the gateway."""

import base64
import json
from dataclasses import replace
from datetime import timedelta

import pyrage
import pytest

from ferrybus import __version__
from ferrybus.bus.content import ContentError
from ferrybus.bus.events import Event
from ferrybus.bus.remote.link import ApiLink, Refused, open_client
from ferrybus.bus.remote.store import HttpContentStore, HttpStore
from ferrybus.bus.store import Cursor, Lease, Superseded
from ferrybus.foundation import clock
from ferrybus.service.accounts.tokens import revoke_token
from ferrybus.service.gateway.assigning import gateways
from ferrybus.service.gateway.board import API

pytestmark = pytest.mark.anyio

CONFIG = """
smtp: {host: mail.example, from: bus@example.com, user: u, password: smtp-word}
connections:
  north: {type: ftp, host: north.example, user: n, password: "${NORTH}", data: {id: n1}}
  south: {type: ftp, host: south.example, user: s, password: south-word, data: {id: s1}}
groups:
  all: [north, south]
transfers:
  pay:
    needs: [dmz]
    source: {type: file, path: in, after: delete}
    destination: {connection: north}
  pay2:
    needs: [dmz]
    source: {type: file, path: in2, after: delete}
    destination: {connection: south}
routines:
  nightly:
    tasks:
      each: {type: "mine:Mine", connection: all, needs: [dmz]}
      warn: {type: mail, to: ops@example.com, after: {each: failed}}
"""
OTHER = "# south's own"
MINE = "import helper\nfrom ferrybus.routines.tasks import Task\nclass Mine(Task):\n  def execute(self, context): pass"


class Played:
    def __init__(self, farm, secret):
        self.farm, self.secret, self.identity = farm, secret, pyrage.x25519.Identity.generate()
        self.client, self.holding = open_client(farm.url, None, API), []

    async def log_in(self, version=__version__):
        answer = await ApiLink(self.client, lambda: self.secret).call(
            "login", version=version, instance="0" * 16
        )
        self.link = ApiLink(self.client, lambda: answer["access_token"])
        return answer

    async def poll(self):
        facts = {
            "version": __version__,
            "recipient": str(self.identity.to_public()),
            "room": 4,
            "known": None,
        }
        work = await self.link.call("poll", state="serving", holding=self.holding, **facts)
        self.holding = [each["id"] for each in work]
        return [each["id"] for each in work if each["state"] == "go"]

    async def take(self, *task, **options):
        await self.log_in()
        await self.poll()
        self.performing = self.farm.perform(*task, **options)
        (self.id,) = await self.farm.until(self.poll)
        sealed = await self.link.send("GET", f"orders/{self.id}")
        self.order = json.loads(pyrage.decrypt(sealed.content, [self.identity]))
        link = ApiLink(self.run_client, lambda: self.order["key"])
        self.log, self.content = HttpStore(link, ""), HttpContentStore(link, self.farm.dmz)
        return self

    @property
    def all_it_got(self):
        parcel = self.order["parcel"]
        files = [base64.b64decode(each).decode() for each in (parcel["files"] | parcel["plugins"]).values()]
        return json.dumps(self.order) + "".join(files)


@pytest.fixture
async def played(farm, monkeypatch):
    monkeypatch.setenv("NORTH", "north-word")
    for name, text in {"other": OTHER, "mine": MINE, "helper": "# helps"}.items():
        farm.project.write(f"plugins/{name}.py", text)
    farm.configure(CONFIG)
    made = []

    async def play(name="edge", capability="dmz", **options):
        token, secret = await farm.token(name, capability, **options)
        made.append(one := Played(farm, secret))
        one.token, one.run_client = token, open_client(farm.url, None, f"{API}run/")
        return one

    yield play
    for each in made:
        await each.client.aclose()
        await each.run_client.aclose()


async def refusal(call):
    with pytest.raises((Refused, ContentError)) as caught:
        await call
    return str(caught.value)


async def chunks(content):
    yield content


def found(transfer="pay", *, headers=(), data=(), **fields):
    facts = {"name": "a", "source_name": "a", "size": 1, "sha256": None, "path": "a", "version": [1, 1]}
    facts |= {"source": {}, "marker": None, "naming": None}
    return Event(
        **{"type": "file.found", "message": "found", "stream": f"transfer/{transfer}/file/f1"} | fields,
        headers={"transfer": transfer, "pickup": "f1", "file": "a"} | dict(headers),
        data=facts | dict(data),
    )


async def test_a_gateway_gets_its_own_secrets_and_no_other_runs(farm, played):
    one = await (await played()).take("pay")
    assert "north-word" in one.all_it_got
    assert not [
        word for word in ("south", "pay2", "smtp", "mail.example", "nightly") if word in one.all_it_got
    ]
    assert not [name for name, kept in farm.project.files(".ferrybus").items() if b"north-word" in kept]

    other = await (await played("other", "lab")).take("nightly", "each", member="south", needs="lab")
    assert "south-word" in other.all_it_got
    assert "north" not in other.all_it_got
    assert set(other.order["parcel"]["plugins"]) == {"mine.py", "helper.py"}
    assert "does not hold" in await refusal(one.link.send("GET", f"orders/{other.id}"))
    result = {"state": "succeeded", "message": "", "data": {}, "reported": False, "interrupted": False}
    assert "does not hold" in await refusal(one.link.call(f"results/{other.id}", **result))
    assert "outside" in await refusal(other.log.acquire("transfer/pay", "me", 30))
    assert await other.log.open_streams("") == {}


async def test_a_gateway_cannot_read_or_write_what_is_another_runs(farm, played):
    await farm.log.append([found("pay2"), found(stream=None, type="log.message")])
    theirs = await farm.site.storage.content.put("spool/pay2/f1", chunks(b"theirs"))
    their_lease = await farm.log.acquire("transfer/pay2", "a node", 30)
    before = await farm.log.read()
    one = await (await played()).take("pay")
    log, content, lease = one.log, one.content, await one.log.acquire("transfer/pay", "me", 30)
    retained = found(type="file.retained", data={"holder": "spool/pay2/f1", "hashes": [theirs]})

    for call in (
        log.append([found("pay2")], lease=lease),
        log.append([found("pay2")], lease=their_lease),
        log.append([found()]),
        log.append([found(stream="pause/pay/")], lease=lease),
        log.append([found(stream="transfer/pay/file/..", headers={"pickup": ".."})], lease=lease),
        log.append([found(headers={"pickup": "f2"})], lease=lease),
        log.append([found(type="routine.finished")], lease=lease),
        log.append([found(type="mail.queued")], lease=lease),
        log.append([retained], lease=lease),
        log.append([found(type="file.spooled")], lease=lease),
        log.append([found(), found(type="file.delivered")], lease=lease),
        log.append([found(data={"size": "large"})], lease=lease),
        log.append([found(data={"version": None})], lease=lease),
        log.append([], marks={"access/token/0": {"at": 1.0}}),
        log.append([], marks={"wanted/transfer/pay2/": None}),
        log.append([], cursor=Cursor("addin/audit", 99)),
        log.acquire("transfer/pay2", "me", 30),
        log.release(their_lease),
        log.read(),
        log.read(stream="transfer/pay2/file/f1"),
        log.holders(""),
        log.prune({}),
        content.put("spool/pay2/f1", chunks(b"mine")),
        content.release("spool/pay/.."),
        content.holders("config"),
        content.share("spool/pay2/f1", theirs, "spool/pay/f1"),
        anext(content.read("spool/pay2/f1", theirs)),
        anext(content.read("spool/pay/f1", f"../../pay2/f1/{theirs}")),
    ):
        assert "outside this gateway's assignment" in await refusal(call)
    assert await log.read(types=["file.found", "log.message", "token.created"]) == []
    assert (await log.open_streams(""), await log.marks("")) == ({}, {})
    assert [(each.message, each.data) for each in await log.read(limit=1, from_end=True)] == [("", {})]
    assert [each for each in await farm.log.read() if each.type != "token.created"] == before
    await farm.log.renew(their_lease, 30)


async def test_its_events_name_it_and_cannot_pass_for_others_or_suppress_them(farm, played):
    one = await (await played()).take("pay")
    lease = await one.log.acquire("transfer/pay", "me", 30)
    headers = {"pickup": "f1", "transfer": "pay2", "routine": "nightly", "gateway": "other"}
    source = {"type": "ftp", "address": "ftp://elsewhere", "settings": {"password": "${NORTH}"}}
    event = found(id="tick", headers=headers, source="billing", data={"source": source})
    for _ in range(2):
        await one.log.append([replace(event, time=clock.now() + timedelta(days=999))], lease=lease)
    await farm.log.append([Event(id="tick", type="routine.started", message="the real one")])

    own, real = await farm.log.read(types=["file.found", "routine.started"])
    assert own.headers == {"pickup": "f1", "file": "a", "transfer": "pay", "gateway": "edge"}
    assert (own.source, own.data["source"]["settings"], real.message) == ("ferrybus", None, "the real one")
    assert own.time <= clock.now()


async def test_access_and_leases_end_with_the_assignment(farm, played):
    nodes_lease = await farm.log.acquire("transfer/pay@x", "a node", 30)
    one = await (await played()).take("pay")
    with pytest.raises(Superseded):
        await one.log.append([], lease=Lease(nodes_lease.name, nodes_lease.epoch))
    await one.log.acquire("transfer/pay", "me", 30)
    sha256 = await one.content.put("spool/pay/f1", chunks(b"mine"))
    assert [each async for each in one.content.read("spool/pay/f1", sha256)] == [b"mine"]

    one.holding = []
    await one.poll()
    assert (await one.performing).interrupted
    assert "revoked" in await refusal(one.log.open_streams("transfer/pay/"))
    assert (await farm.log.acquire("transfer/pay", "a node", 30)).contested
    assert await farm.site.storage.content.holders(f"gateway/work/edge/{'0' * 16}") == []


async def test_a_revoked_token_stops_working_with_all_that_was_made_from_it(farm, played):
    one = await (await played()).take("pay")
    assert await one.log.open_streams("") == {}
    await revoke_token(farm.log, "edge", "tester")
    for call in (one.log.open_streams(""), one.content.has("spool/pay/f1"), one.poll(), one.log_in()):
        assert "revoked" in await refusal(call)


async def test_each_credential_opens_only_its_own_routes_and_only_for_a_while(farm, played, monkeypatch):
    one = await (await played()).take("pay")
    secrets = {
        "login": one.secret,
        "poll": (await one.log_in())["access_token"],
        "run/log/read": one.order["key"],
    }
    client = await farm.site.anonymous()
    for own, secret in secrets.items():
        client.headers["Authorization"] = f"Bearer {secret}"
        assert [path for path in secrets if (await client.post(API + path, json={})).status_code != 401] == [
            own
        ]
        for path in ("/api/account", "/api/events", "/metrics", "/static/events.js"):
            assert (await client.get(path)).status_code == 401
    later = clock.now() + timedelta(minutes=6)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert "expired" in await refusal(one.poll())


async def test_another_version_is_refused_and_shown_on_the_server(farm, played):
    assert f"has ferrybus 0.0.1, and the server has {__version__}" in await refusal(
        (await played()).log_in("0.0.1")
    )
    assert [(each.state, each.version, each.is_alive) for each in await gateways(farm.log)] == [
        ("refused", "0.0.1", False)
    ]
    assert [each.level for each in await farm.log.read(types=["gateway.refused"])] == ["error"]


async def test_a_token_warns_once_before_it_expires(farm, played):
    assert not (await (await played()).log_in())["warning"]
    one = await played(lifetime="5d")
    for _ in range(2):
        assert "token create edge --gateway --capability dmz" in (await one.log_in())["warning"]
    assert [each.level for each in await farm.log.read(types=["token.expiring"])] == ["error"]


async def test_a_mail_stays_on_the_node(farm, played):
    assert (await farm.perform("nightly", "warn")).message == "queued for ops@example.com"


async def test_an_admin_makes_a_gateways_token_in_the_console(farm):
    admin, body = await farm.site.client("admin"), {"name": "edge", "capabilities": "dmz, lab"}
    assert (await admin.post("/api/tokens/gateway", json=body)).json()["scopes"] == []
    assert "gateway: dmz, lab" in (await admin.get("/access")).text
    assert (await admin.post("/api/tokens/gateway", json=body | {"capabilities": " "})).status_code == 400
