"""Taken names, order, failures, and what becomes of the source."""

import asyncio
import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from ferrybus.endpoints import EndpointError, Passing
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from tests.support.acts import failing, once
from tests.support.servers import free_port
from tests.support.world import LONG_AGO, Folder, World
from tests.transfer.own_steps import with_steps
from tests.transfer.route_scenarios import reroute
from tests.transfer.scenarios import OTHER, PAYMENT


def put_all(world, **files):
    for name, content in files.items():
        world.source.put(name, content)


@pytest.mark.parametrize(
    ("if_exists", "arrived", "left"),
    [
        ("error", {"all": b"1"}, ["b", "c"]),
        ("overwrite", {"all": b"1"}, []),
        ("append", {"all": b"121"}, []),
        ("skip", {"all": b"1"}, ["b"]),
        ("number", {"all": b"1", "all_1": b"2", "all_2": b"1"}, []),
    ],
)
def test_sources_bound_for_one_name_go_as_if_one_by_one(any_world, if_exists, arrived, left):
    put_all(any_world.configure(destination={"name": "all", "if_exists": if_exists}), a=b"1", b=b"2", c=b"1")
    assert any_world.run().state == ("failed" if if_exists == "error" else "succeeded")
    assert (any_world.destination.files(), any_world.source.names()) == (arrived, left)


@pytest.mark.parametrize(
    ("if_exists", "arrived"),
    [("number", {"a": b"theirs", "a_1": b"1"}), ("append", {"a": b"theirs1"}), ("skip", {"a": b"theirs"})],
)
def test_if_exists_also_meets_a_file_that_appears_during_the_upload(any_world, if_exists, arrived):
    put_all(any_world.configure(destination={"if_exists": if_exists}), a=b"1")
    result = any_world.run(
        once("after commit file.staged", lambda: any_world.destination.put("a", b"theirs"))
    )
    assert (result.failed, any_world.destination.files()) == ([], arrived)


def test_a_skipped_file_costs_little_while_it_waits_and_goes_when_the_way_is_free(world):
    put_all(world.configure(destination={"if_exists": "skip"}), a=PAYMENT)
    world.destination.put("a", OTHER)
    world.run()
    events, moments = len(world.events()), []
    world.run(moments.append)
    assert (len(world.events()), [each for each in moments if each.verb == "read"]) == (events, [])
    assert [each.state for each in world.concerns()] == ["skipped"]
    world.destination.take("a")
    world.drain()
    world.assert_each_arrived_once([("a", PAYMENT)])


def test_append_adds_a_line_break_only_where_needed_and_no_second_byte_order_mark(any_world):
    steps = [{"type": "encoding", "from": "utf-8", "to": "utf-16-le", "bom": True}]
    any_world.configure(
        destination={"name": "all", "if_exists": "append", "append_newline": "crlf"}, steps=steps
    )
    put_all(any_world, a=b"one", b=b"two\r\n", c=b"three")
    any_world.run()
    assert any_world.destination.files() == {"all": "\ufeffone\r\ntwo\r\nthree".encode("utf-16-le")}


@pytest.mark.parametrize(("order", "expected"), [("name", "abc"), ("oldest", "bca"), ("newest", "acb")])
def test_order(world, order, expected):
    world.configure(order=order)
    for name, age, size in (("a", 1, 3_000_000), ("b", 3, 1_000_000), ("c", 2, 1)):
        world.source.put(name, bytes(size), LONG_AGO - age)
    assert "".join(each["name"] for each in world.run().delivered) == expected


def test_many_files_are_in_flight_and_share_commits(any_world):
    put_all(any_world, **{str(number): PAYMENT for number in range(100)})
    any_world.let_others_act = lambda: None
    moments = []
    assert len(any_world.run(moments.append).delivered) == 100
    assert len([each for each in moments if each.matches("after commit")]) < 400


def test_one_bad_file_does_not_hold_up_the_others_backs_off_and_can_be_set_aside(world, monkeypatch):
    put_all(with_steps(world, "Strict"), a=PAYMENT, b=OTHER, c=PAYMENT)
    assert world.run().failed[0]["error"] == "step 1 (own:Strict) failed: too much money"
    assert world.destination.names() == ["a", "c"]
    assert len(world.run().failed) == 1
    for seconds, tries in ((45, 0), (65, 1)):
        later = world.concerns()[0].since + timedelta(seconds=seconds)
        monkeypatch.setattr(clock, "now", lambda later=later: later)
        assert len(world.run(honour_backoff=True).failed) == tries
    world.resolve("discard")
    world.run()
    assert world.run().state == "empty"
    world.source.put("b", b"mended")
    assert len(world.run().delivered) == 1
    world.assert_tidy()


def test_with_on_error_stop_nothing_overtakes_a_failed_file(world):
    put_all(with_steps(world, "Strict", on_error="stop"), a=PAYMENT, b=OTHER, c=PAYMENT)
    for honour_backoff in (False, False, True):
        world.run(honour_backoff=honour_backoff)
        assert world.destination.names() == ["a"]
    world.source.put("b", b"mended")
    assert [each["name"] for each in world.run().delivered] == ["b", "c"]


def test_with_on_error_stop_nothing_overtakes_a_file_in_doubt(world):
    put_all(world.configure(on_error="stop"), a=PAYMENT, b=PAYMENT)
    world.run(
        once("after commit file.staged", lambda: world.destination.take(world.destination.temporary()[0]))
    )
    world.run()
    assert world.destination.names() == []
    world.resolve("resend")
    assert [each["name"] for each in world.run().delivered] == ["a", "b"]


@pytest.mark.parametrize("step", ["Picky", "Forgetful", "Escape"])
def test_nothing_of_a_file_travels_on_after_a_step_has_failed(world, step):
    put_all(with_steps(world, step), a=OTHER)
    assert world.run().state == "failed"
    assert (world.destination.names(), world.source.names()) == ([], ["a"])
    assert len(world.events("step.failed")) == 1


def test_a_step_may_have_no_output(world):
    put_all(with_steps(world, "Filter"), a=PAYMENT)
    assert world.run().state == "succeeded"
    world.assert_each_arrived_once([])


def test_each_output_goes_through_the_next_step_and_gets_its_own_number(world):
    put_all(with_steps(world, "Twice", "Twice", destination={"name": "%Sequence% *"}), a=PAYMENT)
    world.run()
    put_all(world, b=PAYMENT)
    world.drain()
    parts = ["{}", "copy of {}", "copy of {}", "copy of copy of {}"]
    arrived = [part.format(name) for name in "ab" for part in parts]
    world.assert_each_arrived_once(
        [(f"{number} {name}", PAYMENT) for number, name in enumerate(arrived, start=1)]
    )


def test_a_file_that_changes_on_its_way_leaves_no_gap_in_the_sequence(world):
    put_all(world.configure(destination={"name": "%Sequence%"}), a=PAYMENT)
    world.run(once("during read", lambda: world.source.put("a", b"longer than before")))
    world.run()
    assert world.destination.names() == ["1"]


def test_a_pickup_with_two_destinations_keeps_its_source_until_the_last_has_it(world):
    put_all(reroute(world, {name: {"destination": {}} for name in ("first", "second")}), a=PAYMENT)
    world.run(failing("before list /second", EndpointError("down"), always=True))
    assert (world.destination.names(), world.source.names()) == (["first/a"], ["a"])
    world.let_receiver_act()
    world.run()
    assert world.destination.files() == {"second/a": PAYMENT}
    world.let_receiver_act()
    world.assert_each_arrived_once([("first/a", PAYMENT), ("second/a", PAYMENT)])


def test_a_passing_fault_is_retried_as_often_as_retries_says(world):
    put_all(world.configure(retries=2), a=PAYMENT)
    assert world.run(failing("during write", Passing("reset"), always=True)).state == "failed"
    assert (len(world.events("file.retrying")), world.destination.names()) == (2, [])
    assert world.run(failing("during write", Passing("reset"))).state == "succeeded"


def test_a_server_that_is_down_is_not_tried_for_every_file(new_world):
    world = new_world("file>sftp").configure(destination={"port": free_port()}, parallel=2, retries=1)
    put_all(world, **{str(number): PAYMENT for number in range(20)})
    result = world.run()
    assert (len(result.failed), result.waiting, len(world.source.names())) == (2, 18, 20)


def test_a_source_that_cannot_be_removed_is_delivered_once_and_only_the_clean_up_is_retried(new_world, ends):
    world = new_world("sftp -P remove>file")
    world.will_produce("a", PAYMENT)
    world.eager_receiver = True
    for _ in range(3):
        assert "delivered, but the source could not be cleared away" in world.run().failed[0]["error"]
    assert {event.level for event in world.events("file.failed")} == {"error"}
    world.source.take(world.source.names()[0])
    world.drain()
    world.assert_each_arrived_once()


def test_a_read_only_source_can_be_left_alone_for_good(new_world):
    world = new_world("sftp -P remove,rename,posix-rename>file")
    world.will_produce("a", PAYMENT)
    world.eager_receiver = True
    assert [world.run().state for _ in range(2)] == ["failed", "failed"]
    world.resolve("discard")
    assert [world.run().state for _ in range(2)] == ["succeeded", "empty"]
    assert (world.received(), world.source.names()) == ({("a", PAYMENT): 1}, ["a"])


def test_an_archive_never_overwrites(any_world, tmp_path):
    archive = Folder(tmp_path / "archive")
    archive.put("a.txt", b"older")
    any_world.configure(source={"after": {"move_to": str(archive.path)}}).will_produce("a.txt", PAYMENT)
    any_world.run(once("after commit file.claimed", lambda: archive.put("a_1.txt", b"a stranger")))
    assert archive.files() == {"a.txt": b"older", "a_1.txt": b"a stranger", "a_2.txt": PAYMENT}
    assert (archive.path / "a_2.txt").stat().st_mtime == LONG_AGO


def test_rename_to_may_hold_a_folder(any_world):
    any_world.configure(source={"after": {"rename_to": "done/*.old"}}).source.put("a.txt", PAYMENT)
    any_world.run()
    assert any_world.source.files() == {"done/a.old": PAYMENT}


@pytest.mark.parametrize("below", ["", "/deeper"])
def test_a_destination_that_is_the_source_under_another_spelling_is_refused(new_world, below):
    world = new_world("file>sftp")
    world.configure(
        source={"subfolders": True}, destination={"path": f"{world.source.path}{below}", "name": "*.new"}
    )
    put_all(world, a=PAYMENT)
    with pytest.raises(UsageError, match="same place"):
        world.run()
    assert world.source.files() == {"a": PAYMENT}


@pytest.mark.parametrize("destination", [{}, {"temp_name": "*.part"}])
def test_a_local_destination_inside_a_servers_source_is_refused_and_left_clean(new_world, destination):
    world = new_world("sftp>file")
    destination = {"path": f"{world.source.path}/deeper", **destination}
    world.configure(source={"subfolders": True}, destination=destination)
    put_all(world, a=PAYMENT, b=PAYMENT)
    with pytest.raises(UsageError, match="same place"):
        world.run()
    assert world.source.files() == {"a": PAYMENT, "b": PAYMENT}
    assert (os.listdir(destination["path"]), world.events("file.staged")) == ([], [])


def test_times_are_set_only_on_request_and_a_refusal_is_no_failure(new_world):
    for route, keep, kept in (
        ("file>sftp", False, False),
        ("file>sftp", True, True),
        ("file>sftp -P setstat,fsetstat,lsetstat", True, False),
    ):
        world = new_world(route).configure(destination={"keep_modified": keep})
        put_all(world, a=PAYMENT)
        assert world.run().state == "succeeded"
        assert ((world.destination.path / "a").stat().st_mtime == LONG_AGO) == kept


def test_a_time_limit_stops_the_run_cleanly(world):
    world.configure(time_limit="50ms", source={"quiet_for": "1h"}).will_produce("a", PAYMENT)
    assert "time_limit" in world.run().errors[0]
    world.configure().drain()
    world.assert_each_arrived_once()


def test_a_stop_breaks_off_an_upload_and_leaves_nothing_behind(any_world):
    any_world.will_produce("a", bytes(5_000_000))
    stop = asyncio.Event()
    assert any_world.run(once("during write .tmp", stop.set), stop=stop).waiting == 1
    assert any_world.destination.names() == []
    any_world.drain()
    any_world.assert_each_arrived_once()


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="the peak is read from /proc")
def test_a_gibibyte_passes_an_encoding_step_in_under_150_mebibytes(tmp_path):
    world = World(tmp_path).configure(steps=[{"type": "encoding", "from": "utf-8", "to": "iso-8859-1"}])
    with (world.source.path / "big").open("wb") as file:
        for _ in range(1024):
            file.write("Crème;12345678\n".encode() * 65536)
    measured = (
        "import sys; from ferrybus.cli.main import execute; execute(sys.argv[1:]); "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    printed = subprocess.check_output([sys.executable, "-c", measured, "run", "job", "-c", world.config])
    arrived = world.destination.path / "big"
    size = arrived.stat().st_size
    os.unlink(arrived)
    assert size == 2**30 // 16 * 15
    assert int(printed.split()[-1]) < 150 * 1024
