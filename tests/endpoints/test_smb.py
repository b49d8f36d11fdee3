"""`smb` on a real Samba."""

import asyncio
import os
import re
import signal
import uuid
from contextlib import closing, suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.endpoints import Denied, EndpointError, LoginFailed, Passing, Unreachable
from ferrybus.endpoints.conformance import FolderEndpointConformance, refused
from ferrybus.endpoints.smb import SmbEndpoint, SmbSettings
from tests.support.samba import Samba
from tests.support.servers import free_port, wait_until


@pytest.fixture(scope="module")
def samba(tmp_path_factory):
    root = tmp_path_factory.mktemp("share")
    shares = [
        *("[dfs]", f"path = {root}", "read only = no", "msdfs root = yes"),
        *("[readonly]", f"path = {root}", "[closed]", f"path = {root}", "valid users = someone-else"),
    ]
    with Samba(root, shares=shares) as server:
        yield server


@pytest.fixture
def smb(servers):
    def make(server, **changes):
        endpoint = SmbEndpoint(SmbSettings.parse(server.settings | changes, Path()))
        servers.callback(endpoint.disconnect)
        return endpoint

    return make


@pytest.fixture
def here(samba):
    (folder := samba.root / uuid.uuid4().hex).mkdir()
    return folder


class TestSmb(FolderEndpointConformance):
    @pytest.fixture(params=[{}, {"share": "dfs", "encrypt": False}], ids=["encrypted", "signed DFS root"])
    def endpoint(self, samba, smb, request):
        return smb(samba, **request.param)

    @pytest.fixture
    def folder(self):
        return "scratch"

    def allows_name(self, name):
        return name.isprintable() and not re.search(r'[\\*?"]| $', name)


@pytest.mark.parametrize(
    "name", ["a:b", "a::$DATA", "a\\b", "a.", "a ", "..", "a<", "a|", "a\n", "NUL", "com1.txt", "😀" * 128]
)
def test_a_name_that_windows_cannot_hold_is_refused(samba, smb, here, name):
    (here / "a").write_bytes(b"1")
    endpoint, path = smb(samba), f"/{here.name}/{name}"
    for attempt in (
        lambda: endpoint.write(path, iter([b"2"]), replace=True),
        lambda: endpoint.rename(f"/{here.name}/a", path, replace=True),
        lambda: endpoint.remove(path),
    ):
        with pytest.raises(EndpointError, match="on Windows a name cannot"):
            attempt()
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {"a": b"1"}


def test_a_file_that_its_producer_has_open_is_a_passing_fault(samba, smb, here):
    consumer, path = smb(samba), f"/{here.name}/a"

    def producing():
        yield b"half"
        for attempt in (
            lambda: list(consumer.read(path)),
            lambda: consumer.rename(path, path + "b", replace=True),
            lambda: consumer.remove(path),
        ):
            with pytest.raises(Passing, match="another program has it open"):
                attempt()
        yield b" and half"

    smb(samba).write(path, producing(), replace=False)
    assert b"".join(consumer.read(path)) == b"half and half"


def test_a_published_file_does_not_stay_hidden(samba, smb, here):
    endpoint = smb(samba)
    endpoint.write(f"/{here.name}/.a", iter([b"1"]), replace=False)
    endpoint.rename(f"/{here.name}/.a", f"/{here.name}/a", replace=False)
    with endpoint._open("look", f"/{here.name}/a") as handle:
        assert not handle._open.file_attributes & 2


def test_a_listing_of_many_pages_is_whole_and_folders_are_synced(samba, smb, here):
    names = {f"{number:040}" for number in range(1500)}
    for name in names:
        (here / name).touch()
    endpoint = smb(samba)
    assert sorted(entry.name for entry in endpoint.list(f"/{here.name}")) == sorted(names)
    assert endpoint.sync_folder(f"/{here.name}")


def test_a_dfs_link_is_not_followed(samba, smb, here):
    os.symlink("msdfs:127.0.0.1\\files", here / "link")
    endpoint = smb(samba, share="dfs")
    for attempt in (
        lambda: endpoint.list(f"/{here.name}/link"),
        lambda: endpoint.stat(f"/{here.name}/link/a"),
    ):
        with pytest.raises(EndpointError, match="a DFS link leads to another share"):
            attempt()


def test_a_read_only_share_denies_writing(samba, smb, here):
    endpoint = smb(samba, share="readonly")
    with refused(Denied):
        endpoint.write(f"/{here.name}/a", iter([]), replace=False)
    assert not endpoint.sync_folder(f"/{here.name}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"share": "absent"}, "no such share. Check 'share'"),
        ({"share": "closed"}, "may not use this share"),
        ({"password": ""}, "'password' is empty"),
        ({"password": "${FERRYBUS_NOT_SET}"}, "FERRYBUS_NOT_SET"),
    ],
)
def test_a_login_that_cannot_work_names_the_setting(samba, smb, changes, message):
    with pytest.raises(LoginFailed, match=message):
        smb(samba, **changes).list("/")


def test_a_wrong_password_is_tried_once(samba, smb):
    smb(samba, domain="TESTS").list("/")
    endpoint = smb(samba, password="mistyped")
    for _ in range(3):
        with pytest.raises(LoginFailed, match=r"the user or the password is wrong\. Check 'user'"):
            endpoint.list("/")
    assert wait_until(lambda: samba.log.count("status [NT_STATUS_WRONG_PASSWORD]"), "the log") == 1


def test_an_old_server_needs_encryption_turned_off_and_a_guest_is_refused(smb, tmp_path):
    (tmp_path / "a").write_bytes(data := os.urandom(200_000))
    with Samba(tmp_path, "server max protocol = SMB2_02", "map to guest = Bad User") as old:
        with pytest.raises(LoginFailed, match="set 'encrypt: false'"):
            smb(old).list("/")
        assert b"".join(smb(old, encrypt=False).read("/a")) == data
        with pytest.raises(LoginFailed, match="guest"):
            smb(old, encrypt=False, user="stranger").list("/")


def test_a_silent_server_times_out_and_the_next_call_connects_again(samba, smb):
    endpoint = smb(samba, timeout="1s")
    endpoint.stat("/")
    samba.signal(signal.SIGSTOP)
    try:
        with pytest.raises(Passing, match="raise 'timeout'"):
            endpoint.stat("/")
        with pytest.raises(Unreachable, match="no answer came"):
            endpoint.stat("/")
    finally:
        samba.signal(signal.SIGCONT)
    assert endpoint.stat("/").kind == "folder"


def test_a_closed_port_is_unreachable(samba, smb):
    with pytest.raises(Unreachable, match=r"Connection refused\. Check 'host' and 'port'"):
        smb(samba, port=free_port()).list("/")


@pytest.mark.anyio
@pytest.mark.parametrize("encrypt", [True, False])
async def test_content_is_encrypted_unless_turned_off_and_an_unsigned_answer_is_refused(
    samba, smb, here, encrypt
):
    (here / "a").write_bytes(b"salaries")
    seen, stripping = bytearray(), False

    async def relay(reader, writer):
        async def pipe(source, sink):
            with closing(sink), suppress(asyncio.IncompleteReadError, ConnectionError):
                while head := await source.readexactly(4):
                    message = bytearray(await source.readexactly(int.from_bytes(head)))
                    seen.extend(message)
                    if stripping and sink is writer:
                        message[16] &= ~8  # the flag that says it is signed
                    sink.write(head + message)

        from_server, to_server = await asyncio.open_connection("127.0.0.1", samba.port)
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as link:
        endpoint = smb(samba, port=link.sockets[0].getsockname()[1], encrypt=encrypt)
        assert await asyncio.to_thread(lambda: b"".join(endpoint.read(f"/{here.name}/a"))) == b"salaries"
        assert (b"salaries" in seen) != encrypt
        stripping = not encrypt
        if stripping:
            with pytest.raises(Passing, match="signature could not be verified"):
                await asyncio.to_thread(endpoint.stat, "/")
        await asyncio.to_thread(endpoint.disconnect)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"share": "\\\\files\\orders"}, "only the share's name"), ({"user": "a@b", "domain": "b"}, "Keep one")],
)
def test_muddled_settings_are_explained(changes, message):
    with pytest.raises(ValidationError, match=message):
        SmbSettings.parse({"host": "h", "share": "s", "user": "u", "password": "p"} | changes, Path())
