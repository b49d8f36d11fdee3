"""Which files go, and when."""

import os
import time
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from ferrybus.transfer.feeds import Baseline
from tests.support.acts import once
from tests.support.world import LONG_AGO, Folder
from tests.transfer.scenarios import OTHER, PAYMENT

FINE_TIME = LONG_AGO + 0.5


def grow(world, name="a.txt"):
    with (world.source.path / name).open("ab") as file:
        file.write(OTHER)


def names(files):
    return sorted(each["source_name"] for each in files)


def test_a_file_that_is_still_being_written_goes_later_and_whole(any_world):
    any_world.configure(source={"quiet_for": "50ms", "recheck_for": 0})
    any_world.source.put("a.txt", PAYMENT)
    any_world.source.put("b.txt", PAYMENT)
    result = any_world.run(once("after list /source", lambda: grow(any_world)))
    assert (names(result.delivered), result.waiting, result.state) == (["b.txt"], 1, "succeeded")
    any_world.drain()
    any_world.assert_each_arrived_once([("a.txt", PAYMENT + OTHER), ("b.txt", PAYMENT)])


@pytest.mark.parametrize("steps", [[], [{"type": "backup", "path": "backup"}]])
def test_a_file_that_is_written_again_during_the_transfer_is_neither_published_nor_deleted(any_world, steps):
    any_world.configure(steps=steps).source.put("a.txt", PAYMENT)
    result = any_world.run(once("during read", lambda: grow(any_world)))
    assert (result.failed, any_world.destination.names(), any_world.source.names()) == ([], [], ["a.txt"])
    assert Folder(any_world.root / "backup").names() == []
    any_world.drain()
    any_world.assert_each_arrived_once([("a.txt", PAYMENT + OTHER)])


def test_a_run_waits_once_and_only_by_its_own_clock(any_world):
    any_world.configure(source={"quiet_for": "100ms"})
    for name, modified in (("past", 1), ("future", time.time() + 9 * 3600), ("now", None)):
        any_world.source.put(name, PAYMENT, modified)
    looks = []
    result = any_world.run(
        lambda moment: moment.matches("before list /source") and looks.append(time.monotonic())
    )
    assert names(result.delivered) == ["future", "now", "past"]
    assert len(looks) == 2
    assert looks[1] - looks[0] >= 0.099


def test_files_with_old_or_equal_times_all_go_under_keep(world):
    world.configure(source={"after": "keep"})
    for name, modified in (("new", FINE_TIME), ("same", FINE_TIME), ("last year", FINE_TIME - 365 * 86400)):
        world.source.put(name, PAYMENT, modified)
        assert names(world.run().delivered) == [name]


@pytest.mark.slow_except("file>file")
def test_a_kept_file_goes_again_only_when_it_changes_and_idle_polls_write_nothing(any_world):
    any_world.configure(source={"after": "keep"}, destination={"if_exists": "number"})
    any_world.source.put("a.txt", PAYMENT)
    any_world.run()
    events, moments = len(any_world.events()), []
    assert any_world.run(moments.append).state == "empty"
    assert len(any_world.events()) == events
    assert {each.verb for each in moments} == {"list"}
    any_world.source.put("a.txt", OTHER, LONG_AGO + 1.5)
    any_world.run()
    assert any_world.destination.files() == {"a.txt": PAYMENT, "a_1.txt": OTHER}


def test_a_kept_file_with_the_same_size_and_time_is_judged_by_its_content(world):
    world.configure(source={"after": "keep"}).eager_receiver = True
    for content in (PAYMENT, PAYMENT, OTHER):
        world.source.put("a.txt", content, FINE_TIME)
        world.run()
    assert world.received() == {("a.txt", PAYMENT): 1, ("a.txt", OTHER): 1}


def test_kept_files_are_not_sent_again_when_their_folder_moves_or_is_away(world):
    world.configure(source={"after": "keep"}).eager_receiver = True
    world.source.put("a.txt", PAYMENT, FINE_TIME)
    world.run()
    moved = world.source.path.rename(world.root / "moved")
    world.source.path.mkdir()
    world.run()
    world.source = Folder(moved)
    assert world.configure(source={"after": "keep"}).run().state == "empty"


def test_a_kept_file_is_forgotten_a_week_after_it_went(world, monkeypatch):
    world.configure(source={"after": "keep"}).source.put("a.txt", PAYMENT, FINE_TIME)
    world.run()
    world.source.take("a.txt")
    world.run()
    later = clock.now() + timedelta(days=8)
    monkeypatch.setattr(clock, "now", lambda: later)
    world.source.put("b.txt", OTHER, FINE_TIME)  # so the storage is there
    world.run()
    streams = world.with_storage(lambda storage: storage.log.open_streams(""))
    assert [events[0].headers["file"] for events in streams.values()] == ["b.txt"]


def test_an_empty_poll_does_not_grow_the_log(world):
    assert world.run().state == "empty"
    assert world.events() == []


@pytest.mark.parametrize(("if_none", "state"), [("info", "empty"), ("error", "failed")])
def test_if_none(world, if_none, state):
    assert world.configure(source={"if_none": if_none}).run().state == state
    assert [event.level for event in world.events("source.empty")] == [if_none]


def test_a_missing_source_folder_is_a_fault_until_it_is_back(any_world):
    any_world.source.path.rmdir()
    assert "cannot list" in any_world.run().errors[0]
    assert [each.state for each in any_world.concerns()] == ["failed"]
    any_world.source.path.mkdir()
    any_world.run()
    assert any_world.concerns() == []


def test_a_marker_releases_its_file_and_goes_with_it(any_world):
    any_world.configure(
        source={
            "marker": "%SourceFileName%.done",
            "quiet_for": "1h",
            "after": {"move_to": str(any_world.root / "archive")},
        }
    )
    for name in ("a.txt", "A.DONE", "b.txt", "orphan.done"):
        any_world.source.put(name, PAYMENT)
    assert names(any_world.run().delivered) == ["a.txt"]
    assert any_world.source.names() == ["b.txt", "orphan.done"]
    assert Folder(any_world.root / "archive").names() == ["A.DONE", "a.txt"]


def test_a_file_that_fails_does_not_lose_the_marker_that_it_shares(world):
    world.configure(source={"marker": "*.done"}).destination.put("a.xml", b"in the way")
    for name in ("a.pdf", "a.xml", "a.done"):
        world.source.put(name, PAYMENT)
    assert names(world.run().failed) == ["a.xml"]
    world.destination.take("a.xml")
    world.drain()
    world.assert_each_arrived_once([("a.pdf", PAYMENT), ("a.xml", PAYMENT)])


def test_a_kept_marker_does_not_release_the_next_version_while_it_is_written(world):
    world.configure(source={"marker": "*.done", "after": "keep", "quiet_for": "30ms"}).eager_receiver = True
    world.source.put("a.txt", PAYMENT, FINE_TIME)
    world.source.put("a.done", b"")
    world.run()
    grow(world)
    assert world.run(once("after list /source", lambda: grow(world))).waiting == 1
    assert world.events("file.postponed") == []


def test_hidden_and_unfinished_names_and_links_stay(world):
    for name in ("a.txt", ".hidden", "b.txt.part", "c.TMP", "~$d.docx"):
        world.source.put(name, PAYMENT)
    (world.source.path / "link").symlink_to(world.config)
    os.mkfifo(world.source.path / "pipe")
    assert names(world.run().delivered) == ["a.txt"]


@pytest.mark.parametrize(
    ("choice", "taken"), [({"match": "*.XML"}, ["a.xml"]), ({"mask": r"b\d.(csv|txt)"}, ["b1.csv"])]
)
def test_match_and_mask(world, choice, taken):
    for name in ("a.xml", "b1.csv", "bb.csv"):
        world.source.put(name, PAYMENT)
    assert names(world.configure(source=choice).run().delivered) == taken


@pytest.mark.parametrize(("flatten", "arrived"), [(False, ["a", "x/b", "x/y/c"]), (True, ["a", "b", "c"])])
def test_subfolders_go_but_not_hidden_ones_nor_the_archive(any_world, flatten, arrived):
    source = {"subfolders": True, "after": {"move_to": f"{any_world.source.path}/done/%Year%"}}
    any_world.configure(source=source, destination={"flatten": flatten})
    for name in ("a", "x/b", "x/y/c", ".git/d"):
        any_world.source.put(name, PAYMENT)
    any_world.run()
    assert any_world.run().state == "empty"
    assert any_world.destination.names() == arrived
    year = clock.now().astimezone().year
    assert any_world.source.names() == [".git/d", f"done/{year}/a", f"done/{year}/x/b", f"done/{year}/x/y/c"]


def test_an_explicit_list_takes_only_those_files_without_listing(new_world):
    world = new_world("sftp -P opendir>file")
    world.configure(source={"files": ["b.txt", "x/a.txt", "gone.txt"], "if_none": "error"})
    for name in ("b.txt", "x/a.txt", "c.txt"):
        world.source.put(name, PAYMENT)
    result = world.run()
    assert (world.destination.names(), world.source.names()) == (["a.txt", "b.txt"], ["c.txt"])
    assert result.errors[0].endswith("gone.txt is missing")


@pytest.mark.parametrize("route", ["file>file", "sftp -P opendir>file"])
def test_a_listed_file_that_arrives_during_the_claim_is_not_left_hidden(new_world, route):
    world = new_world(route).configure(source={"files": ["a.txt"]})
    world.source.put("a.txt", PAYMENT)
    world.run(once("before rename .claim", lambda: world.source.put("a.txt", b"newcomer")))
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", b"newcomer")])


def test_a_file_that_failed_in_yesterdays_folder_is_still_owed(world, monkeypatch):
    world.configure(source={"path": f"{world.source.path}/%Date%"}, timezone="UTC")
    world.source.put(f"{clock.now():%Y-%m-%d}/a.txt", PAYMENT)
    world.destination.put("a.txt", b"in the way")
    assert world.run().state == "failed"
    world.destination.take("a.txt")
    tomorrow = clock.now() + timedelta(days=1)
    monkeypatch.setattr(clock, "now", lambda: tomorrow)
    assert names(world.run().delivered) == ["a.txt"]


def test_odd_names_are_carried_unchanged_and_a_line_break_is_refused(any_world):
    odd = [" both ends ", "*?[a]\\b", "%Date%${HOME}", os.fsdecode(b"caf\xe9"), "ä" * 127 + "x", "-rf"]
    for name in [*odd, "two\nlines"]:
        any_world.source.put(name, PAYMENT)
    result = any_world.run()
    assert any_world.destination.names() == sorted(odd)
    assert any_world.source.names() == names(result.failed) == ["two\nlines"]
    assert all(event.message.isprintable() for event in any_world.events())


def test_a_files_name_cannot_steer_it_out_of_a_folder_made_of_macros(world):
    world.configure(source={"mask": "*"}, destination={"path": f"{world.destination.path}/%SourceFileName%"})
    world.source.put("...txt", PAYMENT)
    assert "is a path" in world.run().failed[0]["error"]
    assert not (world.root / "...txt").exists()


@pytest.mark.slow
def test_65000_files_cost_one_listing_and_no_request_for_a_skipped_one(any_world):
    any_world.configure(source={"match": "*.xml"}).source.put("a.xml", PAYMENT)
    for number in range(65_000):
        os.close(os.open(f"{any_world.source.path}/{number}.skip", os.O_CREAT))
    any_world.let_others_act = lambda: None
    moments = []
    assert names(any_world.run(moments.append).delivered) == ["a.xml"]
    assert len([each for each in moments if each.matches("before list /source")]) == 1
    assert not [each for each in moments if ".skip" in each.subject]


def test_a_baseline_records_what_is_there_and_touches_nothing(any_world):
    any_world.source.put("old.txt", PAYMENT)
    any_world.run(feed=Baseline())
    any_world.source.put("new.txt", PAYMENT)
    any_world.run()
    assert (any_world.source.names(), any_world.destination.names()) == (["old.txt"], ["new.txt"])
