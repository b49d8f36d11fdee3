"""Nodes that differ: in capabilities, roles, configuration and health."""

import os
import signal

import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.routines import controls
from ferrybus.routines.records import open_runs
from ferrybus.service.cluster.backlog import queue_depth
from tests.support.cluster import Cluster

CONFIG = """
failover_after: 2s
service: {tasks_at_once: 1}
addins:
  audit: {type: jsonl, path: audit.jsonl}
routines:
  one: {tasks: {wait: {type: shell, command: [sh, wait.sh]}}}
  two: {tasks: {wait: {type: shell, command: [sh, wait.sh]}}}
  outside: {needs: DMZ, tasks: {act: {type: shell, command: ["true"]}}}
"""
NEWER = CONFIG + '  new: {tasks: {act: {type: shell, command: ["true"]}}}\n'


@pytest.fixture
def cluster(postgres, tmp_path):
    """`old` leads."""
    (tmp_path / "wait.sh").write_text("until [ -e go ]; do sleep 0.05; done")
    with Cluster(tmp_path, postgres, CONFIG) as cluster:
        cluster.write("newer.yaml", NEWER)
        cluster.add("old", "--without", "addins")
        cluster.wait_for_all()
        yield cluster


def add_new(cluster):
    """Only `new` runs addins, has dmz and knows the routine `new`."""
    node = cluster.add("new", "--capability", "dmz", config="newer.yaml")
    cluster.wait_for_all()
    return node


def finished(cluster, routine):
    return cluster.wait_until(lambda: cluster.events("routine.finished", routine=routine), "end of the run")[
        -1
    ]


def test_a_run_waits_and_is_reported_once_until_a_node_has_what_it_needs(cluster):
    cluster.ask(controls.queue, "outside", "tester")
    cluster.ask(controls.queue, "new", "tester")
    cluster.wait_until(lambda: cluster.events("routine.unplaced"), "report")
    assert cluster.ask(queue_depth, load_config(cluster.folder / "ferrybus.yaml")) == 2
    node = add_new(cluster)
    assert finished(cluster, "outside").data["state"] == "succeeded"
    assert (
        f"process {node.process.pid} "
        in cluster.events("routine.started", routine="outside")[0].data["executor"]
    )
    cluster.wait_until(lambda: cluster.events("routine.placed"), "all-clear")
    assert [each.level for each in cluster.events("routine.unplaced")] == ["error"]

    # A routine that the leader does not know is done by a node that does.
    assert finished(cluster, "new").data["state"] == "succeeded"
    assert cluster.leader().name == "old"

    # A role that the leader lacks falls to another node.
    audit = cluster.folder / "audit.jsonl"
    assert cluster.wait_until(lambda: audit.exists() and "routine.finished" in audit.read_text(), "audit")


@pytest.mark.slow
def test_a_second_node_runs_what_the_first_has_no_room_for_and_slow_runs_pile_up_no_jobs(cluster):
    add_new(cluster)
    for name in ("one", "one", "one", "two"):
        cluster.ask(controls.queue, name, "tester")

    def started():
        return [each for name in ("one", "two") for each in cluster.events("routine.started", routine=name)]

    cluster.wait_until(lambda: len(started()) == 2, "two runs at once")
    assert len({each.data["executor"] for each in started()}) == 2
    jobs = "SELECT count(*) FROM ferrybus.procrastinate_jobs WHERE args->>'routine' IN ('one', 'two')"
    assert cluster.server.query(cluster.database, jobs) == [(2,)]
    (cluster.folder / "go").touch()
    cluster.wait_until(lambda: not cluster.ask(open_runs), "end of the runs")
    leftovers = "SELECT count(*) FROM ferrybus.procrastinate_events"
    cluster.wait_until(lambda: cluster.server.query(cluster.database, leftovers) == [(0,)], "empty queue")


@pytest.mark.slow
def test_a_leader_that_keeps_losing_the_parent_of_its_workers_hands_over(cluster):
    add_new(cluster)
    killed = set()

    def new_parents():
        return {each["pid"] for each in cluster.reports()["old"].workers if each["kind"] == "parent"} - killed

    for _ in range(3):
        assert cluster.leader().name == "old"
        (parent,) = cluster.wait_until(new_parents, "parent")
        os.kill(parent, signal.SIGKILL)
        killed.add(parent)
    cluster.wait_until(lambda: cluster.leader() is cluster.nodes["new"], "successor")
    # A node reports that it leads a moment before it writes the event.
    cluster.wait_until(lambda: len(cluster.events("leader.changed")) >= 2, "event")
    assert "keeps losing its workers" in cluster.events("leader.resigned")[0].message

    # A leader that is stopped hands over even to a node that ails.
    assert cluster.nodes["new"].stop() == 0
    cluster.wait_until(lambda: cluster.leader() is cluster.nodes["old"], "successor")
    cluster.wait_until(lambda: len(cluster.events("leader.changed")) >= 3, "event")
    assert [each.data["lost"] for each in cluster.events("leader.changed")] == [None] * 3
