import pytest

from tests.support.postgres import Postgres
from tests.support.project import project  # noqa: F401


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server
