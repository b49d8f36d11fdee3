"""The short form of `python -m tests.soak`, and its checker."""

import re
import subprocess
import sys

import pytest

from tests.soak.__main__ import CANNOT_MOUNT
from tests.soak.routes import Route
from tests.support.project import REPOSITORY
from tests.support.servers import require_program, skip_or_fail


@pytest.mark.slow
def test_random_kills_dropped_connections_and_full_disks_lose_and_double_nothing():
    require_program("sshd", "openssh-server")
    require_program("vsftpd", "vsftpd")
    command = [sys.executable, "-m", "tests.soak", "--count", "30", "--seed", "2"]
    soak = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    if soak.returncode == CANNOT_MOUNT:
        skip_or_fail(soak.stderr)
    assert soak.returncode == 0, soak.stdout + soak.stderr
    kills, drops, *full_disks = map(int, re.search(r"^all (.*)", soak.stdout, re.MULTILINE)[1].split())
    assert min(kills, drops, sum(full_disks)) > 0, soak.stdout


@pytest.mark.parametrize(
    ("deliver", "findings"),
    [
        (lambda content: {"a": content}, []),
        (lambda content: {}, ["1 lost"]),
        (lambda content: {"a": content, "a_1": content}, ["1 doubled or partial"]),
        (lambda content: {"a": content[:-1]}, ["1 lost", "1 doubled or partial"]),
        (lambda content: {"a": content, ".hidden": b""}, [".hidden is left behind"]),
    ],
    ids=["whole", "lost", "doubled", "partial", "litter"],
)
def test_the_checker_names_what_went_wrong(tmp_path, deliver, findings):
    route = Route("local")
    route.set_up(tmp_path, tmp_path / "destinations", seed=1)
    route.produce()
    for name, content in deliver(route.outbox.take("0.dat")).items():
        route.inbox.put(name, content)
    route.receive()
    found = list(route.findings())
    assert len(found) == len(findings), found
    assert all(words in each for words, each in zip(findings, found, strict=True)), found
