import pytest

from tests.support import daemons


@pytest.fixture(scope="module", params=daemons.ALL, ids=lambda kind: kind.__name__)
def server(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("server")) as server:
        yield server
