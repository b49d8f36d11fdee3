import subprocess
import sys
from textwrap import dedent

import pytest

from tests.support.broker import Broker


@pytest.fixture(autouse=True)
def spools(tmp_path, monkeypatch):
    """The default place of spools."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("FERRYBUS_CONFIG", raising=False)
    return tmp_path / "home/ferrybus/spool"


@pytest.fixture
def state(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state"


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as started:
        started.create_queue("events")
        yield started


@pytest.fixture
def program():
    """Starts Python on some code, which finds `LogClient` and its arguments in `args`."""
    children = []

    def start(code, *arguments, imports=True):
        code = (
            "import os, sys; args = sys.argv[1:]\n"
            + "from ferrybus import LogClient\n" * imports
            + dedent(code)
        )
        command = [sys.executable, "-c", code, *map(str, arguments)]
        children.append(subprocess.Popen(command, stdin=-1, stdout=-1, stderr=-1, text=True))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()
