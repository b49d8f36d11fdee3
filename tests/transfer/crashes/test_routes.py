"""Kills and faults at every step of a transfer with routes, also when the routes are then edited."""

import itertools

import pytest

from tests.support.victim import KILLED
from tests.transfer.route_scenarios import (
    ORDER,
    appended_by_route,
    mixed_inbox,
    reroute,
    route,
    set_by_route,
    straight_on,
    streamed,
)
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step


@pytest.mark.slow
@pytest.mark.parametrize("scenario", [mixed_inbox, straight_on, set_by_route, appended_by_route])
def test_a_kill_at_any_step_gives_each_route_each_file_once(nursery, new_world, scenario):
    kill_at_each_step(nursery, new_world, scenario)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "fault"), [(straight_on, "refused"), (mixed_inbox, "reply_lost"), (streamed, "request_lost")]
)
def test_a_fault_at_any_step_gives_each_route_each_file_once(new_world, scenario, fault):
    fail_each_operation(new_world, scenario, fault)


@pytest.mark.slow
def test_a_kill_at_any_step_and_then_an_edit_doubles_nothing_and_strands_nothing(nursery, new_world):
    """The edit reorders the routes, renames one, changes another's condition and adds a third."""
    before = {"erp": route({"xpath": "/Order"}, "Upper"), "wms": route({"match": "a"})}
    after = {
        "new": route(),
        "wms": route({"match": "b"}),
        "sap": route({"xpath": "/Order"}, "Upper", folder="erp"),
    }
    as_before, as_after = (
        [("erp/a", ORDER.upper()), ("wms/a", ORDER)],
        [("erp/a", ORDER.upper()), ("new/a", ORDER)],
    )
    endings = set()
    for step in itertools.count(1):
        world = reroute(new_world(), before)
        world.will_produce("a", ORDER)
        world.eager_receiver = True
        if nursery.run(world, step) != KILLED:
            break
        had_begun = bool(world.events("file.staged"))
        reroute(world, after).drain()
        if concerns := world.concerns():
            assert "it is owed to 'erp', which is no longer configured" in concerns[0].detail
            reroute(world, {name.replace("sap", "erp"): each for name, each in after.items()}).drain()
        endings.add((had_begun, bool(concerns)))
        world.assert_each_arrived_once(as_before if had_begun else as_after)
    assert endings == {(False, False), (True, False), (True, True)}
