"""Faults that the soak has found, each without the chance."""

import pytest

from ferrybus.bus.store import LogError
from tests.support.acts import failing
from tests.support.world import World
from tests.transfer.scenarios import OTHER, PAYMENT


def test_a_run_that_has_tidied_up_after_its_recovery_writes_a_new_witness(tmp_path):
    world = World(tmp_path).configure(source={"spool": True})
    world.will_produce("a.txt", PAYMENT)
    with pytest.raises(LogError):
        world.run(failing("before commit file.staged", LogError("disk full")))
    world.will_produce("b.txt", OTHER)
    with pytest.raises(LogError):
        world.run(_stop_when(world, "b.txt"))
    world.drain()
    world.assert_each_arrived_once()


def _stop_when(world, name):
    def callback(moment):
        if moment.matches("before commit file.delivered") and name in world.destination.names():
            raise LogError("disk full")

    return callback
