from functools import partial

import pytest

from ferrybus.bus.postgres.store import PostgresStore
from tests.bus.store_suite import LogStoreSuite
from tests.support.postgres import Postgres

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def server():
    with Postgres() as started:
        yield started


@pytest.fixture
def url(server):
    server.query("postgres", "DROP SCHEMA IF EXISTS ferrybus CASCADE")
    return server.url("postgres") + "?sslmode=disable"


class TestPostgres(LogStoreSuite):
    @pytest.fixture
    def connect(self, url):
        return partial(PostgresStore.open, url)
