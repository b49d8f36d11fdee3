"""Kills and faults on the way to an API behind nginx, and from a URL on it."""

import uuid
from collections import Counter

import pytest

from tests.support.api import Api, Inbox
from tests.support.world import Folder
from tests.transfer import scenarios
from tests.transfer.scenarios import PAYMENT
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with Api(tmp_path_factory.mktemp("api")) as api:
        yield api


def to_an_idempotent_api(api):
    return (Folder, lambda path: api.inbox(path, idempotent=True)), scenarios.plain


def to_any_api(api):
    def scenario(world):
        world.will_produce("a.txt", PAYMENT)

        def check():
            if world.concerns():  # a person asks the receiver
                world.resolve("delivered" if world.received() else "resend")
                world.drain()
            world.assert_each_arrived_once()

        return check

    return (Folder, api.inbox), scenario


def from_a_url(api):
    name = f"{uuid.uuid4()}.csv"
    (api.files / name).write_bytes(PAYMENT)

    def scenario(world):
        world.eager_receiver = True

        def check():
            world.drain()
            assert world.received() == Counter([(name, PAYMENT)]), world.account()
            world.assert_tidy()

        return check

    return (lambda path: Inbox(path, api.settings(f"/dav/{name}")), Folder), scenario


WAYS = [to_an_idempotent_api, to_any_api, from_a_url]


@pytest.mark.parametrize("way", WAYS)
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, new_world, api, way):
    ends, scenario = way(api)
    kill_at_each_step(nursery, lambda: new_world(ends), scenario)


@pytest.mark.parametrize("way", WAYS)
def test_a_lost_reply_to_any_operation_loses_and_doubles_nothing(new_world, api, way):
    ends, scenario = way(api)
    fail_each_operation(lambda: new_world(ends), scenario, "reply_lost")
