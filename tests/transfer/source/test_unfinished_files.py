"""Only a finished file is sent, and no byte is destroyed unsent."""

import os
import tempfile
import time
from collections import Counter

import pytest

from ferrybus.endpoints import Unreachable
from ferrybus.endpoints.local import endpoint as file
from ferrybus.transfer.actions.resolve import resolve
from tests.support.acts import failing, once
from tests.support.servers import wait_until
from tests.support.sshd import Sshd
from tests.support.victim import KILLED
from tests.support.world import LONG_AGO, Folder
from tests.transfer.scenarios import OTHER, PAYMENT

QUIET = {"quiet_for": "10ms"}
HEAD, TAIL = b"h" * 1000, b"t" * 9000


@pytest.fixture(params=["sftp", "sftp -P rename,posix-rename", "another user's file"])
def blind_world(request, new_world, monkeypatch):
    """Its source does not show who has a file open."""
    if request.param.startswith("sftp"):
        return new_world(f"{request.param}>file")
    monkeypatch.setattr(file, "has_writer", lambda path: None)
    return new_world()


def producing(world, name="a"):
    producer = (world.source.path / name).open("wb", buffering=0)
    producer.write(HEAD)
    return producer


def test_a_local_file_that_is_open_for_writing_is_not_ready(world):
    world.configure(QUIET).source.put("b", OTHER)
    with producing(world) as producer, (world.source.path / "b").open("rb"):
        result = world.run()
        assert (world.destination.names(), result.waiting) == (["b"], 1)
        producer.write(TAIL)
    world.drain()
    world.assert_each_arrived_once([("a", HEAD + TAIL), ("b", OTHER)])


def test_a_file_that_stays_open_is_named_by_status(world, skip_ahead):
    world.configure(QUIET)
    with producing(world):
        world.run()
        assert world.concerns() == []
        skip_ahead(hours=2)
        world.run()
        assert "writing 1 file for over an hour, such as a" in world.concerns()[0].detail
    world.run()
    assert world.concerns() == []


def test_a_writer_that_opens_the_file_during_its_delivery_loses_nothing(world):
    world.configure(QUIET).eager_receiver = True
    world.source.put("a", HEAD)
    writers = []
    world.run(once("after commit file.staged", lambda: writers.append((world.source.path / "a").open("ab"))))
    with writers[0] as writer:
        writer.write(TAIL)
    assert "only a part of it went" in world.run().held[0]["reason"]
    assert list(world.source.files().values()) == [HEAD + TAIL]


@pytest.mark.slow_except("sftp-delete", "another user's file-delete", "sftp -P rename,posix-rename-delete")
@pytest.mark.parametrize(
    "after", ["delete", "keep", {"move_to": "sent"}, {"rename_to": "*.done"}, "far"], ids=str
)
def test_later_bytes_survive_and_an_error_says_that_a_part_went(blind_world, after, skip_ahead, request):
    world = blind_world
    if "rename" in request.node.callspec.params["blind_world"] and after not in ("delete", "keep"):
        pytest.skip("an archive needs a rename")
    with tempfile.TemporaryDirectory() as other_disk:
        if after in ("far", {"move_to": "sent"}):
            after = {"move_to": other_disk if after == "far" else str(world.root / "sent")}
        world.configure(QUIET | {"after": after, "match": "a"}).eager_receiver = True
        with producing(world) as producer:
            assert world.run().state == "succeeded"
            assert world.run().state == "empty"
            producer.write(TAIL)
            (held,) = world.run().held
            assert held["reason"].startswith("only a part of it went (1,000 bytes")
            producer.write(TAIL)
        assert world.run().held == [held]
        assert [(each.state, each.name) for each in world.concerns()] == [("held", "a")]
        assert world.received() == Counter([("a", HEAD)])
        world.resolve("release")
        assert world.run().state == "succeeded"
        skip_ahead(hours=2)
        assert world.run().state == "empty"
        assert world.received() == Counter([("a", HEAD), ("a", HEAD + TAIL + TAIL)])
        world.assert_tidy()


@pytest.mark.slow_except("{}")
@pytest.mark.parametrize(
    "source",
    [{}, {"claim_first": True}, {"after": {"move_to": "sent"}}, {"after": {"rename_to": "*.done"}}],
    ids=str,
)
def test_a_source_in_the_home_folder_is_rechecked_like_any_other(world, tmp_path, skip_ahead, source):
    with Sshd(tmp_path) as server:
        world.source = Folder(server.home, {"type": "sftp", **server.settings, "path": "."})
        world.configure(QUIET | {"match": "?"} | source, retries=0).eager_receiver = True
        world.source.put("b", OTHER, modified=None)
        with producing(world) as producer:
            world.run(failing("before list /destination", Unreachable("down"), always=True))
            assert (len(world.run().delivered), world.run().state) == (2, "empty")
            producer.write(TAIL)
        assert len(world.run().held) == 1
        world.resolve("release")
        world.run()
        skip_ahead(hours=2)
        world.run()
        assert world.received() == Counter([("a", HEAD), ("a", HEAD + TAIL), ("b", OTHER)])
        world.assert_tidy()


def test_a_file_that_grows_between_its_delivery_and_its_claim_is_held(blind_world):
    blind_world.configure(QUIET).eager_receiver = True
    with producing(blind_world) as producer:
        result = blind_world.run(once("after commit file.delivered", lambda: producer.write(TAIL)))
    assert "only a part of it went" in result.held[0]["reason"]
    assert len(blind_world.run().held) == 1
    assert blind_world.received() == Counter([("a", HEAD)])


@pytest.mark.parametrize("more", [b"", TAIL], ids=["its size was set first", "it grows too"])
def test_an_archived_file_whose_producer_goes_back_to_its_beginning_is_held(new_world, more):
    world = new_world("sftp>file")
    world.configure(QUIET | {"after": {"move_to": str(world.root / "sent")}})
    with producing(world) as producer:
        world.run()
        producer.write(more)
        producer.seek(0)
        producer.write(b"a checksum")
    os.utime(world.root / "sent/a", (time.time() + 2,) * 2)
    assert "only a part of it went" in world.run().held[0]["reason"]


@pytest.mark.parametrize("hours", [0, 24])
def test_a_later_file_in_the_place_of_an_archived_one_is_no_alarm(new_world, skip_ahead, hours):
    world = new_world("sftp>file")
    world.configure(QUIET | {"after": {"move_to": str(world.root / "sent")}}).eager_receiver = True
    world.source.put("a", HEAD, modified=time.time() - 5)
    world.run()
    (world.root / "sent/a").unlink()
    skip_ahead(hours=hours * 2)
    world.source.put("a", HEAD + TAIL, modified=time.time() + hours * 3600)
    assert [world.run().state for _ in range(2)] == ["succeeded", "empty"]


@pytest.mark.slow_except("{'spool': True}")
@pytest.mark.parametrize(
    "stored", [{"spool": True}, {"spool": True, "after": "keep"}, {"batch": {"name": "all.zip"}}], ids=str
)
def test_a_file_that_grows_while_a_stored_part_waits_is_held_once(new_world, stored):
    world = new_world("sftp>file").configure(QUIET | stored, {"if_exists": "number"}, retries=0)
    down = failing("before list /destination", Unreachable("down"), always=True)
    with producing(world) as producer:
        world.run(down)
        producer.write(TAIL)
    (held,) = world.run(down).held
    assert held["reason"].startswith("only a part of it is on its way")
    assert world.run(down).held == [held]
    world.with_storage(lambda storage: resolve(storage.log, held["id"], "release"))
    assert [world.run(down).held for _ in range(2)] == [[], []]
    assert [world.run().state for _ in range(2)] == ["succeeded", "empty"]
    assert (len(world.events("file.held")), len(world.destination.names())) == (1, 2)


def test_a_kept_file_that_is_longer_the_next_day_is_a_new_file(new_world, skip_ahead):
    world = new_world("sftp>file").configure(QUIET | {"after": "keep"}, {"if_exists": "number"})
    world.source.put("a", HEAD, modified=None)
    world.run()
    skip_ahead(days=1)
    world.source.put("a", HEAD + TAIL, modified=time.time() + 86400)
    assert world.run().state == "succeeded"


def test_a_source_that_may_not_be_deleted_is_kept_once_the_transfer_says_so(new_world, skip_ahead):
    world = new_world("sftp -P rename,posix-rename,remove>file").configure(QUIET)
    world.source.put("a", PAYMENT, modified=None)
    world.run()
    skip_ahead(hours=2)
    assert "set 'after: keep'" in world.run().errors[0]
    world.configure(QUIET | {"after": "keep"})
    assert ([world.run().state for _ in range(2)], world.concerns()) == (["empty", "empty"], [])


def test_a_file_that_awaits_its_recheck_does_not_alarm_another_transfer(new_world, skip_ahead):
    world = new_world("sftp>file").configure(QUIET | {"match": "a"}, id="weekly")
    world.source.put("a", PAYMENT, modified=None)
    world.run()
    world.configure(QUIET | {"match": "b"}, id="daily").run()
    skip_ahead(days=3)
    world.run()
    assert (len(world.source.hidden()), world.concerns()) == (1, [])


@pytest.mark.slow_except("delete-after commit file.claimed")
@pytest.mark.parametrize(
    ("after", "moment"),
    [
        ("delete", "after commit file.claimed"),
        ("keep", "after commit file.delivered"),
        ({"rename_to": "*.done"}, "after commit file.claimed"),
        ({"rename_to": "*.done"}, "before commit file.disposed"),
    ],
    ids=str,
)
def test_what_is_written_between_a_kill_and_a_much_later_run_is_held(
    new_world, nursery, skip_ahead, after, moment
):
    world = new_world("sftp>file").configure(QUIET | {"after": after, "match": "a"}, {"if_exists": "number"})
    with producing(world) as producer:
        assert nursery.run(world, moment) == KILLED
        producer.write(TAIL)
    skip_ahead(days=2)
    assert [len(world.run().held) for _ in range(2)] == [1, 1]
    assert (list(world.source.files().values()), world.destination.names()) == ([HEAD + TAIL], ["a"])


@pytest.mark.slow_except("sftp")
def test_a_recent_file_is_deleted_once_it_is_old_enough(blind_world, skip_ahead):
    blind_world.configure(QUIET).eager_receiver = True
    blind_world.source.put("old", OTHER)
    blind_world.source.put("new", PAYMENT, modified=None)
    blind_world.run()
    skip_ahead(minutes=50)
    assert (blind_world.run().state, blind_world.concerns()) == ("empty", [])
    assert list(blind_world.source.files().values()) == [PAYMENT]
    skip_ahead(minutes=70)
    blind_world.run()
    blind_world.assert_each_arrived_once([("old", OTHER), ("new", PAYMENT)])


@pytest.mark.slow_except("sftp")
def test_the_next_file_of_the_same_name_goes_while_the_last_waits_for_its_recheck(blind_world, skip_ahead):
    blind_world.configure(QUIET).eager_receiver = True
    for number, content in enumerate((PAYMENT, OTHER, OTHER)):
        blind_world.source.put("a", content, modified=time.time() + number)
        assert blind_world.run().state == "succeeded"
    skip_ahead(hours=2)
    blind_world.run()
    blind_world.assert_each_arrived_once([("a", PAYMENT), ("a", OTHER), ("a", OTHER)])


@pytest.mark.parametrize(
    "word", [{"quiet_for": 0}, QUIET | {"marker": "*.ok"}, QUIET | {"recheck_for": 0}], ids=str
)
def test_on_the_users_word_a_source_is_deleted_at_once(new_world, word):
    world = new_world("sftp>file").configure(word)
    world.source.put("a.txt", PAYMENT, modified=None)
    if "marker" in word:
        world.source.put("a.ok", b"", modified=None)
    world.run()
    assert world.source.names() == []


def test_a_new_empty_file_on_a_server_waits_for_its_content(new_world):
    world = new_world("sftp>file").configure(QUIET)
    world.source.put("a", b"", modified=None)
    world.source.put("meant to be empty", b"")
    assert (world.run().waiting, world.destination.names()) == (1, ["meant to be empty"])
    world.source.put("a", PAYMENT, modified=None)
    world.run()
    assert world.destination.files()["a"] == PAYMENT


@pytest.mark.parametrize("server_is_ahead", [0, 7200])
def test_an_empty_file_goes_in_the_end(new_world, skip_ahead, server_is_ahead):
    world = new_world("sftp>file").configure(QUIET)
    world.source.put("a", b"", modified=time.time() + server_is_ahead)
    assert world.run().waiting == 1
    skip_ahead(minutes=11)
    assert len(world.run().delivered) == 1


def written_at(world, name, content, second):
    """Whole seconds apart, as SFTP shows no finer time. The change time can only be now."""
    if world.source.settings["type"] == "file":
        (probe := world.root / "clock").touch()
        before = probe.stat().st_ctime_ns
        wait_until(lambda: probe.touch() or probe.stat().st_ctime_ns > before, "a tick of the kernel's clock")
    world.source.put(name, content, None if world.source.settings["type"] == "file" else LONG_AGO + second)


@pytest.mark.slow_except(
    "file>file-files-keep", "file>file-set-a failed run", "sftp>sftp-files-no run at all"
)
@pytest.mark.parametrize("left_by", ["a failed run", "keep", "no run at all"])
@pytest.mark.parametrize("extra", [{}, {"set": {"by": "marker"}}], ids=["files", "set"])
def test_a_marker_proves_nothing_for_a_file_written_after_it(any_world, left_by, extra):
    world, after = any_world, "keep" if left_by == "keep" else "delete"
    world.configure({"marker": "READY", "after": after} | extra, retries=0).eager_receiver = True
    written_at(world, "a", PAYMENT, 0)
    written_at(world, "READY", b"", 1)
    if left_by != "no run at all":
        world.run(*[failing("before list /destination", Unreachable("down"))] * (left_by != "keep"))
    written_at(world, "b", HEAD, 2)
    assert world.run().waiting == 1
    assert world.received() == Counter([("a", PAYMENT)])
    written_at(world, "b", HEAD + TAIL, 3)
    written_at(world, "READY", b"", 4)
    world.run()
    assert world.received() == Counter([("a", PAYMENT), ("b", HEAD + TAIL)])


def test_status_says_why_a_stale_marker_releases_nothing(new_world):
    world = new_world("sftp>file").configure({"marker": "READY"})
    written_at(world, "READY", b"", 0)
    written_at(world, "a", PAYMENT, 1)
    world.run()
    assert "a was written after its marker" in world.concerns()[0].detail


@pytest.mark.parametrize("extra", [{}, {"set": {"by": "marker"}}], ids=["files", "set"])
def test_files_that_came_with_their_marker_during_a_listing_all_go(world, monkeypatch, extra):
    world.configure({"marker": "READY"} | extra)
    for name in (*map(str, range(20)), "READY"):
        world.source.put(name, name.encode())
    listings, whole = [], file.FileEndpoint.list

    async def slow_listing(self, folder):
        listings.append(folder)
        entries = await whole(self, folder)
        return [each for each in entries if len(listings) > 1 or each.name == "READY" or int(each.name) < 9]

    monkeypatch.setattr(file.FileEndpoint, "list", slow_listing)
    assert len(world.run().delivered) == 20


def test_a_marker_that_comes_during_the_second_listing_waits_for_the_next_run(world):
    world.configure({"marker": "*.ok"})
    for name in ("a.txt", "a.ok", "b.txt"):
        world.source.put(name, name.encode())
    assert world.run(once("after list /source", lambda: world.source.put("b.ok", b""))).waiting == 1
    assert len(world.run().delivered) == 1


DATED = [
    ({"path": "{source}/%Date%"}, "{day}/a"),
    ({"match": "a_%Date%"}, "a_{day}"),
    ({"files": "{source}/%Date%/a"}, "{day}/a"),
]


def dated(world, source, **more):
    settings = {key: value.format(source=world.source.path) for key, value in source.items()}
    return world.configure(settings | more, timezone="UTC")


@pytest.mark.parametrize(("source", "name"), DATED)
def test_a_file_that_was_changing_at_the_days_last_run_is_followed_up(world, set_time, source, name):
    dated(world, source, **QUIET)
    (path := world.source.path / name.format(day="2027-06-01")).parent.mkdir(exist_ok=True)
    with path.open("wb", buffering=0) as producer:
        for day in (1, 2, 3):
            set_time(f"2027-06-0{day} 23:00Z")
            producer.write(HEAD)
            assert world.run().waiting == 1
    set_time("2027-06-04 23:00Z")
    world.drain()
    world.assert_each_arrived_once([(path.name, HEAD * 3)])


@pytest.mark.parametrize(("source", "name"), DATED)
def test_a_file_that_came_after_the_days_last_run_goes_but_none_of_older_days(world, set_time, source, name):
    dated(world, source)
    set_time("2027-06-02 23:00Z")
    world.run()
    for day in ("2027-06-01", "2027-06-02"):
        world.source.put(name.format(day=day), day.encode())
    set_time("2027-06-03 00:00Z")
    world.run()
    assert list(world.destination.files().values()) == [b"2027-06-02"]


def test_files_of_an_earlier_day_that_an_outage_left_untried_still_go(world, set_time):
    world.configure({"path": f"{world.source.path}/%Date%"}, timezone="UTC", parallel=1, retries=0)
    for name in "abc":
        world.source.put(f"2027-06-01/{name}", name.encode())
    for day in (1, 2, 3):
        set_time(f"2027-06-0{day} 12:00Z")
        world.run(failing("before list /destination", Unreachable("down"), always=True))
    assert len(world.run().delivered) == 3


@pytest.mark.parametrize(("source", "name"), DATED)
def test_a_date_on_which_no_run_reached_the_source_is_made_up_for(world, set_time, source, name):
    dated(world, source)
    down = [failing(f"before {verb}", Unreachable("down"), always=True) for verb in ("list", "stat")]
    for day in ("2027-06-01", "2027-06-02"):
        set_time(f"{day} 23:00Z")
        world.source.put(name.format(day=day), day.encode())
        assert world.run(*down).state == "failed"
    set_time("2027-06-03 23:00Z")
    world.eager_receiver = True
    world.drain()
    assert sorted(content for _, content in world.received()) == [b"2027-06-01", b"2027-06-02"]


def test_a_set_that_is_finished_after_midnight_goes_apart_from_todays(world, set_time):
    source = {"path": f"{world.source.path}/%Date%", "set": {"manifest": "*.lst"}}
    world.configure(source, {"if_exists": "number"}, timezone="UTC")
    set_time("2027-06-01 23:59Z")
    world.source.put("2027-06-01/a", PAYMENT)
    world.run()
    set_time("2027-06-02 00:10Z")
    world.source.put("2027-06-02/a", OTHER)
    world.source.put("2027-06-02/1.lst", b"a")
    world.run()
    assert world.destination.files() == {"a": OTHER, "1.lst": b"a"}
    world.source.put("2027-06-01/1.lst", b"a")
    world.run()
    assert (world.destination.files()["a_1"], world.source.names()) == (PAYMENT, [])
