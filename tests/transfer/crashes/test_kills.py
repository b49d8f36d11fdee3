"""Real processes, killed or frozen at every durable step."""

import itertools
import signal
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from tests.support.victim import FROZEN, KILLED
from tests.transfer import scenarios
from tests.transfer.scenarios import name_of
from tests.transfer.sweeps import kill_at_each_step

SINGLE = [("file>file", scenario) for scenario in scenarios.ALL] + [
    ("sftp>sftp", scenarios.several_files),
    ("file>sftp", scenarios.slow_receiver),
    ("file>sftp", scenarios.append),
    ("file>sftp", scenarios.direct),
    ("file>sftp -P posix-rename", scenarios.overwrite),
    ("sftp>file", scenarios.markers),
    ("sftp>file", scenarios.archive_on_another_disk),
    ("sftp -P posix-rename>file", scenarios.plain),
]
DOUBLE = [
    ("file>file", scenarios.plain),
    ("file>file", scenarios.slow_receiver),
    ("file>file", scenarios.markers),
    ("file>file", scenarios.append),
    ("file>sftp", scenarios.plain),
]


@pytest.mark.slow_except("file>file-plain")
@pytest.mark.parametrize(("route", "scenario"), SINGLE, ids=name_of)
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, route, scenario):
    kill_at_each_step(nursery, lambda: new_world(route), scenario)


@pytest.mark.slow
@pytest.mark.parametrize(("route", "scenario"), DOUBLE, ids=name_of)
def test_a_second_kill_during_recovery_loses_and_doubles_nothing(nursery, new_world, route, scenario):
    pairs = 0
    for first in itertools.count(1):
        for second in itertools.count(1):
            world = new_world(route)
            check = scenario(world)
            if nursery.run(world, first) != KILLED:
                world.drain()
                check()
                assert pairs > 30
                return
            found = len(world.events("file.found"))
            killed = nursery.run(world, second) == KILLED
            # Once it has moved on to the producer's next file, recovery is over.
            recovering = killed and len(world.events("file.found")) <= max(found, 1)
            world.drain()
            check()
            pairs += 1
            if not recovering:
                break


@pytest.mark.slow_except("False-file>file-plain")
@pytest.mark.parametrize(
    ("route", "scenario"),
    [
        ("file>file", scenarios.plain),
        ("file>file", scenarios.several_outputs),
        ("file>file", scenarios.claim_first),
        ("sftp>sftp", scenarios.plain),
    ],
    ids=name_of,
)
@pytest.mark.parametrize("successor_finishes", [True, False])
def test_a_frozen_run_that_wakes_after_a_takeover_does_no_harm(
    nursery, new_world, monkeypatch, route, scenario, successor_finishes
):
    later = clock.now() + timedelta(hours=1)
    monkeypatch.setattr(clock, "now", lambda: later)
    for step in itertools.count(1):
        world = new_world(route)
        check = scenario(world)
        if nursery.run(world, step, signal.SIGSTOP) != FROZEN:
            break
        woken = []

        def wake_at_first_rename(moment, woken=woken):
            if not (successor_finishes or woken) and moment.matches("before rename"):
                woken.append(nursery.thaw())

        world.run(wake_at_first_rename)
        assert (woken or [nursery.thaw()])[0] in (0, 1), world.account()
        world.drain()
        check()
    assert step > 8
