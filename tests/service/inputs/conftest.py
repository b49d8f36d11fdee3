import json
from contextlib import closing

import pytest

from tests.support.kafka import new_cluster


@pytest.fixture
def kafka():
    with closing(new_cluster()) as cluster:
        yield cluster


@pytest.fixture
def topic(kafka):
    return kafka.new_topic()


@pytest.fixture
def dead(kafka):
    return kafka.new_topic(partitions=1)


@pytest.fixture
def configure(project, kafka, topic, dead):
    """The input `in` on `topic`, and the addin `out` if one is given."""

    def write(addin=None, **keys):
        own = {
            "type": "kafka",
            "url": kafka.url(topic, "timeout=2s"),
            "group": topic,
            "dead_letter_topic": dead,
            "session_timeout": kafka.session_timeout,
        }
        own = {key: value for key, value in (own | keys).items() if value is not None}
        project.write(
            "ferrybus.yaml", json.dumps({"inputs": {"in": own}, "addins": {"out": addin} if addin else {}})
        )

    return write
