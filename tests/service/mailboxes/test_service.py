"""Mailboxes through kills and reloads, and together with transfers."""

import asyncio
import os
import signal
import socket
import threading
from contextlib import suppress

import asyncssh
import paramiko
import pytest

from tests.support.mailboxes import PASSWORD, Site
from tests.support.service import eventually

pytestmark = pytest.mark.slow


def between(source, destination, **settings):
    source = {"type": "file", "path": source, "after": "delete"}
    return {"source": source, "destination": {"type": "file", "path": destination}, **settings}


def test_no_acknowledged_upload_is_lost_when_the_service_is_killed(tmp_path):
    site, acknowledged, token = Site(tmp_path, {"north": {}}), [], "token-north"

    def content(name):
        return name.encode() * 5000

    async def upload(name, sftp):
        async with sftp.open(f"/in/{name}", "wb") as file:
            await file.write(content(name))
        acknowledged.append(name)

    def keep_uploading(prefix):
        async def lane(sftp, number):
            for index in range(10_000):
                await upload(f"{prefix}-{number}-{index}", sftp)

        async def run():
            login = {"username": "north", "password": PASSWORD, "client_keys": None, "config": None}
            with suppress(asyncssh.Error, OSError):
                async with asyncssh.connect("127.0.0.1", site.port, known_hosts=None, **login) as ssh:
                    sftp = await ssh.start_sftp_client()
                    await asyncio.gather(*(lane(sftp, each) for each in range(6)), return_exceptions=True)

        asyncio.run(run())

    for attempt in range(int(os.environ.get("FERRYBUS_TEST_KILLS", 3))):
        with site:
            assert site.sftp("north", "ls").returncode == 0  # which checks that the host key is the same
            (client := threading.Thread(target=keep_uploading, args=[attempt])).start()
            enough = len(acknowledged) + 20
            eventually(lambda enough=enough: len(acknowledged) > enough)
            assert site.curl(token, f"/in/{attempt}", "-d", content(str(attempt)).decode())[0] == 201
            acknowledged.append(str(attempt))
        client.join()
    with site:
        files = {name: (site / "north/in" / name).read_bytes() for name in site.names("north/in")}
        assert files == {name: content(name) for name in {*files, *acknowledged}}
        uploaded, removed = (
            {each.data["name"] for each in site.events(f"mailbox.{kind}")} for kind in ("uploaded", "removed")
        )
        assert uploaded - removed == files.keys()


def test_a_reload_applies_changes_to_accounts(tmp_path):
    with Site(tmp_path, {"north": {}, "south": {}, "west": {}}) as site:
        with site.paramiko("north") as north, site.paramiko("south") as south, site.paramiko("west") as west:
            unfinished = south.open("/in/unfinished", "w", 0)
            unfinished.write(b"half")
            del site.accounts["south"]
            site.add("east")
            site.save()
            (site / "west.key.pub").write_text((site / "east.key.pub").read_text())
            site.process.send_signal(signal.SIGHUP)
            for ended in (south, west):
                eventually(lambda ended=ended: not ended.get_channel().get_transport().is_active())
            eventually(lambda: site.names("south/in") == [])
            assert north.listdir("/in") == []
        assert site.sftp("east", "ls").returncode == 0
        assert site.sftp("south", "ls").returncode == 255
        site.process.terminate()
        assert site.process.wait() == 0


def test_idle_sessions_end_and_guessing_is_throttled(tmp_path):
    with Site(tmp_path, {"north": {}}, mailboxes={"idle_timeout": "1s"}) as site:
        with site.paramiko("north") as sftp:
            eventually(lambda: not sftp.get_channel().get_transport().is_active())
        for password in [*"abcde", PASSWORD]:
            with pytest.raises(paramiko.AuthenticationException), site.paramiko("north", password):
                pass
        assert site.sftp("north", "ls").returncode == 0
        eventually(lambda: site.curl("wrong", "/in/x", "-d", "x")[0] == 429)
        assert site.events("mailbox.login_failed", mailbox="north")


def test_status_names_a_taken_port_and_a_folder_that_has_gone(tmp_path, project):
    site = Site(tmp_path, {"north": {}})

    def says(text):
        return text in project.ferrybus("status", "-c", site.file).out

    with socket.create_server(("127.0.0.1", site.port)), site:
        eventually(lambda: says(f"mailbox sftp: cannot listen on 127.0.0.1:{site.port}"))
    (site / "north/in").rmdir()
    with site:
        eventually(lambda: says("mailbox north: nobody can log in") and not says("cannot listen"))
        assert not (site / "north/in").exists()
        del site.config["mailboxes"]
        site.save()
        eventually(lambda: says("Nothing needs attention"))


def test_uploads_and_downloads_are_in_the_story_of_their_file(tmp_path, project):
    transfers = {"orders": between("link/in", "link/out", continuous=True)}
    (tmp_path / "north").mkdir()
    (tmp_path / "link").symlink_to("north")
    transfers["orders"]["destination"]["name"] = "answer-*"
    with Site(tmp_path, {"north": {}}, transfers=transfers) as site:
        (site / "data").write_text("order")
        script = "cd /in\nput data later.part\nput -p data a.new\nchmod 600 a.new\nrename a.new a.xml"
        assert site.sftp("north", script).returncode == 0
        site.wait_for("file.disposed")
        assert site.names("north/in") == ["later.part"]
        assert site.sftp("north", "get /out/answer-a.xml").returncode == 0
        pickup = site.events("file.found")[0].headers["pickup"]
    for name in ("a.xml", "answer-a.xml", pickup):
        story = [each["type"] for each in project.ferrybus("trace", name, "-c", site.file, "--json").json]
        assert (story[:2], story[-1]) == (["mailbox.uploaded", "mailbox.renamed"], "mailbox.downloaded")
        assert story.count("file.delivered") == 1
    assert "a.xml  (transfer orders" in project.ferrybus("trace", "a.xml", "-c", site.file).out
    report = project.ferrybus("report", "--since", "2020-01-01", "--partner", "north", "-c", site.file)
    assert "uploaded" in report.out, report
    assert "downloaded" in report.out
    assert project.ferrybus("verify", "-c", site.file).code == 0
