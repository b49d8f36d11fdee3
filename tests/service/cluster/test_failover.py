"""Three nodes behind nginx, under a steady flow of files. The tests share them, and each leaves all three serving."""

import json
import os
import re
import subprocess
import time
from collections import Counter
from contextlib import ExitStack

import httpx
import pytest

from ferrybus.bus.events import Event
from ferrybus.routines import controls
from tests.support.cluster import Cluster, Flow
from tests.support.console import PASSWORD, ensure_user
from tests.support.nginx import nginx
from tests.support.project import COMMAND
from tests.support.servers import free_port
from tests.support.smtp import MailServer

CONFIG = """
failover_after: 4s
service: {leaders: [a, b, c]}
console: {url: "https://127.0.0.1:%(port)s", trusted_proxies: 127.0.0.1}
smtp: %(smtp)s
monitors:
  alerts: {filter: Source = "drill", to: ops@example.com, least_interval: 1s}
transfers:
  polled:
    source: {type: file, path: polled/in, after: delete, quiet_for: 0}
    destination: {type: file, path: polled/out}
    schedule: {every: 1s}
  watched:
    source: {type: file, path: watched/in, after: delete, quiet_for: 0}
    destination: {type: file, path: watched/out}
    continuous: true
routines:
  outside: {needs: dmz, tasks: {act: {type: shell, command: [touch, was-here]}}}
  tick:
    schedule: {every: 1s}
    tasks:
      note: {type: "ticks:Note", in_core: true}
"""
TICKS = """
from ferrybus.routines.tasks import Task

class Note(Task):
    def execute(self, context):
        with open("ticks", "a") as file:
            file.write(f"{context.due}\\n")
"""


class Farm:
    def __init__(self, cluster, flows, mail, browser):
        self.cluster, self.flows, self.mail, self.browser, self.alerts = cluster, flows, mail, browser, []

    def log_in(self):
        self.cluster.ask(ensure_user, "ada", "admin")
        form = self.cluster.wait_until(
            lambda: (got := self.browser.get("/login")).is_success and got, "console"
        )
        csrf = re.search(r'name="csrf" content="([^"]+)"', form.text)[1]
        credentials = {"name": "ada", "password": PASSWORD}
        self.browser.post("/api/login", json=credentials, headers={"X-CSRF-Token": csrf}).raise_for_status()

    def alert(self):
        self.alerts.append(text := f"alert-{chr(ord('a') + len(self.alerts)) * 3}")
        event = Event(type="log.message", level="error", source="drill", message=text)
        self.cluster.ask(lambda log: log.append([event]))

    def successor_of(self, old):
        return self.cluster.wait_until(lambda: (new := self.cluster.leader()) is not old and new, "successor")

    def answers(self, node, path):
        try:
            return httpx.get(f"http://127.0.0.1:{node.port}{path}", trust_env=False, timeout=10).status_code
        except httpx.TransportError:
            return None

    def ticks(self):
        path = self.cluster.folder / "ticks"
        return path.read_text().splitlines() if path.exists() else []

    def wait_for_work(self):
        now, ticks, wait_until = time.monotonic(), len(self.ticks()), self.cluster.wait_until
        wait_until(lambda: all(flow.has_passed(now) for flow in self.flows), "flow")
        wait_until(lambda: len(self.ticks()) > ticks, "tick")

    def check(self):
        self.cluster.wait_for_all()
        self.wait_for_work()
        self.cluster.wait_until(
            lambda: all(any(text in mail.text for mail in self.mail.mails) for text in self.alerts), "alert"
        )
        assert self.browser.get("/api/system").status_code == 200
        assert max(Counter(self.ticks()).values()) == 1
        for flow in self.flows:
            assert set(flow.taken.values()) == {1}
            assert not flow.damaged


@pytest.fixture(scope="module")
def farm(postgres, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("farm"), free_port()
    (folder / "plugins").mkdir()
    (folder / "plugins/ticks.py").write_text(TICKS)
    with ExitStack() as stack:
        stack.callback((mail := MailServer(folder).start()).stop)
        flows = [stack.enter_context(Flow(folder / name)) for name in ("polled", "watched")]
        config = CONFIG % {"port": port, "smtp": json.dumps(mail.settings)}
        cluster = stack.enter_context(Cluster(folder, postgres, config, consoles=True))
        ports = [cluster.add(name).port for name in "abc"]
        cluster.wait_for_all()
        farm = Farm(cluster, flows, mail, stack.enter_context(nginx(folder / "nginx", port, ports)))
        farm.log_in()
        farm.wait_for_work()
        yield farm
        assert_each_file_has_arrived_once_and_the_log_is_sound(farm)


def assert_each_file_has_arrived_once_and_the_log_is_sound(farm):
    """It stops the nodes, so it comes after whichever tests have run."""
    cluster = farm.cluster
    for flow in farm.flows:
        flow.stop_producing()
    cluster.wait_until(lambda: all(flow.is_drained for flow in farm.flows), "last file")
    for node in cluster.nodes.values():
        node.process.terminate()
    assert [node.process.wait(60) for node in cluster.nodes.values()] == [0, 0, 0]
    for flow in farm.flows:
        assert flow.taken == Counter(flow.made.keys())
    assert not cluster.events("file.in_doubt")
    assert (
        max(Counter(each.data["due"] for each in cluster.events("routine.started", routine="tick")).values())
        == 1
    )
    verdict = subprocess.run([COMMAND, "verify"], cwd=cluster.folder, capture_output=True, text=True)
    assert verdict.returncode == 0, verdict.stdout + verdict.stderr
    assert not any("Traceback" in node.output.read_text() for node in cluster.nodes.values())
    assert (
        cluster.server.query(cluster.database, "SELECT count(*) FROM ferrybus.procrastinate_jobs")[0][0] <= 3
    )


@pytest.mark.slow
def test_a_gateway_behind_nginx_gets_what_no_node_can_do(farm, tmp_path):
    cluster = farm.cluster
    make = [COMMAND, "token", "create", "edge", "--gateway", "--capability", "dmz"]
    token = subprocess.run(
        make, cwd=cluster.folder, capture_output=True, text=True, check=True
    ).stdout.strip()
    cluster.ask(controls.queue, "outside", "tester")
    options = ["--server", str(farm.browser.base_url), "--ca-file", cluster.folder / "nginx/authority.pem"]
    environment = {"PATH": os.environ["PATH"], "FERRYBUS_TOKEN": token}
    with subprocess.Popen([COMMAND, "worker", *options], cwd=tmp_path, env=environment) as gateway:
        try:
            (end,) = cluster.wait_until(lambda: cluster.events("routine.finished", routine="outside"), "run")
        finally:
            gateway.kill()
    assert end.data["state"] == "succeeded", end.message
    assert (tmp_path / "was-here").exists()
    assert '<td class="name">edge</td>' in farm.browser.get("/system").text


@pytest.mark.slow
def test_a_killed_leader_is_replaced_and_does_not_unseat_its_successor(farm):
    old = farm.cluster.leader()
    farm.alert()
    old.kill()
    farm.alert()
    new = farm.successor_of(old)
    assert [farm.browser.get("/api/system").status_code for _ in range(4)] == [200] * 4
    farm.wait_for_work()
    old.start()
    farm.check()
    assert farm.cluster.events("leader.changed")[-1].data == {"lost": old.name}
    leading = [node for node in farm.cluster.nodes.values() if farm.answers(node, "/health/leader") == 200]
    assert leading == [new]
    assert farm.browser.get("/system").text.count(">leader<") == 1
    assert "\nferrybus_queue_depth " in farm.browser.get("/metrics").text


@pytest.mark.slow
def test_a_leader_that_wakes_after_the_takeover_harms_nothing(farm):
    old = farm.cluster.leader()
    farm.alert()
    wake = old.freeze()
    farm.alert()
    new = farm.successor_of(old)
    farm.wait_for_work()
    wake()
    assert farm.answers(old, "/health/leader") == 503
    farm.check()
    assert old.process.poll() is None
    assert farm.cluster.events("leader.changed")[-1].headers["node"] != old.name
    assert new is not old


@pytest.mark.slow
def test_a_leader_that_is_cut_off_is_replaced_and_comes_back_by_itself(farm):
    old = farm.cluster.leader()
    farm.alert()
    old.line.is_cut = True
    try:
        farm.alert()
        assert farm.answers(old, "/health/leader") == 503
        farm.successor_of(old)
        farm.wait_for_work()
    finally:
        old.line.is_cut = False
    farm.check()


@pytest.mark.slow
def test_all_nodes_outlast_a_crash_of_postgresql(farm):
    farm.alert()
    farm.cluster.server.stop(crash=True)
    try:
        for _ in range(2):  # which together take longer than failover_after
            assert farm.answers(farm.cluster.nodes["a"], "/health") == 503
    finally:
        farm.cluster.server.start()
    farm.alert()
    farm.check()
