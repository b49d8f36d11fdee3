"""The crash and fault sweeps with FTP at either end."""

import json
from contextlib import ExitStack
from functools import partial

import pytest

from tests.support.ftp_servers import AioftpServer
from tests.support.vsftpd import Vsftpd
from tests.support.world import Folder
from tests.transfer import scenarios
from tests.transfer.scenarios import name_of
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    """`route("file>ftps")` gives the makers of both folders. Servers start on first use."""
    starters = {
        "ftps": lambda: Vsftpd(tmp_path_factory.mktemp("vsftpd"), log_ftp_protocol=False),
        "ftp": lambda: Vsftpd(tmp_path_factory.mktemp("vsftpd"), "none", log_ftp_protocol=False),
        "mlsd": AioftpServer,
    }
    with ExitStack() as servers:
        started = {"file": Folder}

        def end(kind):
            if kind not in started:
                server = servers.enter_context(starters[kind]())
                started[kind] = partial(Folder, settings={"type": "ftp", **server.settings})
            return started[kind]

        yield lambda text: tuple(map(end, text.split(">")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ends_of", "scenario"),
    [
        ("ftps>ftps", scenarios.plain),
        ("file>ftp", scenarios.slow_receiver),
        ("file>ftp", scenarios.append),
        ("file>ftp", scenarios.direct),
        ("file>mlsd", scenarios.overwrite),
        ("ftp>file", scenarios.markers),
    ],
    ids=name_of,
)
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, route, ends_of, scenario):
    kill_at_each_step(nursery, lambda: new_world(route(ends_of)), scenario)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["reply_lost", "refused"])
def test_a_fault_at_any_operation_loses_and_doubles_nothing(new_world, route, fault):
    fail_each_operation(lambda: new_world(route("ftp>ftp")), scenarios.plain, fault)


def test_one_session_serves_both_ends_of_a_transfer(new_world, tmp_path):
    world = new_world()
    with Vsftpd(tmp_path, max_clients=1) as server:
        ends = {
            "source": {
                "connection": "shop",
                "path": str(world.source.path),
                "quiet_for": "0s",
                "after": "delete",
            },
            "destination": {"connection": "shop", "path": str(world.destination.path)},
        }
        connections = {"shop": {"type": "ftp", **server.settings}}
        world.config.write_text(json.dumps({"connections": connections, "transfers": {"job": ends}}))
        for number in range(6):
            world.will_produce(f"{number}.txt", bytes([number]) * 700_000 * number)
        assert not world.run().failed, world.account()
    world.let_receiver_act()
    world.assert_each_arrived_once()
