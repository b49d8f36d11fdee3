import pytest
from hypothesis import settings

from tests.support.project import project  # noqa: F401

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")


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
