"""Each operation of an endpoint and of the log fails in turn."""

import pytest

from tests.transfer import scenarios
from tests.transfer.scenarios import name_of
from tests.transfer.sweeps import FAULTS, fail_each_operation

CASES = [("file>file", scenario, fault) for scenario in scenarios.ALL for fault in FAULTS] + [
    ("sftp>sftp", scenarios.plain, "reply_lost"),
    ("file>sftp -P posix-rename", scenarios.overwrite, "reply_lost"),
    ("file>sftp -P posix-rename", scenarios.overwrite, "refused"),
]


@pytest.mark.slow_except("file>file-plain-reply_lost")
@pytest.mark.parametrize(("route", "scenario", "fault"), CASES, ids=name_of)
def test_a_fault_at_any_operation_loses_and_doubles_nothing(new_world, route, scenario, fault):
    fail_each_operation(lambda: new_world(route), scenario, fault)
