"""A Kafka cluster for tests: librdkafka's mock, or the real brokers that FERRYBUS_TEST_KAFKA names as host:port."""

import ctypes
import json
import os
import uuid
from contextlib import contextmanager
from pathlib import Path

import confluent_kafka
import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from tests.support.servers import wait_until

PRODUCE, INIT_PRODUCER_ID = 0, 22  # API keys


class Cluster:
    def __init__(self, servers, session_timeout):
        self.servers = servers
        self.session_timeout = session_timeout
        self._options = {"bootstrap.servers": servers, "log_level": 0}

    def url(self, topic, options=""):
        return f"kafka://{self.servers}/{topic}{options and '?'}{options}"

    def new_topic(self, partitions=4):
        name = f"ferrybus-test-{uuid.uuid4().hex[:12]}"
        self._create(name, partitions)
        return name

    def put(self, topic, bodies, partition=0, **options):
        """As any other program would."""
        failures = []
        producer = confluent_kafka.Producer(self._options | {"message.max.bytes": 10**7} | options)
        for body in bodies:
            producer.produce(
                topic, body, partition=partition, on_delivery=lambda e, _: e and failures.append(e)
            )
        assert (producer.flush(30), failures) == (0, [])

    def messages(self, topic):
        """All that the topic holds, each partition's in order."""
        found = []
        with self._consumer("reader", topic) as (consumer, partitions):
            count = sum(consumer.get_watermark_offsets(partition)[1] for partition in partitions)
            consumer.assign(partitions)
            wait_until(lambda: found.extend(consumer.consume(1000, 0.02)) or len(found) >= count, "messages")
        return found

    def lag(self, topic, group):
        """How many messages the group has not committed."""
        with self._consumer(group, topic) as (consumer, partitions):
            return sum(
                consumer.get_watermark_offsets(partition)[1] - max(partition.offset, 0)
                for partition in consumer.committed(partitions, 10)
            )

    @contextmanager
    def _consumer(self, group, topic):
        options = {"group.id": group, "enable.auto.commit": False, "fetch.wait.max.ms": 10}
        consumer = confluent_kafka.Consumer(self._options | options)
        try:
            numbers = consumer.list_topics(topic, 10).topics[topic].partitions
            start = confluent_kafka.OFFSET_BEGINNING
            yield consumer, [confluent_kafka.TopicPartition(topic, number, start) for number in numbers]
        finally:
            consumer.close()


class RealCluster(Cluster):
    def __init__(self, servers):
        super().__init__(servers, "6s")  # the least that a broker allows by default

    def _create(self, name, partitions):
        admin = AdminClient(self._options)
        topic = NewTopic(name, partitions, config={"max.message.bytes": str(10**7)})
        admin.create_topics([topic])[name].result()
        wait_until(lambda: name in admin.list_topics(timeout=10).topics, "the topic")

    def close(self):
        pass

    def __getattr__(self, name):
        pytest.skip("only the mock cluster can be made to fail")


class MockCluster(Cluster):
    """One broker on loopback, in a thread of this process. Python has no binding for its controls."""

    def __init__(self):
        # The extension's handle also finds the symbols of the librdkafka that it is linked to.
        self._library = ctypes.CDLL(str(Path(confluent_kafka.cimpl.__file__)))
        settings = self._call("conf_new")
        self._call("conf_set", settings, b"log_level", b"0", None, 0)
        self._client = self._call("new", 0, settings, None, 0)
        self._mock = self._call("mock_cluster_new", self._client, 1)
        self._call("mock_group_initial_rebalance_delay_ms", self._mock, 0)
        super().__init__(ctypes.string_at(self._call("mock_cluster_bootstraps", self._mock)).decode(), "2s")

    def close(self):
        self._call("mock_cluster_destroy", self._mock)
        self._call("destroy", self._client)

    @contextmanager
    def outage(self):
        self._call("mock_broker_set_down", self._mock, 1)
        try:
            yield
        finally:
            self._call("mock_broker_set_up", self._mock, 1)

    def refuse_next(self, api_key, *error_codes):
        self._call(
            "mock_push_request_errors", self._mock, api_key, ctypes.c_size_t(len(error_codes)), *error_codes
        )

    def _create(self, name, partitions):
        self._call("mock_topic_create", self._mock, name.encode(), partitions, 1)

    def _call(self, name, *arguments):
        function = getattr(self._library, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))


def new_cluster():
    real = os.environ.get("FERRYBUS_TEST_KAFKA")
    return RealCluster(real) if real else MockCluster()


def fill(cluster, topic, numbers, each=5):
    """One writer to each of four partitions. An event's source names its writer, and its message is its number."""
    for partition in range(4):
        events = [wire.client_event(str(n), source=f"writer{partition}") for n in numbers]
        cluster.put(
            topic, [wire.encode(events[n : n + each]) for n in range(0, len(events), each)], partition
        )


def by_writer(rows):
    numbers = {f"writer{partition}": [] for partition in range(4)}
    for row in rows:
        numbers.get(row["source"], []).append(row["message"])
    return numbers


def filled(numbers):
    """What `by_writer` gives after `fill`."""
    return {f"writer{partition}": [str(n) for n in numbers] for partition in range(4)}


def lines_of(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def reasons(letters):
    return [dict(letter.headers())["ferrybus-reason"].decode() for letter in letters]


BAD_MESSAGES = {
    b"{not json": "not JSON",
    None: "JSON object",
    wire.encode([Event(type="file.delivered", message="forged")]): "event of the engine",
    b"x" * 4_500_000: "4,500,000 bytes",  # more than one fetch asks for
}
"""Each with a part of the reason for refusing it."""
