"""Edits beside other edits, edits that reach other items, and trying an edit out."""

import getpass

import pytest

from ferrybus.service.editing import saving
from tests.support.console import open_console
from tests.support.smtp import MailServer
from tests.support.sshd import Sshd, fingerprint

pytestmark = pytest.mark.anyio

API = "/api/configuration"
CONFIG = """\
include: more.yaml
x-side: &side {connection: bank, path: in}
connections:
  first: {type: ftp, host: 127.0.0.1, user: a, password: first-secret}
  bank: {type: ftp, host: 127.0.0.1, user: bank, password: bank-secret}
groups:
  all: [first, bank]
calendars:
  closed: {dates: 24 Dec}
transfers:
  pay:
    schedule: {at: "06:30", except: [closed, 1 May]}
    source:
      <<: *side
      after: keep
    destination: {type: file, path: bank}
housekeeping:
  archives: {transfers: {pay: 30d}}
"""
MORE = """\
smtp: {host: 127.0.0.1, from: bus@example.com}
monitors:
  ops: {to: ops@example.com, filter: 'Transfer In ("other", "pay") Or Source = "pay"'}
routines:
  new:
    tasks:
      data: {type: transfer, transfer: pay}
      say: {type: shell, command: [echo, pay], env: {connection: bank}}
"""


@pytest.fixture
async def admin(project):
    project.write("ferrybus.yaml", CONFIG)
    project.write("more.yaml", MORE)
    async with open_console(project) as site:
        client = await site.client()
        client.site = site
        yield client


async def read(admin, kind, name):
    return (await admin.get(f"{API}/{kind}/{name}")).raise_for_status().json()


async def edit(admin, kind, item, path="", **body):
    where = {"name": item["name"], "revision": item["revision"]} if item else {}
    return await admin.post(f"{API}/{kind}{path}", json=where | body)


@pytest.mark.slow
async def test_a_save_of_another_item_is_no_conflict_and_shifts_no_password(admin):
    bank, first = await read(admin, "connections", "bank"), await read(admin, "connections", "first")
    assert bank["value"]["password"] == first["value"]["password"] == "•••1•••"
    typed = "Ab1${XY:-q}zz9"
    saved = await edit(admin, "connections", first, value=first["value"] | {"password": typed}, save=True)
    assert "exactly as typed" in saved.json()["notes"][0]
    await edit(admin, "connections", bank, value=bank["value"] | {"port": 2121}, save=True)
    settings = {name: each.settings for name, each in admin.site.config.connections.items()}
    assert (settings["first"].password.reveal(), settings["bank"].password.reveal()) == (typed, "bank-secret")
    assert settings["bank"].port == 2121
    assert "zz9" not in (admin.site.project / "ferrybus.yaml").read_text()
    assert (await edit(admin, "connections", bank, value=bank["value"], save=True)).status_code == 409
    copied = await edit(admin, "connections", None, new_name="copy", value=bank["value"])
    assert "Type it anew" in copied.json()["error"]


async def test_a_change_to_an_anchor_is_a_conflict_for_its_users(admin, project):
    pay = await read(admin, "transfers", "pay")
    project.write("ferrybus.yaml", CONFIG.replace("path: in}", "path: other}"))
    assert (await edit(admin, "transfers", pay, value=pay["value"])).status_code == 409


@pytest.mark.parametrize(
    ("kind", "name", "changes"),
    [
        (
            "connections",
            "bank",
            {"  bank:": "  x y:", "{connection: bank, ": "{connection: x y, ", "bank]": "x y]"},
        ),
        ("calendars", "closed", {"closed": "x y"}),
        (
            "transfers",
            "pay",
            {
                "pay:": "x y:",
                "transfer: pay": "transfer: x y",
                '"pay")': '"x y")',
                "path: bank}\n": "path: bank}\n    id: pay\n",
            },
        ),
    ],
)
async def test_a_rename_updates_its_users_and_nothing_else(admin, project, kind, name, changes):
    item = await read(admin, kind, name)
    answer = (await edit(admin, kind, item, new_name="x y", value=item["value"], save=True)).json()
    assert answer["mistakes"] == []
    for file, text in (("ferrybus.yaml", CONFIG), ("more.yaml", MORE)):
        for old, new in changes.items():
            text = text.replace(old, new)
        assert (project / file).read_text() == text


async def test_a_connection_with_encrypted_values_of_its_own_keeps_its_name(admin, project):
    project.write("encrypted/bank/password.ecp")
    item = await read(admin, "connections", "bank")
    refused = await edit(admin, "connections", item, new_name="other", value=item["value"])
    assert "tied to its name" in refused.json()["error"]


@pytest.mark.parametrize(
    ("kind", "name", "users"),
    [
        (
            "connections",
            "bank",
            ["the group 'all' uses it.", "the transfer 'pay' uses it in 'source.connection'."],
        ),
        ("calendars", "closed", ["the transfer 'pay' uses it in 'schedule.except'."]),
        (
            "transfers",
            "pay",
            ["'housekeeping' in ferrybus.yaml", "the routine 'new' uses it in 'tasks.data.transfer'"],
        ),
    ],
)
async def test_a_deletion_names_the_users(admin, kind, name, users):
    answer = (await edit(admin, kind, await read(admin, kind, name), delete=True, save=True)).json()
    assert not answer["saved"]
    for mistake, user in zip(answer["mistakes"], users, strict=True):
        assert mistake["message"].startswith(user)


async def test_mistakes_have_their_fields_and_their_lines_in_the_item(admin):
    pay = await read(admin, "transfers", "pay")
    unclosed = await edit(admin, "transfers", pay, yaml=pay["yaml"].replace("bank}", "bank"))
    assert "Line 6: a { or [ on this line is not closed" in unclosed.json()["error"]
    wrong = pay["yaml"].replace("type: file", "connection: nobody")
    (mistake,) = (await edit(admin, "transfers", pay, yaml=wrong)).json()["mistakes"]
    assert (mistake["field"], mistake["item_line"]) == (["destination", "connection"], 6)
    smtp = await read(admin, "smtp", "smtp")
    (mistake,) = (await edit(admin, "smtp", smtp, delete=True)).json()["mistakes"]
    assert mistake["item"] == ["monitors", "ops"]


async def test_the_mail_server_monitors_and_addins_are_items(admin, project):
    smtp = await read(admin, "smtp", "smtp")
    await edit(
        admin, "smtp", smtp, value=smtp["value"] | {"user": "bus", "password": "mail-secret"}, save=True
    )
    assert admin.site.config.smtp.settings.password.reveal() == "mail-secret"
    assert "mail-secret" not in (project / "more.yaml").read_text()
    for kind, value, field in [
        ("monitors", {"to": "nobody"}, "to"),
        ("addins", {"type": "bulk_log", "filter": "Nonsense"}, "filter"),
    ]:
        answer = (await edit(admin, kind, None, new_name="x", value=value)).json()
        assert [field] in [each["field"] for each in answer["mistakes"]]
    for kind in (await admin.get(API)).json()["names"]:
        for address in (kind, f"{kind}/new"):
            (await admin.get(f"/configuration/{address}")).raise_for_status()


async def test_an_item_may_be_called_new(admin):
    assert "echo" in (await admin.get("/configuration/routines/new")).text
    assert "/routines/new?blank=true" in (await admin.get("/configuration/routines")).text
    assert "echo" not in (await admin.get("/configuration/routines/new?blank=true")).text


async def test_a_trial_is_recorded_and_needs_what_saving_needs(admin, project, tmp_path, monkeypatch):
    bank = await read(admin, "connections", "bank")
    with Sshd(tmp_path / "sshd") as server:
        login = {
            "host": "127.0.0.1",
            "port": server.port,
            "user": getpass.getuser(),
            "key_file": str(server.key_file),
        }
        value = login | {"type": "sftp", "password": "•••1•••", "jump_hosts": [login]}
        trial = (await edit(admin, "connections", bank, "/trial", value=value)).json()["trial"]
    shown = fingerprint(server.host_key_files["ed25519"])
    assert trial["identity"] == {"field": ["jump_hosts", 0, "host_key"], "fingerprint": shown}
    assert (project / "ferrybus.yaml").read_text() == CONFIG

    operator = await admin.site.client("operator")
    assert (await edit(operator, "connections", bank, "/trial", value=value)).status_code == 403
    with monkeypatch.context() as patch:
        patch.setattr(saving.os, "access", lambda *_, **__: False)
        assert (await edit(admin, "connections", bank, "/trial", value=value)).status_code == 409
    project.write("ferrybus.yaml", CONFIG + "console: {editing: false}\n")
    admin.site.reload()
    assert "switched off" in (await edit(admin, "connections", bank, "/trial", value=value)).text
    (event,) = await admin.site.log.read(types=["config.tried"], limit=9)
    assert (event.data["by"], event.data["name"]) == ("admin", "bank")
    assert event.data["addresses"] == ["127.0.0.1", f"sftp://127.0.0.1:{server.port}"]
    assert "bank-secret" not in f"{event}{trial}"


async def test_a_trial_contacts_only_its_own_item(admin, project, tmp_path):
    server = MailServer(tmp_path).start()
    try:
        project.write(
            "more.yaml", MORE.replace("host: 127.0.0.1,", f"host: 127.0.0.1, port: {server.port}, tls: none,")
        )
        folder = {"new_name": "here", "value": {"type": "file", "path": "."}}
        trial = (await edit(admin, "connections", None, "/trial", **folder)).json()["trial"]
        assert ([each["subject"] for each in trial["findings"]], server.greetings) == (["here"], [])
        smtp = await read(admin, "smtp", "smtp")
        trial = (await edit(admin, "smtp", smtp, "/trial", value=smtp["value"])).json()["trial"]
        assert [(each["subject"], each["ok"]) for each in trial["findings"]] == [("smtp", True)]
        assert (bool(server.greetings), server.mails) == (True, [])
    finally:
        server.stop()
    tried = await admin.site.log.read(types=["config.tried"], limit=9)
    assert tried[-1].data["addresses"] == ["smtp://127.0.0.1"]
