"""How long files stand still when the leader goes, with default settings, three nodes and a real PostgreSQL.

Run it from the repository's root: python -m benchmarks.failover [FAULT ...]

The faults are killed, stopped, frozen and "cut off". By default, all but stopped, which is no failure.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.support.cluster import Cluster, Flow
from tests.support.postgres import Postgres

CONFIG = """
transfers:
  scheduled:
    source: {type: file, path: scheduled/in, after: delete}
    destination: {type: file, path: scheduled/out}
    schedule: {every: 1s}
  continuous:
    source: {type: file, path: continuous/in, after: delete}
    destination: {type: file, path: continuous/out}
    continuous: true
"""


def is_watching(cluster, node):
    report = cluster.reports().get(node.name)
    is_leader = report and report.pid == node.process.pid and report.is_leader
    return is_leader and any(each["kind"] == "continuous" for each in report.workers)


def disturb(cluster, flows, fault):
    """The worst case: the leader does all the work, because the others join after it has taken that up."""
    old = cluster.nodes["a"]
    for node in cluster.nodes.values():
        node.kill()
    old.line.is_cut = False
    old.start()
    now = time.monotonic()
    cluster.wait_until(lambda: is_watching(cluster, old), "watch")
    for name in "bc":
        cluster.nodes[name].start()
    cluster.wait_until(
        lambda: all(max(each.arrived.values(), default=0) > now for each in flows.values()), "flow"
    )
    assert cluster.wait_for_all() is old
    wake, began = None, time.monotonic()
    if fault == "frozen":
        wake = old.freeze()
    elif fault == "cut off":
        old.line.is_cut = True
    else:
        old.kill() if fault == "killed" else old.process.terminate()
    cluster.wait_until(lambda: cluster.leader() not in (old, None), "successor")
    seconds = {"new leader": time.monotonic() - began}
    for name, flow in flows.items():  # a file that was under way already does not count
        cluster.wait_until(lambda flow=flow: flow.has_passed(began), "flow")
        seconds[name] = min(at for file, at in list(flow.arrived.items()) if flow.made[file] > began) - began
    if wake:
        wake()
    return seconds


def main(faults):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        flows = {name: stack.enter_context(Flow(folder / name)) for name in ("scheduled", "continuous")}
        cluster = stack.enter_context(Cluster(folder, stack.enter_context(Postgres(fsync=True)), CONFIG))
        for name in "abc":
            cluster.add(name)
        for fault in faults:
            seconds = disturb(cluster, flows, fault)
            print(
                f"{fault}: " + ", ".join(f"{name} {each:.1f} s" for name, each in seconds.items()), flush=True
            )
        for name, flow in flows.items():
            flow.stop_producing()
            cluster.wait_until(lambda flow=flow: flow.is_drained, "last file")
            print(
                f"{name}: {len(flow.made)} files made, {flow.taken.total()} taken, {len(flow.damaged)} damaged"
            )


if __name__ == "__main__":
    if not set(sys.argv[1:]) <= {"killed", "stopped", "frozen", "cut off"}:
        sys.exit(__doc__)
    main(sys.argv[1:] or ["killed", "frozen", "cut off"])
