import gc
import sys
from unittest import mock

import pytest
from hypothesis import settings

from tests.support.approvals import treasury  # noqa: F401
from tests.support.project import project  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

SLOW_TIMEOUT = 1200  # the longest needs a minute of one core, and a busy machine gives it far less


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Marks the cases of a `slow_except` test as slow, apart from those that it names."""
    made = yield
    cases = [each for each in made if isinstance(each, pytest.Function)] if isinstance(made, list) else []
    if cases and (mark := cases[0].get_closest_marker("slow_except")):
        unknown = set(mark.args) - {case.callspec.id for case in cases}
        assert not unknown, f"{cases[0].originalname} has no case {unknown}"
        for case in cases:
            if case.callspec.id not in mark.args:
                case.add_marker("slow")
    return made


def pytest_collection_finish(session):
    for item in session.items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.timeout(SLOW_TIMEOUT))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Every process imports all tests. Keep their bytecode, and do not search what they import for garbage."""
    gc.set_threshold(10_000)
    with mock.patch.object(sys, "dont_write_bytecode", False):
        found = yield
    gc.freeze()
    return found


@pytest.fixture
def anyio_backend():
    """Tests marked `anyio` may be coroutines."""
    return "asyncio"


@pytest.fixture(autouse=True, scope="session")
def _console_on_a_free_port():
    """So that no service takes the default address."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRYBUS_LISTEN", "127.0.0.1:0")
        yield
