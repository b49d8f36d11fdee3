"""Sweeps that any route can be put through. `make_world()` gives a fresh world for each point."""

import itertools
from contextlib import suppress

from ferrybus.bus.content import ContentError
from ferrybus.bus.store import LogError
from ferrybus.endpoints import EndpointError, Passing
from tests.support.victim import KILLED

FAULTS = {
    "refused": (("before", "during"), EndpointError),
    "request_lost": (("before", "during"), Passing),
    "reply_lost": (("after",), Passing),
}


def kill_at_each_step(nursery, make_world, scenario, exit_code=0):
    """A real process is killed after each durable act in turn, until a run gets to its end."""
    for step in itertools.count(1):
        world = make_world()
        check = scenario(world)
        outcome = nursery.run(world, step)
        assert outcome in (KILLED, exit_code), world.account()
        world.drain()
        check()
        if outcome != KILLED:
            break
    assert step > 8


def fail_each_operation(make_world, scenario, fault):
    for number in itertools.count(1):
        world = make_world()
        check = scenario(world)
        callback = _nth_fault(number, *FAULTS[fault])
        with suppress(LogError):
            world.run(callback)
        (world.root / "last-moment").write_text(str(callback.moment))
        world.drain()
        check()
        if callback.moment is None:
            break
    assert number > 8


def _nth_fault(number, whens, error_class):
    def callback(moment):
        if moment.when in whens and next(counter) == number:
            callback.moment = moment
            own = {"commit": LogError, "put": ContentError, "release": ContentError}
            raise own.get(moment.verb, error_class)(f"fault at {moment}")

    counter = itertools.count(1)
    callback.moment = None
    return callback
