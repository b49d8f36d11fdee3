"""The leader serves the mailboxes."""

import json
import socket

import pytest

from tests.support.cluster import Cluster
from tests.support.mailboxes import Site
from tests.support.sshd import make_key


@pytest.mark.slow
def test_the_next_leader_serves_with_the_same_host_key(postgres, tmp_path):
    make_key(tmp_path / "host")
    site = Site(tmp_path, {"north": {}}, mailboxes={"host_keys": "host"})
    config = f"failover_after: 2s\nmailboxes: {json.dumps(site.config['mailboxes'])}\n"

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", site.https_port)) == 0

    with Cluster(tmp_path, postgres, config) as cluster:
        for name in "ab":
            cluster.add(name)
        cluster.wait_for_all()
        for name in ("first", "second"):
            leader = cluster.wait_until(lambda: is_listening() and cluster.leader(), "listener")
            assert site.sftp("north", f"put host.pub /in/{name}").returncode == 0
            leader.kill()
        assert [each.data["name"] for each in cluster.events("mailbox.uploaded")] == ["first", "second"]
        assert cluster.events("mailbox.failing") == []
    assert site.names("north/in") == ["first", "second"]
