"""Servers that cannot take what a distant OpenSSH gets by default. They need no setting, and no retries."""

import asyncio
import random
from functools import partial

import pytest

from ferrybus.endpoints.sftp import session
from ferrybus.endpoints.sftp.stripes import Stripes
from tests.endpoints.sftp.test_openssh import sftp_server
from tests.support.sshd import Sshd
from tests.support.world import Folder

LARGE = random.Random(0).randbytes(12 * 2**20)
ON_ANOTHER_CHANNEL = {
    "fails its writes": 'exec {server} -P write "$@"',
    "fails its close": 'exec {server} -P close "$@"',
    "hangs up": "kill $PPID",
    "greets and ends it": r"head -c 9 >/dev/null; printf '\0\0\0\5\2\0\0\0\3'; head -c 1 >/dev/null",
}


@pytest.mark.slow_except("hangs up")
@pytest.mark.parametrize("habit", ON_ANOTHER_CHANNEL)
def test_a_large_file_arrives_in_one_run(new_world, tmp_path, monkeypatch, habit):
    write = Stripes.write

    async def as_on_a_long_link(self, chunks, offset):
        async with asyncio.timeout(30):
            while not (self._spares or self._session.lost):
                await asyncio.sleep(0.01)
        return await write(self, chunks, offset)

    monkeypatch.setattr(session, "_FAR", 0)
    monkeypatch.setattr(Stripes, "write", as_on_a_long_link)
    script, otherwise = tmp_path / "subsystem", ON_ANOTHER_CHANNEL[habit].format(server=sftp_server())
    script.write_text(
        f'#!/bin/sh\nmkdir {tmp_path}/$PPID 2>/dev/null && exec {sftp_server()} "$@"\n{otherwise}\n'
    )
    script.chmod(0o755)
    with Sshd(tmp_path / "sshd", subsystem=script) as server:
        world = new_world((Folder, partial(Folder, settings={"type": "sftp", **server.settings})))
        world.configure(retries=0).will_produce("large", LARGE)
        assert world.run().state == "succeeded", world.account()
    world.let_receiver_act()
    world.assert_each_arrived_once()
