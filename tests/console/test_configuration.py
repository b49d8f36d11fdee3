import codecs
import os

import pytest

from ferrybus.service.editing import saving
from ferrybus.service.serve.config_versions import record_version
from tests.support.console import open_console

pytestmark = pytest.mark.anyio

API = "/api/configuration"
CONFIG = """\
include: parts/*.yaml
connections:
  bank:  # ours
    type: ftp
    host: "${BANK_HOST:-bank.example}"
    user: no
    password: hunter2
transfers:
  t:
    source: {type: file, path: in, after: keep, quiet_for: 0}
    destination: {type: file, path: out}
"""


async def change(client, kind, name, *, save=True, **settings):
    item = (await client.get(f"{API}/{kind}/{name}")).json()
    body = {"name": name, "revision": item["revision"], "value": item["value"] | settings, "save": save}
    return await client.post(f"{API}/{kind}", json=body)


async def load(site):
    site.reload()
    await record_version(site.storage, site.config.as_read, "node-1")
    return site.config.version


async def test_a_password_in_a_broken_file_is_never_shown_and_outlasts_the_repair(project):
    path = project / "ferrybus.yaml"
    path.write_bytes(codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode())
    path.chmod(0o640)
    async with open_console(project) as site:
        first, admin, good = await load(site), await site.client(), path.read_bytes()
        path.write_bytes(good.replace(b"hunter2\r\n", b"hunter2\r\n    port: many\r\n"))
        refused = await change(admin, "connections", "bank", user="0123")
        assert [each["field"] for each in refused.json()["mistakes"]] == [["port"]]
        assert not refused.json()["saved"]
        addresses = ("connections", "connections/bank", "connections/bank?view=yaml", f"versions/{first}")
        shown = [await admin.get(f"{top}/{each}") for top in (API, "/configuration") for each in addresses]
        assert {each.status_code for each in shown} == {200}
        assert "${BANK_HOST:-bank.example}" in shown[1].text
        saved = await change(admin, "connections", "bank", port=2121)
        assert path.read_bytes() == good.replace(b"hunter2\r\n", b"hunter2\r\n    port: 2121\r\n")
        assert path.stat().st_mode & 0o777 == 0o640
        assert site.config.connections["bank"].settings.port == 2121
        (event,) = await site.log.read(types=["config.edited"], limit=9)
        assert (event.data["by"], event.data["keys"]) == ("admin", ["port"])
        assert "2121" not in str(event.data) + event.message

        stale = {"name": "bank", "revision": shown[1].json()["revision"], "delete": True, "save": True}
        assert (await admin.post(f"{API}/connections", json=stale)).status_code == 409
        outside = {"file": "../other.yaml", "revision": "", "yaml": "a: [bank]", "save": True}
        assert (await admin.post(f"{API}/groups", json=outside)).status_code == 400
        path.write_bytes(good.replace(b"hunter2", b"'hunter2"))
        shown += [await admin.get(each) for each in ("/configuration", f"{API}/versions/{first}")]
        assert "not valid YAML" in shown[-1].text
        assert not any("hunter2" in each.text for each in (*shown, refused, saved))


@pytest.mark.slow
async def test_a_new_secret_waits_for_the_save_and_going_back_has_the_old_one(project):
    project.write("ferrybus.yaml", CONFIG)
    project.write("parts/old.yaml", "groups: {old: [bank]}\n")
    async with open_console(project) as site:
        admin = await site.client()

        def password():
            return site.config.connections["bank"].settings.password.reveal()

        preview = await change(admin, "connections", "bank", password="first secret", save=False)
        assert not preview.json()["mistakes"]
        assert not (project / "encrypted").exists()
        await change(admin, "connections", "bank", password="first secret")
        first, text = await load(site), (project / "ferrybus.yaml").read_text()
        await change(admin, "connections", "bank", password="second secret")
        assert password() == "second secret"
        assert "first secret" not in preview.text + text
        (project / "parts/old.yaml").unlink()
        project.write("parts/new.yaml", "groups: {old: [bank]}\n")
        back = {"present": await load(site), "save": True}
        assert (await admin.post(f"{API}/versions/{first}/restore", json=back)).json()["saved"]
        await load(site)
        assert (password(), os.listdir(project / "parts")) == ("first secret", ["old.yaml"])
        latest = (await admin.get(f"{API}/versions")).json()[0]
        assert (latest["by"], latest["summary"], latest["in_force"]) == (
            "admin",
            f"went back to version {first}",
            True,
        )


@pytest.mark.slow
async def test_a_renamed_transfer_does_not_send_its_kept_files_again(project):
    project.write("ferrybus.yaml", CONFIG)
    project.write("in/a.txt")
    assert project.start("run", "t").wait() == 0
    async with open_console(project) as site:
        admin = await site.client()
        item = (await admin.get(f"{API}/transfers/t")).json()
        body = {"name": "t", "revision": item["revision"], "yaml": "u" + item["yaml"][1:], "save": True}
        assert (await admin.post(f"{API}/transfers", json=body)).json()["saved"]
    (project / "out/a.txt").unlink()
    assert (project.start("run", "u").wait(), project.names("out")) == (0, [])


@pytest.mark.parametrize("cause", ["console.editing", "may not write"])
async def test_a_configuration_that_cannot_be_changed_says_why(project, monkeypatch, cause):
    text = CONFIG + ("console: {editing: false}\n" if cause == "console.editing" else "")
    project.write("ferrybus.yaml", text)
    async with open_console(project) as site:
        admin = await site.client()
        monkeypatch.setattr(saving.os, "access", lambda *_, **__: False)  # root may write anywhere
        page = (await admin.get("/configuration/connections/bank")).text
        assert cause in page
        assert "Check and review" not in page
        answer = await change(admin, "connections", "bank", user="other")
        assert (answer.status_code, cause in answer.text) == (409, True)
        assert (project / "ferrybus.yaml").read_text() == text
