"""With a connection string in FERRYBUS_TEST_SERVICEBUS, these run on that namespace and not on the stand-in."""

import os
import uuid
from datetime import timedelta

import pytest

from ferrybus.endpoints.queue_conformance import QueueEndpointConformance
from ferrybus.endpoints.servicebus import ServiceBusEndpoint, ServiceBusSettings
from tests.support.broker import Broker

REAL = "FERRYBUS_TEST_SERVICEBUS"


class Namespace:
    """Makes queues in a real namespace, and deletes them."""

    def __enter__(self):
        from azure.servicebus.management import ServiceBusAdministrationClient

        self.admin = ServiceBusAdministrationClient.from_connection_string(os.environ[REAL])
        self.queues = []
        return self

    def __exit__(self, *_):
        with self.admin:
            for name in self.queues:
                self.admin.delete_queue(name)

    def create_queue(self, name, sessions, duplicate_window):
        self.admin.create_queue(
            name,
            requires_session=sessions,
            requires_duplicate_detection=True,
            duplicate_detection_history_time_window=timedelta(seconds=duplicate_window),
        )
        self.queues.append(name)

    def settings(self, **more):
        return {"connection_string": f"${{{REAL}}}", **more}


@pytest.fixture(scope="module")
def on_new_queue(tmp_path_factory):
    folder = tmp_path_factory.mktemp("broker")
    with Namespace() if os.environ.get(REAL) else Broker(folder) as broker:

        def make(sessions):
            name = f"ferrybus-test-{uuid.uuid4().hex}"
            broker.create_queue(name, sessions=sessions, duplicate_window=600)
            values = broker.settings(queue=name, sessions=sessions, duplicate_window="10m")
            return ServiceBusEndpoint(ServiceBusSettings.parse(values, folder))

        yield make


class TestServiceBus(QueueEndpointConformance):
    @pytest.fixture
    def endpoint(self, on_new_queue):
        return on_new_queue(sessions=False)

    @pytest.fixture
    def session_endpoint(self, on_new_queue):
        return on_new_queue(sessions=True)
