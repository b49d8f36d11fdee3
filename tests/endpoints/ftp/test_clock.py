"""A folder's time, which shows the server's clock."""

import os
import time
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from tests.support.ftp_client import *  # noqa: F403

pytestmark = pytest.mark.anyio


async def folder_time(server, endpoint, file_time):
    for name in ("a", "b Dec 31 23:59 ."):
        (server.home / name).touch()
        os.utime(server.home / name, (file_time, file_time))
    await endpoint.list(".")
    modified_ns = (await endpoint.stat(".")).modified_ns
    return modified_ns and modified_ns // 10**9


@pytest.mark.parametrize("zone", ["UTC0", "WEST8", "EAST-9"])
async def test_vsftpd_gives_it_to_the_minute_and_in_the_zone_of_its_files(vsftpd, ftp, monkeypatch, zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        server = vsftpd(use_localtime=True)
    endpoint = ftp(server)
    (server.home / "a").touch()
    moment = int(time.time()) // 60 * 60 - 90
    os.utime(server.home / "a", (moment, moment))
    os.utime(server.home, (moment, moment))
    (file,) = await endpoint.list(".")
    # Just after our New Year's Eve, a zone that is ahead comes out a year early, which is on the safe side.
    behind = (file.modified_ns - (await endpoint.stat(".")).modified_ns) // 10**9
    assert behind in (30, 30 + 365 * 86400, 30 + 366 * 86400)


async def test_a_file_from_the_future_does_not_put_it_ahead(vsftpd, ftp):
    server = vsftpd()
    found = await folder_time(server, ftp(server), time.time() + 800 * 86400)
    assert 0 <= server.home.stat().st_mtime - found < 60


async def test_nor_does_our_own_clock(vsftpd, ftp, monkeypatch):
    server, now = vsftpd(), clock.now()
    monkeypatch.setattr(clock, "now", lambda: now + timedelta(days=800))
    found = await folder_time(server, ftp(server), time.time())
    assert 0 <= server.home.stat().st_mtime - found < 60
