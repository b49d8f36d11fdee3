"""A mailbox without a service around it: its checks, its commands, and faults that are hard to cause from outside."""

import asyncio
import hashlib
import io
import json
import random
import socket
import subprocess
from datetime import timedelta
from pathlib import Path

import asyncssh
import pytest

from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import LogError
from ferrybus.config.mailbox_keys import read_credentials
from ferrybus.config.sections.mailboxes import AccountSettings
from ferrybus.foundation import clock, disk
from ferrybus.service.accounts.passwords import is_password
from ferrybus.service.mailboxes import sftp_server
from ferrybus.service.mailboxes.coverage import Coverage
from ferrybus.service.mailboxes.logins import Logins, token_hash
from ferrybus.service.mailboxes.mailbox import Mailbox
from ferrybus.service.mailboxes.readers import Readers
from ferrybus.service.mailboxes.records import Visitor
from tests.support.sshd import fingerprint, make_key

VISITOR = Visitor("north", "127.0.0.1", "SFTP")


@pytest.fixture
async def log(tmp_path):
    store = await SqliteStore.open(tmp_path / "state")
    yield store
    await store.close()


async def started(tmp_path, log):
    mailbox = Mailbox("north", AccountSettings.parse({"in": "in", "public_keys": "k"}, tmp_path), log)
    await mailbox.prepare()
    return mailbox


async def upload(mailbox, path):
    begun = mailbox.begin(mailbox.folders.locate(path), VISITOR)
    begun.write(0, b"content")
    await mailbox.finish(begun)


@pytest.mark.anyio
async def test_blocks_in_any_order_give_the_files_gaps_and_hash(tmp_path):
    draw = random.Random(1)
    with (tmp_path / "file").open("w+b", 0) as file:
        for _ in range(300):
            coverage, written = Coverage(), set()
            file.truncate(0)
            for _ in range(draw.randrange(12)):
                offset = file.seek(draw.choice([coverage.end, draw.randrange(12)]))
                file.write(block := draw.randbytes(draw.randrange(6)))
                coverage.add(offset, block)
                written |= set(range(offset, offset + len(block)))
                if (size := draw.randrange(60)) in written:
                    coverage.cut(file.truncate(size))
                    written &= set(range(size))
                    file.truncate(coverage.end)
            content = (tmp_path / "file").read_bytes()
            assert coverage.is_whole(len(content)) == (len(written) == len(content))
            assert await coverage.sha256(file.fileno()) == hashlib.sha256(content).hexdigest()


@pytest.mark.anyio
async def test_a_file_is_synced_before_it_has_its_name_and_its_folder_before_the_answer(
    tmp_path, log, monkeypatch
):
    mailbox, seen = await started(tmp_path, log), []
    monkeypatch.setattr(disk, "sync", lambda _: seen.append((tmp_path / "in/a").exists()))
    await upload(mailbox, "/in/a")
    assert (seen[0], seen[-1]) == (False, True)


@pytest.mark.anyio
async def test_an_upload_whose_commit_is_in_doubt_is_refused_and_struck_at_the_next_start(
    tmp_path, log, monkeypatch
):
    async def lose_the_answer(events, append=log.append, **more):
        if not events or events[0].type == "mailbox.uploaded":
            await append(events, **more)
        if events:
            raise LogError("away")

    with monkeypatch.context() as patch:
        patch.setattr(log, "append", lose_the_answer)
        with pytest.raises(LogError):
            await upload(await started(tmp_path, log), "/in/a")
    assert not (tmp_path / "in/a").exists()
    await started(tmp_path, log)
    assert list((tmp_path / "in").iterdir()) == []
    assert [each.type for each in await log.read()] == ["mailbox.uploaded", "mailbox.removed"]


@pytest.mark.anyio
async def test_a_failed_sync_leaves_no_file_and_is_trouble_until_an_upload_works(tmp_path, log, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    mailbox = await started(tmp_path, log)
    await upload(mailbox, "/in/a.part")
    with monkeypatch.context() as patch:
        patch.setattr(disk, "sync", fail)
        for path in ("/in/a", "/in/a.part"):
            with pytest.raises(OSError, match="No space"):
                await upload(mailbox, path)
    assert list((tmp_path / "in").iterdir()) == []
    assert "No space" in mailbox.troubles()["disk"]
    await upload(mailbox, "/in/a")
    assert mailbox.troubles() == {}


@pytest.mark.anyio
async def test_an_upload_that_keeps_a_temporary_name_is_trouble(tmp_path, log, monkeypatch):
    mailbox = await started(tmp_path, log)
    for name in ("a.filepart", "whole.xml", ".ferrybus-12345678-123456-witness-1.tmp"):
        await upload(mailbox, f"/in/{name}")
    assert mailbox.troubles() == {}
    later = clock.now() + timedelta(minutes=61)
    monkeypatch.setattr(clock, "now", lambda: later)
    trouble = (await started(tmp_path, log)).troubles()["stranded"]
    assert trouble.startswith(
        f"1 upload kept a temporary name for over an hour, such as {tmp_path}/in/a.filepart"
    )


@pytest.mark.anyio
async def test_an_upload_that_the_partner_overwrites_at_once_is_set_aside_and_is_trouble(tmp_path, log):
    mailbox = await started(tmp_path, log)
    await upload(mailbox, "/in/a")
    await mailbox.remove(mailbox.folders.locate("/in/a"), VISITOR)
    await upload(mailbox, "/in/a")
    (removed,) = await log.read(types=["mailbox.removed"])
    kept = Path(removed.data["kept_as"])
    assert kept.read_bytes() == b"content"
    assert str(kept) in (await started(tmp_path, log)).troubles()["withdrawn"]
    assert [name for name, _ in mailbox.folders.entries(mailbox.folders.locate("/in"))] == ["a"]
    with pytest.raises(OSError, match="not allowed"):
        mailbox.folders.locate(f"/in/{kept.name}")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("source", "path", "is_trouble"),
    [
        ({}, "a.csv", False),
        ({}, "day/a.csv", True),
        ({"path": "link", "subfolders": True}, "day/a.csv", False),
        ({"path": "link", "match": "*.xml"}, "a.csv", True),
        ({"path": "elsewhere", "match": "*.xml"}, "a.csv", False),
        ({"exclude": "*.uploading"}, "a.uploading", True),
        ({"marker": "*.done"}, "a.done", False),
        ({"after": {"move_to": "in/done"}}, "done/a.csv", False),
        ({"match": "*.xml", "after": {"rename_to": "*.sent"}}, "a.xml.sent", False),
    ],
)
async def test_an_upload_that_no_transfer_takes_is_trouble(
    project, log, monkeypatch, source, path, is_trouble
):
    project.write(f"in/{path}", "content")
    (project / "link").symlink_to("in")
    source = {"type": "file", "path": "in", "after": "delete"} | source
    transfer = {"source": source, "destination": {"type": "file", "path": "out"}}
    project.write("ferrybus.yaml", json.dumps({"transfers": {"t": transfer}}))
    mailbox = await started(project.folder, log)
    mailbox.room.readers = Readers(project.load())
    later = clock.now() + timedelta(minutes=61)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert list(mailbox.troubles()) == ["unread"] * is_trouble


@pytest.mark.anyio
async def test_a_connection_that_never_logs_in_is_ended(log, monkeypatch):
    monkeypatch.setattr(sftp_server, "LOGIN_SECONDS", 0.05)
    listener, key = socket.create_server(("127.0.0.1", 0)), asyncssh.generate_private_key("ssh-ed25519")
    async with sftp_server.serve_sftp(listener, [key], Logins(log)):
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        assert (await reader.read()).startswith(b"SSH-2.0-ferrybus")
        writer.close()


def configured(project, north=None, south=None, **top):
    make_key(project / "key")
    accounts = {"north": {"in": "north/in", "out": "north/out", "public_keys": "key.pub"} | (north or {})}
    accounts["south"] = {"in": "south", "public_keys": "key.pub"} | (south or {})
    return json.dumps({"mailboxes": {"sftp": "127.0.0.1:2222", "accounts": accounts}} | top, indent=1)


@pytest.mark.parametrize(
    ("south", "message"),
    [
        ({"in": "north/in"}, "the folder 'in' of 'north'"),
        ({"in": "link/below"}, "the folder 'out' of 'north'"),
        ({"out": "south/out"}, "the folder 'in' of 'south'"),
        ({"out": "."}, "the partner could reach"),
        ({"out": ".ferrybus/keys"}, "the partner could reach"),
        ({"password_hash": "hunter2hunter2"}, "this is not a hash"),
        ({"token_hashes": "hunter2hunter2"}, "this is not a hash"),
        ({"public_keys": [], "token_hashes": token_hash("a")}, "a token needs 'https'"),
        ({"public_keys": []}, "nobody could log in"),
        ({"public_keys": "key"}, "is a private key"),
        ({"public_keys": "absent.pub"}, "No such file"),
        ({"public_keys": "options.pub"}, "has no options"),
        ({"addresses": "north.example"}, "write an IP address"),
        ({"addresses": []}, "addresses"),
    ],
)
def test_check_refuses(project, south, message):
    (project / "link").symlink_to("north/out")
    project.write("options.pub", f'from="10.0.0.1" {make_key(project / "key")}\n')
    mistakes = "\n".join(project.mistakes(configured(project, south=south)))
    assert message in mistakes
    assert "hunter2" not in mistakes


def test_nodes_must_share_a_host_key(project):
    assert "Add 'host_keys'" in project.mistake(configured(project, log="postgresql://127.0.0.1/bus"))


def test_check_states_the_guarantee_and_who_reads_each_mailbox(project):
    source = {"type": "file", "path": "north/in", "after": "delete"}
    transfers = {"orders": {"source": source, "destination": {"type": "file", "path": "erp"}}}
    project.write("ferrybus.yaml", configured(project, transfers=transfers))
    said = {each.get("mailbox"): each["guarantee"] for each in project.ferrybus("check", "--json").json}
    assert "never replaced" in said["north"]
    assert "read by orders" in said["north"]
    assert "no transfer reads" in said["south"]
    project.write("ferrybus.yaml", configured(project, north={"public_keys": "left-out/key.pub"}))
    assert [project.ferrybus("check", *more).code for more in ([], ["--no-secrets"])] == [2, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_public_keys_are_read_as_people_save_them(tmp_path, encoding):
    lines = [make_key(tmp_path / name) for name in ("one", "two")]
    block = subprocess.check_output(["ssh-keygen", "-e", "-f", tmp_path / "two.pub"], text=True)
    (tmp_path / "keys").write_text(f"# Åsa\n  {lines[0]} Åsa \n\n{block}", encoding, newline="\r\n")
    read = read_credentials(AccountSettings.parse({"in": "in", "public_keys": "keys"}, tmp_path))
    assert read.public_keys == {asyncssh.import_public_key(each).public_data for each in lines}


def test_the_commands_make_what_the_configuration_takes(project, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"correct horse battery\n")))
    (password,), (token,) = (
        project.ferrybus("mailbox", each, "--json").json for each in ("password", "token")
    )
    config = project.load(configured(project, password | {"token_hashes": token["token_hash"]}))
    read = read_credentials(config.mailboxes.settings.accounts["north"])
    assert asyncio.run(is_password("correct horse battery", read.password_hash))
    assert read.token_hashes == {token_hash(token["token"])}
    first, again = (project.ferrybus("mailbox", "host-key").out for _ in range(2))
    assert first == again
    assert first.split()[0] == fingerprint(project / ".ferrybus/keys/mailboxes")
    assert (project / ".ferrybus/keys/mailboxes").stat().st_mode & 0o077 == 0
