"""Mailboxes on the console's pages."""

from contextlib import nullcontext

import pytest

from ferrybus.config.sections.mailboxes import AccountSettings
from ferrybus.service.mailboxes.downloads import open_download
from ferrybus.service.mailboxes.mailbox import Mailbox
from ferrybus.service.mailboxes.records import Trouble, TroubleReport, Visitor
from tests.console.test_transfers import FILES, files, get, work
from tests.support import teams
from tests.support.console import open_console
from tests.support.sshd import make_key

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("looks_between", [True, False])
async def test_each_upload_and_download_is_on_the_page_of_its_own_file(project, looks_between):
    project.configure()
    (project / "link").symlink_to(".")
    settings = AccountSettings.parse({"in": "link/in", "out": "link/out", "public_keys": "k"}, project.folder)
    async with open_console(project, background=looks_between) as site:
        mailbox, client = Mailbox("north", settings, site.log), await site.client("viewer")
        await mailbox.prepare()
        for address in ("10.0.0.1", "10.0.0.2"):  # the same name and content, twice
            visitor, locate = Visitor("north", address, "SFTP"), mailbox.folders.locate
            upload = mailbox.begin(locate("/in/a.new"), visitor)
            upload.write(0, b"order")
            await mailbox.finish(upload)
            await mailbox.rename(locate("/in/a.new"), locate("/in/a.xml"), visitor)
            await work(site, by="tester")
            if looks_between:
                await files(site, client)
            mailbox.downloads.read(download := open_download(locate("/out/a.xml")), 0, 100)
            await mailbox.downloads.close(download, visitor, by_client=True)
            await mailbox.remove(locate("/out/a.xml"), visitor)
        async with site.app.router.lifespan_context(site.app) if not looks_between else nullcontext():
            listed = (await get(site, client, FILES)).json()["files"]
            for file, address in zip(listed, ("10.0.0.2", "10.0.0.1"), strict=True):
                steps = (await client.get(f"{FILES}/{file['id']}")).json()["steps"]
                assert [each["message"] for each in steps if each["type"].startswith("mailbox.")] == [
                    f"{act} by north over SFTP from {address}"
                    for act in ("5 bytes uploaded", "renamed from a.new", "downloaded")
                ]
                assert "downloaded by north" in (await client.get(f"/transfers/files/{file['id']}")).text


async def test_a_mailboxs_trouble_is_on_the_overview(project):
    project.configure()
    make_key(project / "key")
    with (project / "ferrybus.yaml").open("a") as file:
        file.write(
            "\nmailboxes: {sftp: '127.0.0.1:2222', accounts: {north: {in: box, public_keys: key.pub}}}\n"
        )
    async with open_console(project) as site:
        await TroubleReport(site.log).update({Trouble("north", "quota"): "it is full"})
        client = await site.client("viewer")
        (alert,) = (await client.get("/api/overview")).json()["alerts"]
        assert (alert["subject"], alert["detail"], alert["is_fault"]) == ("north", "it is full", True)
        assert "it is full" in (await client.get(alert["link"])).text
        metrics = (await client.get("/metrics")).text
        assert 'ferrybus_needs_attention{kind="mailbox"} 1.0' in metrics


async def test_a_member_sees_the_uploads_of_their_own_files_and_no_trouble(project):
    async with teams.open_teams(project) as site:
        for account, transfer in (("north", "orders"), ("secret-south", "secret-pay")):
            settings = AccountSettings.parse({"in": f"in/{transfer}", "public_keys": "k"}, project.folder)
            mailbox = Mailbox(account, settings, site.log)
            upload = mailbox.begin(
                mailbox.folders.locate("/in/new.txt"), Visitor(account, "10.0.0.1", "SFTP")
            )
            upload.write(0, b"ref")
            await mailbox.finish(upload)
            await teams.work(site, transfer)
        await TroubleReport(site.log).update({Trouble("secret-south", "quota"): "it is full"})
        (file,) = [
            each for each in (await site.sales.get(FILES)).json()["files"] if each["name"] == "new.txt"
        ]
        assert "uploaded by north" in (await site.sales.get(f"/transfers/files/{file['id']}")).text
        for path in ("/api/overview", "/api/events", "/api/connections"):
            assert teams.SECRET not in (await site.sales.get(path)).raise_for_status().text
