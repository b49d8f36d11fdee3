"""The crash and fault sweeps, on moto and Azurite."""

import json
import threading
from datetime import timedelta
from email.utils import format_datetime, parsedate_to_datetime
from functools import partial

import pytest

from tests.support.object_stores import Prefix, meddling, object_store
from tests.support.servers import wait_until
from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT
from tests.transfer.sweeps import fail_each_operation, kill_at_each_step


@pytest.fixture(scope="module", params=["s3", "azure_blob"])
def in_bucket(request, tmp_path_factory):
    with object_store(request.param, tmp_path_factory.mktemp(request.param)) as new_bucket:
        yield partial(Prefix, new_bucket)


def from_a_bucket(world):
    world.will_produce("a.txt", PAYMENT)
    world.eager_receiver = True
    return world.assert_each_arrived_once


def to_a_bucket(world):
    """A doubt is allowed while the object is not there, and a person settles it truthfully."""
    world.will_produce("a.txt", PAYMENT)
    world.eager_receiver = True

    def check():
        if world.concerns():
            assert len(world.events("file.in_doubt")) == 1, world.account()
            assert world.source.names() == ["a.txt"], world.account()
            world.resolve("delivered" if world.received() else "resend")
            world.drain()
        world.assert_each_arrived_once()

    return check


@pytest.fixture(params=["source", "destination"])
def sweep(request, new_world, in_bucket):
    if request.param == "source":
        return lambda: new_world((in_bucket, Folder)), from_a_bucket
    return lambda: new_world((Folder, in_bucket)), to_a_bucket


@pytest.mark.slow
def test_a_kill_at_any_step_loses_and_doubles_nothing(nursery, sweep):
    kill_at_each_step(nursery, *sweep)


@pytest.mark.slow
def test_a_lost_reply_at_any_operation_loses_and_doubles_nothing(sweep):
    fail_each_operation(*sweep, "reply_lost")


@pytest.mark.slow
def test_an_object_that_is_still_there_after_a_kill_is_no_doubt(nursery, new_world, in_bucket):
    world = new_world((Folder, in_bucket))
    world.will_produce("a.txt", PAYMENT)
    nursery.run(world, "after write a.txt")
    assert (world.destination.files(), world.events("file.delivered")) == ({"a.txt": PAYMENT}, [])
    world.run()
    world.let_receiver_act()
    world.assert_each_arrived_once()


@pytest.mark.slow
def test_a_local_file_is_stored_only_once_its_upload_is_in_doubt(nursery, new_world, in_bucket):
    world = new_world((Folder, in_bucket))
    world.source.put("a.txt", PAYMENT)
    nursery.run(world, "after commit file.staged")
    assert world.events("file.planned") == world.events("file.spooled") == []
    assert len(world.run().in_doubt) == 1
    world.source.take("a.txt")
    world.resolve("resend")
    world.run()
    assert world.destination.files() == {"a.txt": PAYMENT}


@pytest.mark.slow
@pytest.mark.parametrize("second", [PAYMENT, OTHER])
def test_the_next_object_of_that_name_survives_a_kill_just_after_the_delete(
    nursery, new_world, in_bucket, second
):
    world = new_world((in_bucket, Folder))
    world.will_produce("a.txt", PAYMENT, second)
    nursery.run(world, "after remove a.txt")
    world.drain()
    world.assert_each_arrived_once()


@pytest.mark.slow
@pytest.mark.parametrize("after", ["delete", {"move_to": "done"}])
def test_an_object_that_is_replaced_as_the_delete_is_on_its_way_goes_too(new_world, in_bucket, after):
    world, newcomers = new_world((in_bucket, Folder)), [OTHER]
    world.source.put("a.txt", PAYMENT)

    def overtake(request):
        if request.command == "DELETE" and newcomers:
            world.source.put("a.txt", newcomers.pop())

    with meddling(world.source.bucket, overtake) as relayed:
        world.configure(source={"url": relayed.settings["url"], "after": after})
        world.run()
        assert (world.destination.take("a.txt"), world.source.files()["a.txt"]) == (PAYMENT, OTHER)
        world.run()
    assert (world.destination.files(), world.source.names(), world.concerns()) == ({"a.txt": OTHER}, [], [])


@pytest.mark.slow
def test_someone_elses_empty_object_is_not_taken_for_our_unfinished_one(nursery, new_world, in_bucket):
    world = new_world((Folder, in_bucket))
    world.will_produce("a.txt", PAYMENT)
    nursery.run(world, "after commit file.staged")
    world.destination.put("a.txt", b"")
    assert (len(world.run().in_doubt), world.destination.files()) == (1, {"a.txt": b""})


@pytest.mark.parametrize(("clock_ahead", "downloads"), [pytest.param(0, 2, marks=pytest.mark.slow), (60, 1)])
def test_an_object_is_fetched_again_only_if_it_was_new_by_the_stores_clock(
    new_world, in_bucket, clock_ahead, downloads
):
    world, requests = new_world((in_bucket, Folder)), []
    world.source.put("a.txt", PAYMENT)
    modified = parsedate_to_datetime(world.source.bucket.headers("in/a.txt")["Last-Modified"])
    now = format_datetime(modified + timedelta(seconds=clock_ahead), usegmt=True)
    with meddling(world.source.bucket, requests.append, date=now) as relayed:
        world.configure(source={"url": relayed.settings["url"]})
        world.run()
    assert (world.destination.files(), world.source.names()) == ({"a.txt": PAYMENT}, [])
    assert sum(each.command == "GET" and each.path.endswith("/a.txt") for each in requests) == downloads


@pytest.mark.parametrize(
    ("files", "size", "begun"),
    [
        pytest.param(40, 10, 32, marks=pytest.mark.slow),
        (12, 100_000, 8),
        pytest.param(2, 17 * 2**20, 1, marks=pytest.mark.slow),
    ],
)
def test_a_kill_leaves_no_file_in_doubt_whose_upload_had_not_begun(project, in_bucket, files, size, begun):
    bucket, under_way, is_over = in_bucket(None).bucket, set(), threading.Event()

    def stall(request):
        if request.command == "PUT" and not is_over.is_set():
            under_way.add(request.path.partition("?")[0])
            is_over.wait(60)
            return 500, "InternalError"
        return None

    for number in range(files):
        project.write(f"in/{number}", bytes([number]) * size)
    with meddling(bucket, stall) as relayed:
        source = {"type": "file", "path": "in", "after": "delete", "quiet_for": 0}
        destination = {"type": bucket.type, "path": "out"} | relayed.settings
        project.write(
            "ferrybus.yaml", json.dumps({"transfers": {"t": {"source": source, "destination": destination}}})
        )
        process = project.start("run", "t")
        wait_until(lambda: len(under_way) >= begun, "the uploads")
        process.kill()
        process.wait()
        is_over.set()
        project.ferrybus("run", "t")
    assert (len(project.names("in")), len(bucket.keys())) == (begun, files - begun)
