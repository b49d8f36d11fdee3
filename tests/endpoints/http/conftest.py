import itertools

import pytest

from ferrybus.transfer import retries
from tests.support.api import Api
from tests.support.world import Folder, World


@pytest.fixture(scope="package")
def _api(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("api")) as api:
        yield api


@pytest.fixture
def api(_api, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0)
    _api.reset()
    return _api


@pytest.fixture
def sending(api, tmp_path):
    """Makes a world that sends to the API."""
    numbers = itertools.count()
    return lambda **settings: World(
        tmp_path / str(next(numbers)), Folder, lambda path: api.inbox(path, **settings)
    )
