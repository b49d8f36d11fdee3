from contextlib import closing

import pytest

from tests.support.kafka import new_cluster


@pytest.fixture
def kafka():
    with closing(new_cluster()) as cluster:
        yield cluster
