from contextlib import ExitStack
from itertools import count

import pytest

from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from tests.support.partner import Partner
from tests.support.sshd import Sshd


def pytest_itemcollected(item):
    """This test is inherited, so it cannot be marked where it stands. Over a network it takes seconds."""
    if item.name.startswith("test_many_files_can_be_copied_at_once") and item.cls.__name__ != "TestFile":
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test here may see the keys, agent or known hosts of whoever runs it."""
    (tmp_path / "me/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "me"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    return tmp_path / "me"


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def sshd(tmp_path, servers):
    numbers = count()
    return lambda **options: servers.enter_context(Sshd(tmp_path / f"sshd{next(numbers)}", **options))


@pytest.fixture
def partner(tmp_path, servers):
    (tmp_path / "partner").mkdir()
    return lambda *args, **options: servers.enter_context(Partner(tmp_path / "partner", *args, **options))


@pytest.fixture
async def sftp(tmp_path, servers):
    """Makes endpoints for a server, and closes them before it stops. A setting of None is left out."""
    made = []

    def make(server, **changes):
        values = {key: value for key, value in (server.settings | changes).items() if value is not None}
        made.append(SftpEndpoint(SftpSettings.parse(values, tmp_path)))
        return made[-1]

    yield make
    for endpoint in made:
        await endpoint.close()
