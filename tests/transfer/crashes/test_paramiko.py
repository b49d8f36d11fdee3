"""The crash and fault sweeps for `sftp_paramiko`, on real OpenSSH."""

from functools import partial

import pytest

from ferrybus.endpoints.sftp_paramiko import ParamikoEndpoint
from tests.support.servers import skip_or_fail
from tests.support.sshd import Sshd
from tests.support.victim import KILLED
from tests.support.world import Folder
from tests.transfer import scenarios
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    if not ParamikoEndpoint.extra.is_installed:
        skip_or_fail("paramiko is not installed")
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield (partial(Folder, settings={"type": "sftp_paramiko", **server.settings}),) * 2


def one_file(world):
    world.will_produce("a.txt", scenarios.PAYMENT)
    world.eager_receiver = True
    return world.assert_each_arrived_once


@pytest.mark.slow
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, route):
    kill_at_each_step(nursery, lambda: new_world(route), scenarios.plain)


@pytest.mark.slow
def test_a_lost_reply_at_any_operation_loses_and_doubles_nothing(new_world, route):
    fail_each_operation(lambda: new_world((Folder, route[1])), one_file, "reply_lost")


@pytest.mark.parametrize("moment", ["after commit file.staged", "after rename .claim"])
def test_it_finishes_what_the_first_client_began(nursery, new_world, route, moment):
    world = new_world(route).configure(source={"type": "sftp"}, destination={"type": "sftp"})
    check = scenarios.plain(world)
    assert nursery.run(world, moment) == KILLED
    world.configure().drain()
    check()
