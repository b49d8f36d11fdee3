"""A pause holds on every node."""

import pytest

from ferrybus.routines import controls
from tests.support.cluster import Cluster

CONFIG = """
failover_after: 2s
routines:
  slow: {tasks: {wait: {type: shell, command: [sh, wait.sh]}}}
  other: {tasks: {act: {type: shell, command: ["true"]}}}
"""


@pytest.mark.slow
def test_no_node_starts_a_queued_run_until_the_pause_ends(postgres, tmp_path):
    (tmp_path / "wait.sh").write_text("until [ -e go ]; do sleep 0.05; done")
    with Cluster(tmp_path, postgres, CONFIG) as cluster:

        def wait_for(kind, routine, number=1):
            cluster.wait_until(lambda: len(cluster.events(kind, routine=routine)) == number, kind)

        for name in "ab":
            cluster.add(name)
        for _ in range(2):
            cluster.ask(controls.queue, "slow", "tester")
        wait_for("task.started", "slow")
        cluster.ask(controls.pause, "slow", "tester")
        (tmp_path / "go").touch()
        wait_for("routine.finished", "slow")
        for number in (1, 2):  # the scheduler has looked at the queued runs since
            cluster.ask(controls.queue, "other", "tester")
            wait_for("routine.finished", "other", number)
        assert len(cluster.events("routine.started", routine="slow")) == 1
        cluster.ask(controls.resume, "slow", "tester")
        wait_for("routine.finished", "slow", 2)
