"""A gateway inside a cluster, and a node that is lost while another leads."""

import os
import subprocess

import pytest

from ferrybus.service.accounts.tokens import create_gateway_token
from tests.support.cluster import Cluster, Flow
from tests.support.project import COMMAND

CONFIG = """
failover_after: 2s
transfers:
  live:
    needs: dmz
    continuous: true
    source: {type: file, path: in, after: delete, quiet_for: 0}
    destination: {type: file, path: out}
"""


@pytest.mark.slow
def test_a_gateways_continuous_transfer_flows_on_while_a_lost_node_is_reported(postgres, tmp_path):
    with Cluster(tmp_path, postgres, CONFIG, consoles=True) as cluster, Flow(tmp_path / "dmz") as flow:
        leader = cluster.add("a")
        cluster.wait_for_all()
        other = cluster.add("b", "--without", "continuous")
        _, secret = cluster.ask(create_gateway_token, "edge", "tester", ["DMZ"])
        gateway = subprocess.Popen(
            [COMMAND, "worker", "--server", f"http://127.0.0.1:{leader.port}", "--folder", tmp_path / "dmz"],
            env={"PATH": os.environ["PATH"], "FERRYBUS_TOKEN": secret},
        )
        cluster.stack.callback(lambda: gateway.kill() or gateway.wait())
        cluster.wait_until(lambda: flow.arrived and "b" in cluster.reports(), "flow")
        other.kill()
        (lost,) = cluster.wait_until(lambda: cluster.events("node.lost"), "report")
        assert (lost.level, lost.headers) == ("error", {"node": "b"})
        flow.stop_producing()
        cluster.wait_until(lambda: flow.is_drained, "last file")
        assert (set(flow.taken.values()), flow.damaged) == ({1}, [])
        assert {each.headers["gateway"] for each in cluster.events("file.delivered")} == {"edge"}
