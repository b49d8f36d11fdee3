"""Replies on several nodes, each of which matches them."""

from collections import Counter

import pytest

from tests.support.cluster import Cluster

CONFIG = r"""
failover_after: 2s
transfers:
  pay:
    continuous: true
    source: {type: file, path: out, after: delete, quiet_for: 0}
    steps: [{type: extract, values: {id: {name: '^(\d+)'}}}]
    destination: {type: file, path: bank}
    reply: {from: acks, key: id, accepted_if: {match: "*.yes"}, refused_if: {match: "*.no"}, within: 3s}
  acks:
    continuous: true
    source: {type: file, path: acks, after: delete, quiet_for: 0}
    steps: [{type: extract, values: {id: {name: '^(\d+)'}}}]
    destination: {type: file, path: done}
"""


@pytest.mark.slow
def test_each_file_is_answered_once_although_the_leader_is_killed(postgres, tmp_path):
    for folder in ("out", "acks", "bank"):
        (tmp_path / folder).mkdir()
    with Cluster(tmp_path, postgres, CONFIG) as cluster:

        def told(*kinds):
            return Counter((each.type, each.headers["file"]) for each in cluster.events(*kinds))

        for name in "ab":
            cluster.add(name)
        cluster.wait_for_all()
        for number in range(41):
            (tmp_path / f"out/{number}").write_text("a payment")
        cluster.wait_until(lambda: len(list(tmp_path.glob("bank/[0-9]*"))) == 41, "deliveries")
        expected = Counter()
        for number in range(40):
            (tmp_path / f"acks/{number}.{'yes' if number % 2 else 'no'}").write_text("an answer")
            expected["reply.accepted" if number % 2 else "reply.refused", str(number)] = 1
            if number == 20:
                cluster.wait_until(lambda: cluster.events("reply.received"), "reply")
                cluster.leader().kill()
        cluster.wait_until(lambda: len(told("reply.accepted", "reply.refused")) == 40, "answers")
        cluster.wait_until(lambda: told("reply.overdue")["reply.overdue", "40"], "overdue file")
        assert told("reply.accepted", "reply.refused", "reply.unmatched") == expected
        assert set(told("reply.overdue").values()) == {1}
