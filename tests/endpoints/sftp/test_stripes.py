"""A large upload over several channels of a real, distant server."""

import asyncio
import random
import re

import pytest

from ferrybus.endpoints import Exists, Passing
from ferrybus.endpoints.conformance import pieces
from ferrybus.endpoints.connection import Connection
from tests.endpoints.sftp.test_openssh import sftp_server
from tests.support.relay import Relay

pytestmark = pytest.mark.anyio
MIB = 2**20
DATA = random.Random(1).randbytes(16 * MIB)


def wrapped(tmp_path, spare_options=""):
    """A subsystem that logs each channel to a file of its own, and gives all but the first more options."""
    script = tmp_path / "wrapped-sftp"
    script.write_text(
        f"#!/bin/sh\nmkdir {tmp_path}/first 2>/dev/null || more='{spare_options}'\n"
        f'exec {sftp_server()} -e -l DEBUG1 "$@" $more 2>{tmp_path}/channel-$$\n'
    )
    script.chmod(0o755)
    return script


def logs(tmp_path):
    return [path.read_text() for path in tmp_path.glob("channel-*")]


async def once_spares_are_open(tmp_path, endpoint):
    yield DATA[:MIB]
    async with asyncio.timeout(30):
        while sum(bool(re.search(r'open "|Refusing', log)) for log in logs(tmp_path)) < 4:
            await asyncio.sleep(0.01)
    await endpoint.stat("a")  # their answers have come by the time that this one has
    yield DATA[MIB:]


async def test_every_channel_writes_a_share_and_syncs_it(sshd, sftp, tmp_path):
    server = sshd(subsystem=wrapped(tmp_path))
    async with Relay(server.port, delay=0.005) as link:
        connection = Connection(endpoint := sftp(server, port=link.port), "sftp")
        assert await connection.write("a", once_spares_are_open(tmp_path, endpoint), resumable=True) == len(
            DATA
        )
        with pytest.raises(Exists):
            await connection.write("a", pieces(b"other"), resumable=True)
    assert (server.home / "a").read_bytes() == DATA
    writers = [log for log in logs(tmp_path) if 'write "' in log]
    assert len(writers) > 1
    assert all(re.search('fsync "', log.rpartition('write "')[2]) for log in writers)


async def test_whole_files_go_to_the_spare_channels_once_uploads_queue_up(sshd, sftp, tmp_path):
    server, sent = sshd(subsystem=wrapped(tmp_path)), []
    async with Relay(server.port, delay=0.005) as link, asyncio.timeout(60):
        endpoint = sftp(server, port=link.port)

        async def lane(number):
            while sum('write "' in log for log in logs(tmp_path)) < 2:
                sent.append(name := f"{number}-{len(sent)}")
                await endpoint.write(name, pieces(DATA[:MIB]), replace=False)

        await asyncio.gather(*map(lane, range(12)))
    assert {path.name: path.read_bytes() == DATA[:MIB] for path in server.home.iterdir()} == dict.fromkeys(
        sent, True
    )


@pytest.mark.parametrize("settings", [{"channels": 1}, {"in_order": True}, {"max_open_files": 1}])
async def test_a_setting_for_a_weak_server_keeps_it_to_one_channel(sshd, sftp, tmp_path, settings):
    server = sshd(subsystem=wrapped(tmp_path))
    async with Relay(server.port, delay=0.005) as link:
        await sftp(server, port=link.port, **settings).write_striped("a", pieces(DATA[:MIB]))
    assert len(logs(tmp_path)) == 1


@pytest.mark.parametrize("refused", ["channel", "open"])
async def test_a_server_that_refuses_more_gets_it_on_one_channel(sshd, sftp, tmp_path, refused):
    limit = ["MaxSessions 1"] if refused == "channel" else []
    server = sshd(subsystem=wrapped(tmp_path, "-P open"), extra_config=limit)
    async with Relay(server.port, delay=0.005) as link:
        endpoint = sftp(server, port=link.port)
        await endpoint.write_striped("a", pieces(DATA) if limit else once_spares_are_open(tmp_path, endpoint))
    assert (server.home / "a").read_bytes() == DATA


async def test_after_a_failed_stripe_the_next_try_has_one_channel(sshd, sftp, tmp_path):
    server = sshd(subsystem=wrapped(tmp_path, "-P write"))
    async with Relay(server.port, delay=0.005) as link:
        endpoint = sftp(server, port=link.port)
        with pytest.raises(Passing, match="several channels"):
            await endpoint.write_striped("a", once_spares_are_open(tmp_path, endpoint))
        (tmp_path / "first").rmdir()
        # After a failed write or sync, bytes that read back well may be only in the server's cache.
        assert not (server.home / "a").exists()
        assert await endpoint.write_striped("a", pieces(DATA)) == len(DATA)
    assert (server.home / "a").read_bytes() == DATA
    assert len(logs(tmp_path)) == 5


@pytest.mark.parametrize(("files", "channels"), [(20, 1), (150, 4)])
async def test_only_many_small_files_are_spread_over_the_channels(sshd, sftp, tmp_path, files, channels):
    server, names = sshd(subsystem=wrapped(tmp_path)), [f".ferrybus-{number}.tmp" for number in range(files)]
    async with Relay(server.port, delay=0.005) as link:
        endpoint = sftp(server, port=link.port, sync=False)
        await endpoint.stat(".")
        await asyncio.gather(*(endpoint.write(name, pieces(name.encode()), replace=False) for name in names))
    assert [(server.home / name).read_text() for name in names] == names
    assert sum('open "' in log for log in logs(tmp_path)) == channels
