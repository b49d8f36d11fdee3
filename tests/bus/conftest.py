import pytest

pytest.register_assert_rewrite("tests.bus.store_suite")
