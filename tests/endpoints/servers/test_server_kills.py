"""Real processes, killed on the way to each server and back."""

import json
import random
import re
import signal
import tempfile
from collections import Counter
from itertools import islice

import pytest

from tests.support import daemons

KILLS = 6
_SIZES = (0, 40, 5000, 300_000)


def storm(project, server, kills, seed):
    """`down` takes whatever `up` has made visible, so it would bring a partial or doubled file back."""
    local, remote = {"type": "file"}, {"connection": "partner", "path": "storm"}
    transfers = {
        "up": {
            "source": local | {"path": "in", "quiet_for": 0, "after": "delete"},
            "destination": remote | {"if_exists": "number"},
        },
        "down": {
            "source": remote | {"quiet_for": 0, "after": {"move_to": "storm-archive"}},
            "destination": local | {"path": "out", "if_exists": "number"},
        },
    }
    project.write(
        "ferrybus.yaml", json.dumps({"connections": {"partner": server.connection}, "transfers": transfers})
    )
    chance, produced, struck = random.Random(seed), Counter(), Counter()

    def produce():
        for name in "abcdef":
            if not (project / "in" / name).exists():
                produced[content := chance.randbytes(chance.choice(_SIZES))] += 1
                project.write(f"in/{name}", content)

    def finish(name):
        outcome = project.ferrybus("run", name)
        assert outcome.code == 0, outcome

    for _ in range(10 * kills):
        if struck.total() == kills:
            break
        produce()
        if (name := "up" if struck["up"] <= struck["down"] else "down") == "down":
            finish("up")
        run = project.start("run", name, "--verbose")
        said = "".join(islice(run.stdout, chance.randint(2, 24)))
        run.kill()
        has_summed_up = re.search(rf"^{name}: (\d|nothing)", said + run.stdout.read(), re.MULTILINE)
        struck[name] += run.wait() == -signal.SIGKILL and not has_summed_up
        if name == "up" and (server.home / "storm").exists():
            finish("down")
    assert struck.total() == kills
    finish("up")
    finish("down")

    assert Counter(project.files("out").values()) == produced
    assert Counter(each.read_bytes() for each in (server.home / "storm-archive").iterdir()) == produced
    assert project.names("in") == list((server.home / "storm").iterdir()) == []
    assert project.ferrybus("status").code == project.ferrybus("verify").code == 0


@pytest.mark.slow
def test_files_go_there_and_back_once_through_kills(project, server):
    storm(project, server, KILLS, seed=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "side"),
    [
        *((kind, "destination") for kind in daemons.ALL),
        (daemons.Proftpd, "source"),
        (daemons.RcloneSftp, "source"),
    ],
    ids=lambda value: getattr(value, "__name__", value),
    indirect=["server"],
)
def test_the_drill_holds_and_tells_what_the_server_lacks(project, server, side, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sides = {"source": {"type": "file"}, "destination": {"type": "file"}, side: {"connection": "partner"}}
    sides["source"] |= {"path": "in", "after": "delete"}
    sides["destination"] |= {"path": "out"}
    project.write(
        "ferrybus.yaml",
        json.dumps({"connections": {"partner": server.connection}, "transfers": {"t": sides}}),
    )
    outcome = project.ferrybus("drill", "t", "--path", f"drill-{side}", "--json")
    assert outcome.code == 0, outcome
    (report,) = outcome.json
    assert report["allows"]["append"] == ("append" not in server.lacks)
    assert report["allows"]["sync"] == isinstance(server, daemons.Dropbear | daemons.JailedOpenssh)
    assert report["left_behind"] == list((server.home / f"drill-{side}").iterdir()) == []
