import itertools
import os
import shutil
import tempfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from ferrybus.foundation import clock
from ferrybus.transfer import retries
from tests.support.sshd import Sshd
from tests.support.victim import Nursery
from tests.support.world import Folder, World


@pytest.fixture(autouse=True)
def no_pause_between_tries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)


@pytest.fixture(scope="session")
def nursery():
    nursery = Nursery()
    yield nursery
    nursery.close()


@pytest.fixture(scope="session")
def ends(tmp_path_factory):
    """`ends("sftp -P remove")` makes folders that ferrybus reaches in that way. Servers start on first use."""
    with ExitStack() as servers:
        started = {"file": Folder}

        def end(kind):
            if kind not in started:
                server = servers.enter_context(
                    Sshd(tmp_path_factory.mktemp("sshd"), kind.partition(" -P ")[2])
                )
                started[kind] = partial(Folder, settings={"type": "sftp", **server.settings})
            return started[kind]

        yield end


@pytest.fixture
def new_world(ends):
    """`new_world("file>sftp")`, or a pair of makers of folders. Each call removes the world before it."""
    numbers = itertools.count()
    # In memory where possible: a kill cannot tell whether a sync reached a disk, and the sweeps make thousands.
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:

        def make(route="file>file"):
            number = next(numbers)
            shutil.rmtree(Path(folder, str(number - 1)), ignore_errors=True)
            return World(
                Path(folder, str(number)), *(map(ends, route.split(">")) if isinstance(route, str) else route)
            )

        yield make


@pytest.fixture
def world(new_world):
    return new_world()


@pytest.fixture(params=["file>file", "sftp>sftp"])
def any_world(request, new_world):
    return new_world(request.param)


@pytest.fixture
def set_time(monkeypatch):
    def set_time(text):
        monkeypatch.setattr(clock, "now", lambda: datetime.fromisoformat(text).astimezone(UTC))

    return set_time


@pytest.fixture
def skip_ahead(monkeypatch):
    now, uptime = clock.now, clock.uptime

    def skip(**span):
        monkeypatch.setattr(clock, "now", lambda: now() + timedelta(**span))
        monkeypatch.setattr(clock, "uptime", lambda: uptime() + timedelta(**span).total_seconds())

    return skip
