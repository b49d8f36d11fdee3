"""The crash and fault sweeps, on a real Samba."""

import os
from contextlib import ExitStack

import pytest

from tests.support.samba import Samba
from tests.support.world import Folder
from tests.transfer import scenarios
from tests.transfer.scenarios import name_of
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step


@pytest.fixture
def on_share():
    """The share is the folder that holds all the worlds of a test."""
    with ExitStack() as stack:
        started = []

        def make(path):
            root = path.parents[1]
            if not started:
                started.append(stack.enter_context(Samba(root)))
            return Folder(path, {"type": "smb", "path": os.path.relpath(path, root), **started[0].settings})

        yield make


@pytest.mark.slow
@pytest.mark.parametrize(
    ("as_source", "scenario"), [(True, scenarios.plain), (False, scenarios.append)], ids=name_of
)
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, on_share, as_source, scenario):
    kill_at_each_step(nursery, lambda: new_world((on_share if as_source else Folder, on_share)), scenario)


@pytest.mark.slow
def test_a_lost_reply_at_any_operation_loses_and_doubles_nothing(new_world, on_share):
    fail_each_operation(lambda: new_world((on_share, on_share)), scenarios.plain, "reply_lost")
