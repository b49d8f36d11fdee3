"""Fixtures and shorthands for the tests of the ftp endpoint."""

from itertools import count

import pytest

from ferrybus.endpoints.conformance import pieces
from ferrybus.endpoints.ftp import FtpEndpoint, FtpSettings
from tests.support.ftp_servers import StandIn
from tests.support.vsftpd import Vsftpd

_numbers = count()


@pytest.fixture
def vsftpd(tmp_path, servers):
    return lambda *args, **options: servers.enter_context(
        Vsftpd(tmp_path / f"vsftpd{next(_numbers)}", *args, **options)
    )


@pytest.fixture
def stand_in(tmp_path, servers):
    return lambda *args, **options: servers.enter_context(StandIn(tmp_path, *args, **options))


@pytest.fixture
async def ftp(tmp_path, servers):
    """Makes endpoints for a server, and closes them before it stops. A setting of None is left out."""
    made = []

    def make(server, **changes):
        values = {key: value for key, value in (server.settings | changes).items() if value is not None}
        made.append(FtpEndpoint(FtpSettings.parse(values, tmp_path)))
        made[-1].check()
        return made[-1]

    yield make
    for endpoint in made:
        await endpoint.close()


async def put(endpoint, path, *parts, replace=False):
    return await endpoint.write(path, pieces(*parts), replace=replace)


async def get(endpoint, path, **options):
    return b"".join([piece async for piece in endpoint.read(path, **options)])


async def names(endpoint, folder="."):
    return sorted(entry.name for entry in await endpoint.list(folder))
