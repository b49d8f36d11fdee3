"""`bandwidth`, on a clock that only sleeping moves."""

import asyncio
import struct
from contextlib import aclosing

import pytest

from ferrybus.endpoints import bandwidth
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.sftp.endpoint import SftpEndpoint
from ferrybus.endpoints.sftp.settings import SftpSettings
from ferrybus.foundation import clock

CONFIG = """
connections: {bank: {type: file, path: bank, bandwidth: 1MB}}
transfers:
  up: {source: {type: file, path: in, after: delete, quiet_for: 0}, destination: {connection: bank, path: box}}
  down: {source: {connection: bank, path: box, after: delete, quiet_for: 0}, destination: {type: file, path: out}}
"""


class Clock:
    now = 1000.0
    Lock = asyncio.Lock

    async def sleep(self, seconds):
        end = self.now + seconds
        await asyncio.sleep(0)
        self.now = max(self.now, end)


@pytest.fixture
def timer(monkeypatch):
    monkeypatch.setattr(bandwidth, "asyncio", timer := Clock())
    monkeypatch.setattr(clock, "uptime", lambda: timer.now)
    return timer


def test_it_holds_in_both_directions_and_the_bytes_stay_the_same(project, timer):
    project.write("ferrybus.yaml", CONFIG)
    project.write("in/a.bin", content := bytes(range(250)) * 12_000)
    for name in ("up", "down"):
        began = timer.now
        assert project.ferrybus("run", name).code == 0
        assert timer.now - began == pytest.approx(3, abs=0.21)
    assert project.files("out") == {"a.bin": content}


def test_all_who_use_one_file_share_it(tmp_path, timer):
    async def move():
        await asyncio.gather(*(bandwidth.Bandwidth(10**6, tmp_path / "b").take(10**6) for _ in range(4)))

    asyncio.run(move())
    assert timer.now - 1000 == pytest.approx(4, abs=0.21)


@pytest.mark.parametrize("left", [struct.pack("d", 1e9), struct.pack("d", float("nan")), b"x"])
def test_a_booking_from_before_a_restart_holds_up_nobody(tmp_path, timer, left):
    (tmp_path / "b").write_bytes(left)
    asyncio.run(bandwidth.Bandwidth(10**6, tmp_path / "b").take(10**6))
    assert timer.now - 1000 < 1


@pytest.mark.anyio
async def test_an_sftp_download_does_not_ask_for_much_more_than_it_may_take(sshd, tmp_path):
    (file := tmp_path / "large").write_bytes(bytes(20 * 10**6))
    endpoint = SftpEndpoint(SftpSettings.parse(sshd().settings, tmp_path))
    connection = Connection(endpoint, "sftp")
    connection.bandwidth = bandwidth.Bandwidth(10**6, tmp_path / "b")
    async with aclosing(pieces := connection.read(str(file), size=20 * 10**6)):
        await anext(pieces)
        assert 0 < (await endpoint._connected()).session.buffered < 10**6
    await endpoint.close()
