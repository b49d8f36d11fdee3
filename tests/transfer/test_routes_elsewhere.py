"""Routes on real servers, in a watch, in a drill and after a restore, and with a step that kills the process."""

import json

import pytest

from tests.support import project as support
from tests.transfer.continuous.test_continuous import until, watched
from tests.transfer.route_scenarios import NOTE, ORDER, reroute, route

project = support.project  # the fixture
CRASH = """
import os
from ferrybus.processing_steps import Step
class Crash(Step):
    def process(self, file, context):
        os._exit(9)
"""


def configure(project, **routes):
    for name, each in routes.items():
        each["destination"] |= {"type": "file", "path": str(project / name)}
    source = {"type": "file", "path": str(project / "in"), "after": "delete", "quiet_for": 0}
    project.write("ferrybus.yaml", json.dumps({"transfers": {"t": {"source": source, "routes": routes}}}))


def test_routes_and_their_source_share_the_login_of_a_connection(new_world):
    world = new_world("sftp>sftp")
    server = {key: value for key, value in world.source.settings.items() if key != "path"}
    routes = {"erp": route({"xpath": "/Order"}, "Upper", connection="bank"), "copy": route(connection="bank")}
    config = json.loads(reroute(world, routes, top={"connections": {"bank": server}}).config.read_text())
    config["transfers"]["job"]["source"] = {
        "connection": "bank",
        "path": str(world.source.path),
        "after": "delete",
        "quiet_for": 0,
    }
    world.config.write_text(json.dumps(config))
    assert len(set(support.load_config(world.config).transfer("job").connections)) == 1
    world.will_produce("a", ORDER)
    world.will_produce("b", NOTE)
    world.drain()
    world.assert_each_arrived_once([("erp/a", ORDER.upper()), ("copy/a", ORDER), ("copy/b", NOTE)])


def test_a_watch_sends_each_new_file_along_its_routes(world):
    reroute(world, {"erp": route({"xpath": "/Order"}, "Upper"), "rest": route("otherwise")}, continuous=True)
    with watched(world):
        for content in (ORDER, NOTE):
            world.source.put("same", content)
            until(lambda: not world.source.names())
    assert world.destination.files() == {"erp/same": ORDER.upper(), "rest/same": NOTE}


def test_a_routes_sequence_is_carried_on_after_a_restore(project):
    configure(project, erp=route(name="%Sequence%-*"))
    project.write("in/a")
    project.ferrybus("run", "t")
    archive = project.ferrybus("backup", "--json").json[0]["path"]
    advice = project.ferrybus("restore", archive, "--to", "restored", "--sequence", "t/erp=5").out
    assert "%Sequence% of t/erp is at 5" in advice
    for command in ("resume", "run"):
        project.ferrybus(command, "t", "-c", "restored/ferrybus.yaml")
    project.write("in/b")
    project.ferrybus("run", "t", "-c", "restored/ferrybus.yaml")
    assert project.names("erp") == ["1-a", "6-b"]


def test_a_drill_takes_one_route_at_a_time(project):
    configure(project, erp=route(), wms=route())
    assert "Give --route with one of: erp, wms" in project.ferrybus("drill", "t", "--path", "scratch").err


@pytest.mark.slow
def test_a_step_that_kills_the_process_keeps_the_file_from_no_other_route(project):
    project.write("plugins/crash.py", CRASH)
    configure(
        project, bad=route(None, {"type": "crash:Crash"}), plain=route(), packed=route(None, {"type": "gzip"})
    )
    project.write("in/a")
    assert [project.start("run", "t").wait() for _ in range(4)] == [9, 9, 9, 1]
    assert (project.names("plain"), project.names("packed"), project.names("in")) == (["a"], ["a.gz"], ["a"])
    assert "only this file was in its steps" in project.ferrybus("status").out
