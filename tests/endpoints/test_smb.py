"""`smb` on a real Samba."""

import asyncio
import os
import random
import re
import signal
import uuid
from contextlib import AsyncExitStack, closing, suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

from ferrybus.endpoints import Denied, EndpointError, LoginFailed, Passing, Unreachable
from ferrybus.endpoints.conformance import FolderEndpointConformance, pieces, refused
from ferrybus.endpoints.errors import Overreached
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
async def smb():
    async with AsyncExitStack() as stack:

        def make(server, **changes):
            endpoint = endpoint_for(server, **changes)
            stack.push_async_callback(endpoint.close)
            return endpoint

        yield make


def endpoint_for(server, **changes):
    return SmbEndpoint(SmbSettings.parse(server.settings | changes, Path()))


async def content(endpoint, path, **more):
    return b"".join([block async for block in endpoint.read(path, **more)])


@pytest.fixture
def here(samba):
    (folder := samba.root / uuid.uuid4().hex).mkdir()
    return folder


class TestSmb(FolderEndpointConformance):
    @pytest.fixture(params=[{}, {"share": "dfs", "encrypt": False}], ids=["encrypted", "signed DFS root"])
    def endpoint(self, samba, request):
        return endpoint_for(samba, **request.param)

    @pytest.fixture
    def folder(self):
        return "scratch"

    def allows_name(self, name):
        return name.isprintable() and not re.search(r'[\\*?"]| $', name)


@pytest.mark.parametrize(
    "name", ["a:b", "a::$DATA", "a\\b", "a.", "a ", "..", "a<", "a|", "a\n", "NUL", "com1.txt", "😀" * 128]
)
@pytest.mark.anyio
async def test_a_name_that_windows_cannot_hold_is_refused(samba, smb, here, name):
    (here / "a").write_bytes(b"1")
    endpoint, path = smb(samba), f"/{here.name}/{name}"
    for attempt in (
        lambda: endpoint.write(path, pieces(b"2"), replace=True),
        lambda: endpoint.rename(f"/{here.name}/a", path, replace=True),
        lambda: endpoint.remove(path),
    ):
        with pytest.raises(EndpointError, match="on Windows a name cannot"):
            await attempt()
    assert {path.name: path.read_bytes() for path in here.iterdir()} == {"a": b"1"}


@pytest.mark.anyio
async def test_a_file_that_its_producer_has_open_is_a_passing_fault(samba, smb, here):
    consumer, path = smb(samba), f"/{here.name}/a"

    async def producing():
        yield b"half"
        for attempt in (
            lambda: content(consumer, path),
            lambda: consumer.rename(path, path + "b", replace=True),
            lambda: consumer.remove(path),
        ):
            with pytest.raises(Passing, match="another program has it open"):
                await attempt()
        yield b" and half"

    await smb(samba).write(path, producing(), replace=False)
    assert await content(consumer, path) == b"half and half"


@pytest.mark.anyio
async def test_a_published_file_does_not_stay_hidden(samba, smb, here):
    endpoint = smb(samba)
    await endpoint.write(f"/{here.name}/.a", pieces(b"1"), replace=False)
    await endpoint.rename(f"/{here.name}/.a", f"/{here.name}/a", replace=False)
    async with await endpoint._handle("look", f"/{here.name}/a") as handle:
        await handle.ask()
        assert not handle._opened[56] & 2  # in its attributes


@pytest.mark.anyio
async def test_a_listing_of_many_pages_is_whole_and_folders_are_synced(samba, smb, here):
    names = {f"{number:040}" for number in range(1500)}
    for name in names:
        (here / name).touch()
    endpoint = smb(samba)
    assert sorted(entry.name for entry in await endpoint.list(f"/{here.name}")) == sorted(names)
    assert await endpoint.sync_folder(f"/{here.name}")


@pytest.mark.anyio
async def test_a_dfs_link_is_not_followed(samba, smb, here):
    os.symlink("msdfs:127.0.0.1\\files", here / "link")
    endpoint = smb(samba, share="dfs")
    for attempt in (
        lambda: endpoint.list(f"/{here.name}/link"),
        lambda: endpoint.stat(f"/{here.name}/link/a"),
    ):
        with pytest.raises(EndpointError, match="a DFS link leads to another share"):
            await attempt()


@pytest.mark.anyio
async def test_a_read_only_share_denies_writing(samba, smb, here):
    endpoint = smb(samba, share="readonly")
    with refused(Denied):
        await endpoint.write(f"/{here.name}/a", pieces(), replace=False)
    assert not await endpoint.sync_folder(f"/{here.name}")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"share": "absent"}, "no such share. Check 'share'"),
        ({"share": "closed"}, "may not use this share"),
        ({"password": ""}, "'password' is empty"),
        ({"password": "${FERRYBUS_NOT_SET}"}, "FERRYBUS_NOT_SET"),
    ],
)
@pytest.mark.anyio
async def test_a_login_that_cannot_work_names_the_setting(samba, smb, changes, message):
    with pytest.raises(LoginFailed, match=message):
        await smb(samba, **changes).list("/")


@pytest.mark.anyio
async def test_a_wrong_password_is_tried_once(samba, smb):
    await smb(samba, domain="TESTS").list("/")
    endpoint = smb(samba, password="mistyped")
    for _ in range(3):
        with pytest.raises(LoginFailed, match=r"the user or the password is wrong\. Check 'user'"):
            await endpoint.list("/")
    assert wait_until(lambda: samba.log.count("status [NT_STATUS_WRONG_PASSWORD]"), "the log") == 1


@pytest.mark.anyio
async def test_an_old_server_needs_encryption_turned_off_and_a_guest_is_refused(smb, tmp_path):
    (tmp_path / "a").write_bytes(data := os.urandom(200_000))
    with Samba(tmp_path, "server max protocol = SMB2_02", "map to guest = Bad User") as old:
        with pytest.raises(LoginFailed, match="set 'encrypt: false'"):
            await smb(old).list("/")
        assert await content(smb(old, encrypt=False), "/a") == data
        with pytest.raises(LoginFailed, match="guest"):
            await smb(old, encrypt=False, user="stranger").list("/")


@pytest.mark.slow_except("smb2 max credits = 6")
@pytest.mark.anyio
@pytest.mark.parametrize(
    "option", ["smb2 max credits = 6", "smb2 max credits = 40", "server max protocol = SMB2_02"]
)
async def test_many_files_go_at_once_on_a_server_that_grants_few_credits(smb, tmp_path, option):
    data = random.Random(0).randbytes(2**21)
    files = {str(number): data[number : number + size] for number, size in enumerate([0, 5000, 70_000] * 15)}
    files |= {"large": data, "odd": data[1:]}
    (root := tmp_path / "share").mkdir()
    with Samba(root, option) as server:
        endpoint = smb(server, encrypt=False)

        async def there_and_back(name):
            assert await endpoint.write(f"/.{name}", pieces(files[name]), replace=False) == len(files[name])
            await endpoint.rename(f"/.{name}", f"/{name}", replace=False)
            assert await content(endpoint, f"/{name}", size=len(files[name])) == files[name]

        await asyncio.gather(*map(there_and_back, files))
        assert {entry.name for entry in await endpoint.list("/")} == set(files)


@pytest.mark.anyio
async def test_a_server_that_fails_a_compound_gets_single_requests(samba, smb, here, monkeypatch):
    """Samba stands in for such a server: it does the work, and the answers are changed."""
    endpoint, path = smb(samba), f"/{here.name}/a"
    await endpoint.write(path, pieces(b"1"), replace=False)
    ask = endpoint._channel.ask

    async def failing_compounds(requests, size):
        first, *rest = await ask(requests, size)
        return [first, *(each._replace(status=0xC00000E5) for each in rest)]

    monkeypatch.setattr(endpoint._channel, "ask", failing_compounds)
    with refused(Overreached):
        await content(endpoint, path, size=1)
    await endpoint.append(path, pieces(b"2"))
    await endpoint.rename(path, f"{path}b", replace=False)
    assert await content(endpoint, f"{path}b", size=2) == b"12"
    assert [entry.name for entry in await endpoint.list(f"/{here.name}")] == ["ab"]


@pytest.mark.anyio
async def test_a_write_that_is_cancelled_at_any_moment_leaves_no_file_open(samba, smb, here):
    endpoint, path = smb(samba), f"/{here.name}/a"
    for turns in (1, 2, 3, 5, 10, 30, 100, 300, 1000):
        writing = asyncio.create_task(endpoint.write(path, pieces(bytes(3 * 2**20)), replace=True))
        for _ in range(turns):
            await asyncio.sleep(0)
        writing.cancel()
        await asyncio.wait([writing])
        assert await endpoint.write(path, pieces(b"1"), replace=True) == 1  # it shares with no other writer


@pytest.mark.anyio
async def test_a_silent_server_times_out_and_the_next_call_connects_again(samba, smb):
    endpoint = smb(samba, timeout="1s")
    await endpoint.stat("/")
    samba.signal(signal.SIGSTOP)
    try:
        with pytest.raises(Passing, match="raise 'timeout'"):
            await endpoint.stat("/")
        with pytest.raises(Unreachable, match="no answer came"):
            await endpoint.stat("/")
    finally:
        samba.signal(signal.SIGCONT)
    assert (await endpoint.stat("/")).kind == "folder"


@pytest.mark.anyio
async def test_a_closed_port_is_unreachable(samba, smb):
    with pytest.raises(Unreachable, match=r"Connection refused\. Check 'host' and 'port'"):
        await smb(samba, port=free_port()).list("/")


@pytest.mark.parametrize("encrypt", [True, False])
@pytest.mark.anyio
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
        assert await content(endpoint, f"/{here.name}/a") == b"salaries"
        assert (b"salaries" in seen) != encrypt
        stripping = not encrypt
        if stripping:
            with pytest.raises(Passing, match="signature could not be verified"):
                await endpoint.stat("/")
        await endpoint.close()


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"share": "\\\\files\\orders"}, "only the share's name"), ({"user": "a@b", "domain": "b"}, "Keep one")],
)
def test_muddled_settings_are_explained(changes, message):
    with pytest.raises(ValidationError, match=message):
        SmbSettings.parse({"host": "h", "share": "s", "user": "u", "password": "p"} | changes, Path())


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_slow_link_that_keeps_moving_does_not_time_out(samba, smb, here):
    (here / "a").write_bytes(data := random.Random(0).randbytes(5 * 2**20))

    async def relay(reader, writer):
        async def pipe(source, sink):
            with closing(sink), suppress(ConnectionError):
                while piece := await source.read(2**16):
                    sink.write(piece)
                    await asyncio.sleep(len(piece) / 2**21)  # the link's rate

        from_server, to_server = await asyncio.open_connection("127.0.0.1", samba.port)
        await asyncio.gather(pipe(reader, to_server), pipe(from_server, writer))

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as link:
        endpoint = smb(samba, port=link.sockets[0].getsockname()[1], timeout="1s")
        assert await content(endpoint, f"/{here.name}/a") == data
        await endpoint.close()
