"""The SSH channel under SFTP, and the requests that OpenSSH gets before it has answered the last."""

import asyncio
import random
import re
import signal
import time
from types import SimpleNamespace

import pytest

from ferrybus.endpoints import Denied, Exists, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.conformance import Scratch
from ferrybus.endpoints.sftp import connect
from ferrybus.endpoints.sftp.reach import Reach
from tests.endpoints.sftp.test_stripes import logs, wrapped
from tests.support.relay import Relay
from tests.support.sshd import make_key

pytestmark = pytest.mark.anyio
MIB = 2**20
DATA = random.Random(1).randbytes(3 * MIB + 5)
HIDDEN = ".ferrybus-a.tmp"
TALKATIVE = ["LogLevel DEBUG1"]


def methods(server):
    return re.findall(r"userauth-request for user .* method (none|publickey|password)", server.log)


def channel_of(endpoint):
    return endpoint._folders.view.channel


def folder_requests(tmp_path):
    return re.findall(r'^(open|fsync|close) "in"', logs(tmp_path)[0], re.MULTILINE)


async def there_and_back(endpoint):
    here = Scratch(endpoint, ".")
    await here.put("a", DATA)
    return await here.get("a")


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
async def test_a_lone_key_gets_in_where_only_one_try_is_allowed(sshd, sftp, tmp_path, kind):
    server = sshd(extra_config=[*TALKATIVE, "MaxAuthTries 1"])
    server.authorized_keys.write_text(make_key(tmp_path / "key", kind, "-b", "2048"))
    assert await sftp(server, key_file="key").list(".") == []
    assert methods(server) == ["none", "publickey", "publickey"]  # the question, then the signature


@pytest.mark.parametrize("passwords", ["no", "yes"])
async def test_a_refused_key_is_offered_once(sshd, sftp, passwords):
    server = sshd(extra_config=[*TALKATIVE, f"PasswordAuthentication {passwords}"])
    server.authorized_keys.write_text("")
    with pytest.raises(LoginFailed, match="refused the login"):
        await sftp(server).list(".")
    assert methods(server) == ["none", "publickey"]


async def test_where_sftp_does_not_start_each_try_takes_one_login(sshd, sftp):
    server = sshd(extra_config=["MaxSessions 0"])
    endpoint = sftp(server)
    for _ in range(3):
        with pytest.raises(Unreachable, match="SFTP did not start"):
            await endpoint.list(".")
    assert server.log.count("Accepted publickey") == 3


@pytest.mark.parametrize("settings", [{"max_open_files": 5}, {"in_order": True}])
async def test_a_weak_server_gets_no_request_on_a_foreseen_handle(sshd, sftp, settings):
    endpoint = sftp(sshd(), **settings)
    await endpoint.list(".")
    assert channel_of(endpoint).next_handle is None


async def test_nor_does_a_server_that_only_has_the_name_of_openssh(partner, sftp):
    endpoint = sftp(partner(server_version="OpenSSH_9"))
    await endpoint.list(".")
    assert channel_of(endpoint).next_handle is None


async def test_a_folder_sync_needs_no_answer_midway_and_opens_the_folder_anew(sshd, sftp, tmp_path):
    server = sshd(subsystem=wrapped(tmp_path))
    (server.home / "in").mkdir()
    endpoint = sftp(server)
    await endpoint.list("in")
    assert await endpoint.sync_folder("in")
    server.signal_sessions(signal.SIGSTOP)
    syncs = asyncio.gather(endpoint.sync_folder("in"), endpoint.sync_folder("in"))
    async with asyncio.timeout(30):
        while channel_of(endpoint).wire.waiting < 6:
            await asyncio.sleep(0)
    server.signal_sessions(signal.SIGCONT)
    assert await syncs == [True, True]
    (server.home / "in").rename(server.home / "gone")
    with pytest.raises(Missing):
        await endpoint.sync_folder("in")
    assert folder_requests(tmp_path) == ["open", "fsync", "close"] * 3 + ["open", "open"]


async def test_a_handle_that_was_wrongly_foreseen_is_not_believed(sshd, sftp, tmp_path):
    server = sshd(subsystem=wrapped(tmp_path))
    (server.home / "in/below").mkdir(parents=True)
    endpoint = sftp(server)
    await endpoint.stat(".")
    channel_of(endpoint).next_handle = b"\0\0\0\7"
    assert [entry.name for entry in await endpoint.list("in")] == ["below"]
    channel_of(endpoint).next_handle = b"\0\0\0\7"
    assert await endpoint.sync_folder("in")
    assert folder_requests(tmp_path)[:4] == ["open", "close", "open", "fsync"]


async def test_a_small_hidden_file_needs_no_answer_midway_and_nor_does_reading_it(sshd, sftp):
    server = sshd()
    here = Scratch(sftp(server), ".")
    await here.endpoint.stat(".")
    for work, requests in ((here.put(HIDDEN, b"ab", b"c"), 5), (here.get(HIDDEN, size=3), 4)):
        server.signal_sessions(signal.SIGSTOP)
        working = asyncio.create_task(work)
        async with asyncio.timeout(30):
            while channel_of(here.endpoint).wire.waiting < requests:
                await asyncio.sleep(0)
        server.signal_sessions(signal.SIGCONT)
        result = await working
    assert result == (server.home / HIDDEN).read_bytes() == b"abc"


@pytest.mark.parametrize("size", [0, 3, 32 * 1024, 32 * 1024 + 1, 100_000])
@pytest.mark.parametrize("foreseen", [b"\0\0\0\0", b"\0\0\0\7"], ids=["rightly", "wrongly"])
async def test_a_hidden_file_is_written_once_and_read_whole_whatever_was_foreseen(sshd, sftp, size, foreseen):
    server, content = sshd(), DATA[:size]
    here = Scratch(sftp(server), ".")
    await here.endpoint.stat(".")
    channel_of(here.endpoint).next_handle = foreseen
    await here.put(HIDDEN, content[:2], content[2:])
    with pytest.raises(Exists):
        await here.put(HIDDEN, b"other")
    assert (server.home / HIDDEN).read_bytes() == content
    for listed in (size, 1, size + 1):
        assert await here.get(HIDDEN, size=listed) == content
    with pytest.raises(Missing):
        await here.get("absent", size=3)


@pytest.mark.parametrize("denied", ["write", "open"])
async def test_a_refusal_within_one_round_trip_is_heard(sshd, sftp, denied):
    with pytest.raises(Denied):
        await Scratch(sftp(sshd(deny=denied)), ".").put(HIDDEN, b"abc")


async def test_syncs_and_listings_among_uploads_never_touch_their_handles(sshd, sftp):
    server, dice = sshd(), random.Random(2)
    here = Scratch(sftp(server), ".")

    async def lane(number):
        for turn in range(20):
            name = f"{dice.choice(['', HIDDEN])}{number}-{turn}"
            await here.put(name, name.encode() * 500)
            assert await here.get(name, size=len(name) * 500) == name.encode() * 500
            assert await dice.choice([here.endpoint.sync_folder, here.endpoint.list])(".")

    await asyncio.gather(*map(lane, range(6)))
    assert [path.read_text() == path.name * 500 for path in server.home.iterdir()] == [True] * 120


@pytest.mark.parametrize("asker", ["server", "client"])
async def test_keys_are_changed_in_the_middle_of_transfers(sshd, sftp, monkeypatch, asker):
    limit = ["RekeyLimit 256K"] if asker == "server" else []
    if asker == "client":
        monkeypatch.setitem(connect._NOTHING_AMBIENT, "rekey_bytes", 2**18)
    server = sshd(extra_config=[*TALKATIVE, *limit])
    here = Scratch(sftp(server), ".")
    await here.put("a", DATA)
    after_upload = server.log.count("NEWKEYS received")
    assert await here.get("a") == DATA
    assert 1 < after_upload < server.log.count("NEWKEYS received")


async def test_a_server_that_insists_on_compression_gets_it(partner, sftp):
    assert await there_and_back(sftp(partner(compression_algs=["zlib@openssh.com"]))) == DATA


async def test_answers_may_come_in_crumbs(sshd, sftp, monkeypatch):
    monkeypatch.setitem(connect._NOTHING_AMBIENT, "max_pktsize", 3)
    here = Scratch(sftp(sshd()), ".")
    await here.put("a", DATA[:7000])
    assert await here.contents() == {"a": DATA[:7000]}


async def test_a_flipped_bit_on_the_way_ends_the_connection(sshd, sftp):
    class Faulty(Relay):
        async def _pipe(self, reader, writer):
            carried = 0
            while data := bytearray(await reader.read(MIB)):
                if carried <= MIB < carried + len(data):
                    data[MIB - carried] ^= 1
                carried += len(data)
                writer.write(data)

    server, received = sshd(), bytearray()
    (server.home / "a").write_bytes(DATA)

    async def download(endpoint):
        async for piece in endpoint.read("a", size=len(DATA)):
            received.extend(piece)

    async with Faulty(server.port) as link:
        with pytest.raises(Passing, match=r"MAC verification failed|Max packet size"):
            await download(sftp(server, port=link.port))
    assert DATA.startswith(received)


def test_one_download_at_a_time_goes_beyond_the_budget_while_answers_are_prompt():
    one, other = sessions = [SimpleNamespace(round_trip=60, extra_budget=0) for _ in range(2)]
    first, second = map(Reach, sessions)
    for _ in range(100):
        first.note(MIB, time.monotonic())
        second.note(MIB, time.monotonic())
    assert (one.extra_budget, other.extra_budget) == (24 * MIB, 0)
    for _ in range(24):
        first.note(MIB, time.monotonic() - 600)
    second.note(MIB, time.monotonic())
    assert (one.extra_budget, other.extra_budget) == (0, MIB)
    second.give_up()
    assert other.extra_budget == 0
