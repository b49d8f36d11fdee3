"""What strict partners ask for, and servers that allow little."""

import os
import shutil
from datetime import timedelta

import asyncssh
import pytest

from ferrybus.cli.main import execute
from ferrybus.foundation import clock
from tests.support.acts import once
from tests.support.partner import Files, Partner
from tests.support.victim import KILLED
from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT


@pytest.fixture
def partner_world(new_world):
    """A world whose source or destination is a stand-in server with the given habits."""
    servers = []

    def make(side, files):
        def served(path):
            path.mkdir(parents=True)
            servers.append(Partner(path, files).__enter__())
            return Folder(path, {"type": "sftp", "path": "/", **servers[-1].settings})

        return new_world((served, Folder) if side == "source" else (Folder, served))

    yield make
    for server in servers:
        server.__exit__()


def names_seen(world, **options):
    seen = set()
    result = world.run(lambda moment: seen.update(world.destination.names()), **options)
    return result, seen


def test_with_temp_path_nothing_but_whole_files_ever_shows_in_the_folder(any_world):
    staging = Folder(any_world.root / "staging")
    any_world.configure(destination={"temp_path": str(staging.path)}).will_produce("a.txt", PAYMENT)
    assert names_seen(any_world)[1] == {"a.txt"}
    assert staging.names() == []


def test_with_temp_name_no_hidden_name_is_used(any_world):
    any_world.configure(destination={"temp_name": "*.part"})
    for name in ("a.xml", "a.pdf"):  # both want a.part
        any_world.will_produce(name, name.encode())
    _, seen = names_seen(any_world)
    assert "a.part" in seen
    assert all(name.endswith((".part", ".xml", ".pdf")) and not name.startswith(".") for name in seen)
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_someone_elses_file_under_the_temporary_name_is_left_alone(world):
    world.configure(destination={"temp_name": "*.part"}).will_produce("a.xml", PAYMENT)
    world.destination.put("a.part", b"theirs")
    for _ in range(2):
        assert "a.part is taken" in world.run().failed[0]["error"]
    assert world.destination.files() == {"a.part": b"theirs"}


def test_without_a_witness_only_the_temporary_file_is_made(world):
    world.configure(destination={"witness": False}).will_produce("a.txt", PAYMENT)
    assert len(names_seen(world)[1]) == 2


@pytest.mark.parametrize("publish", ["rename", "direct"])
def test_a_done_marker_follows_its_whole_file_and_precedes_the_commit(any_world, publish):
    any_world.configure(destination={"marker": "*.done", "publish": publish}).will_produce("a.txt", PAYMENT)

    def look(moment):
        marked = "a.done" in any_world.destination.names()
        assert not marked or any_world.destination.files()["a.txt"] == PAYMENT
        assert marked or not moment.matches("before commit file.delivered")

    assert any_world.run(look).state == "succeeded"
    assert any_world.destination.names() == ["a.done", "a.txt"]


def test_an_old_done_marker_does_not_announce_a_half_written_file(world):
    world.configure(destination={"marker": "*.done", "publish": "direct", "if_exists": "overwrite"})
    world.destination.put("a.done", b"")
    world.will_produce("a.txt", PAYMENT)
    meanwhile = []
    world.run(once("during write", lambda: meanwhile.extend(world.destination.names())))
    assert (meanwhile, world.destination.names()) == (["a.txt"], ["a.done", "a.txt"])


def test_a_server_without_rename_is_told_apart_and_nothing_is_left_there(new_world):
    world = new_world("file>sftp -P rename,posix-rename")
    world.will_produce("a.txt", PAYMENT)
    assert "publish: direct" in world.run().failed[0]["error"]
    assert (world.destination.names(), world.source.names()) == ([], ["a.txt"])


def test_an_upload_only_account_is_told_to_publish_directly_and_then_gets_the_file(new_world):
    world = new_world("file>sftp -P rename,posix-rename,remove")
    world.will_produce("a.txt", PAYMENT)
    for _ in range(2):
        assert "publish: direct" in world.run().failed[0]["error"]
    assert len(world.destination.temporary()) == 1
    assert world.configure(destination={"publish": "direct"}).drain().state == "succeeded"
    assert (world.received(), world.source.names(), world.concerns()) == ({("a.txt", PAYMENT): 1}, [], [])


def test_a_refused_file_that_only_the_partner_can_remove_goes_once_that_is_done(new_world):
    world = new_world("file>sftp -P remove")
    world.will_produce("a.txt", PAYMENT)
    assert world.run(once("before rename", lambda: world.destination.put("a.txt", OTHER))).state == "failed"
    for name in ("a.txt", *world.destination.temporary()):
        world.destination.take(name)
    assert world.drain().state == "succeeded"
    assert world.received() == {("a.txt", PAYMENT): 1}


def test_a_connection_check_quotes_the_refusal_to_list(new_world, capsys):
    world = new_world("file>sftp -P opendir")
    assert execute(["check", "--connect", "-c", str(world.config)]) == 0
    assert "Permission denied" in capsys.readouterr().out.partition("may not be listed")[2]


def test_a_blind_drop_works_and_never_takes_denied_for_absent(new_world, nursery):
    denied = "opendir,stat,lstat,fstat,read,rename,posix-rename,remove,mkdir,setstat,fsetstat,fsync"
    world = new_world(f"file>sftp -P {denied}").configure(destination={"publish": "direct"})
    world.will_produce("a.txt", PAYMENT, OTHER)
    assert world.run().state == "succeeded"
    assert world.run().state == "failed"
    assert world.destination.files() == {"a.txt": PAYMENT}
    world.let_receiver_act()
    assert nursery.run(world, "after write") == KILLED
    assert len(world.run().in_doubt) == 1


def test_a_server_that_refuses_to_sync_or_set_times_gets_each_file_once(new_world):
    world = new_world("file>sftp -P fsync,setstat,fsetstat,lsetstat").configure(
        destination={"keep_modified": True}
    )
    world.will_produce("a.txt", PAYMENT)
    assert world.drain().state == "succeeded"
    world.assert_each_arrived_once()


def test_witnesses_do_not_pile_up_where_nothing_may_be_removed(new_world):
    world = new_world("file>sftp -P remove")
    world.will_produce("a.txt", PAYMENT, OTHER, PAYMENT)
    assert world.drain().state == "succeeded"
    assert (sum(world.received().values()), len(world.destination.hidden())) == (3, 1)


def test_a_direct_write_counts_though_the_server_takes_the_file_on_close(partner_world):
    class Snatching(Files):
        def close(self, file):
            super().close(file)
            shutil.move(self.partner.folder / "a.txt", self.partner.folder.parent / "snatched")

    world = partner_world("destination", Snatching).configure(destination={"publish": "direct"})
    world.will_produce("a.txt", PAYMENT)
    assert world.run().state == "succeeded"
    assert (world.root / "snatched").read_bytes() == PAYMENT


class FetchOnce(Files):
    def open(self, path, flags, attributes):
        file = super().open(path, flags, attributes)
        os.unlink(self.map_path(path))
        return file


def test_a_file_that_can_be_fetched_once_is_spooled_and_retries_use_the_spool(partner_world):
    world = partner_world("source", FetchOnce).configure(source={"spool": True})
    world.will_produce("a.txt", PAYMENT)
    world.destination.put("a.txt", b"in the way")
    assert (world.run().state, world.source.names()) == ("failed", [])
    world.destination.take("a.txt")
    world.drain()
    world.assert_each_arrived_once()


class WrongInListing(Files):
    async def scandir(self, path):
        async for entry in super().scandir(path):
            entry.attrs.size = 3
            yield entry


class AlwaysWrong(WrongInListing):
    def lstat(self, path):
        attributes = asyncssh.SFTPAttrs.from_local(super().lstat(path))
        attributes.size = 3
        return attributes

    stat = lstat


def test_a_server_that_contradicts_its_own_listing_does_not_keep_a_file_waiting_in_silence(partner_world):
    world = partner_world("source", WrongInListing)
    world.will_produce("a.txt", PAYMENT)
    assert world.run().waiting == 1
    assert "name the file in 'files'" in world.run().failed[0]["error"]
    world.configure(source={"files": "a.txt"}).drain()
    world.assert_each_arrived_once()


def test_a_wrong_listed_size_fails_the_file_and_names_the_setting(partner_world):
    world = partner_world("source", AlwaysWrong)
    world.will_produce("a.txt", PAYMENT)
    assert "check_size: false" in world.run().failed[0]["error"]
    assert world.destination.names() == []
    world.configure(source={"check_size": False}).drain()
    world.assert_each_arrived_once()


@pytest.mark.parametrize("name", ["../escaped", "/escaped", "a\r\nDELE b", "..\\escaped"])
def test_a_name_from_a_listing_cannot_lead_out_of_the_folder(partner_world, name):
    class Hostile(Files):
        async def scandir(self, path):
            async for entry in super().scandir(path):
                entry.filename = entry.filename.replace(b"bait", name.encode())
                yield entry

    world = partner_world("source", Hostile).configure(source={"mask": "*"})
    world.source.put("bait", OTHER)
    world.source.put("a.txt", PAYMENT)
    assert [each["source_name"] for each in world.run().failed] == [name]
    assert world.destination.names() == ["a.txt"]
    assert not (world.root / "escaped").exists()


def test_claim_first_keeps_a_competing_poller_away(any_world):
    any_world.configure(source={"claim_first": True}, order="name")
    for name in ("a", "b"):
        any_world.source.put(name, PAYMENT)
    theirs = []
    result = any_world.run(once("during read", lambda: theirs.extend(filter(any_world.source.take, "ab"))))
    assert (theirs, result.failed) == (["b"], [])
    any_world.run()
    any_world.drain()
    any_world.assert_each_arrived_once([("a", PAYMENT)])


def test_claim_first_leaves_the_next_files_marker_though_it_has_the_same_time(new_world):
    world = new_world("sftp>file").configure(source={"claim_first": True, "marker": "*.done"})

    def produce(content):
        world.source.put("a.txt", content)
        world.source.put("a.done", b"")

    produce(PAYMENT)
    world.run(once("during read", lambda: produce(OTHER)))
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", OTHER)])


def test_a_file_found_after_the_cut_off_is_held_until_someone_decides(world, set_time):
    world.configure(not_after="15:30", timezone="Europe/Helsinki")
    set_time("2027-06-01 15:29+03:00")
    world.will_produce("a", PAYMENT, OTHER)
    assert world.run().state == "succeeded"
    world.let_receiver_act()
    for now in ("2027-06-01 15:31+03:00", "2027-06-02 06:00+03:00"):
        set_time(now)
        assert [each["reason"] for each in world.run().held] == ["it is late: not_after was 2027-06-01 15:30"]
        assert world.destination.names() == []
    assert [event.level for event in world.events("file.held")] == ["error"]
    world.resolve("resend")
    world.drain()
    world.assert_each_arrived_once()


@pytest.mark.parametrize("publish", ["rename", "direct"])
def test_a_file_that_becomes_late_on_its_way_is_not_published(world, set_time, publish):
    set_time("2027-06-01 15:29Z")
    world.configure(not_after="15:30", timezone="UTC", destination={"publish": publish}).will_produce(
        "a", PAYMENT
    )
    assert len(world.run(once("before list /destination", lambda: set_time("2027-06-01 15:31Z"))).held) == 1
    assert world.destination.names() == []
    world.resolve("delivered")
    world.drain()
    world.assert_each_arrived_once([])


def test_a_staged_file_is_withdrawn_if_recovery_comes_too_late(world, nursery, monkeypatch):
    world.configure(not_after="1h").source.put("a", PAYMENT, modified=None)
    assert nursery.run(world, "after commit file.staged") == KILLED
    later = clock.now() + timedelta(hours=2)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert len(world.run().held) == 1
    assert (world.destination.names(), world.source.names()) == ([], ["a"])


@pytest.mark.parametrize(
    ("destination", "there"), [({"publish": "direct"}, {}), ({"if_exists": "append"}, {"a": OTHER})]
)
def test_a_write_in_place_is_not_taken_up_after_the_cut_off(world, nursery, monkeypatch, destination, there):
    world.configure(not_after="1h", destination=destination).source.put("a", PAYMENT, modified=None)
    if there:
        world.destination.put("a", OTHER)
    assert nursery.run(world, "after commit file.staged") == KILLED
    if not there:
        world.destination.put("a", PAYMENT[:3])
    later = clock.now() + timedelta(hours=2)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert len(world.run().held) == 1
    assert (world.destination.files(), world.source.names()) == (there, ["a"])


def test_a_doubt_says_that_the_marker_may_be_missing(world, nursery):
    world.configure(destination={"publish": "direct", "marker": "*.done"}).source.put("a.txt", PAYMENT)
    assert nursery.run(world, "after commit file.staged") == KILLED
    assert "its marker a.done may be missing" in world.run().in_doubt[0]["reason"]


def test_a_repeat_of_the_same_content_is_held_within_the_period_and_not_after(world, set_time):
    world.configure(duplicates="7d").eager_receiver = True
    set_time("2027-06-01 12:00Z")
    for name, content in (("a", PAYMENT), ("b", PAYMENT), ("c", OTHER), ("empty", b""), ("void", b"")):
        world.source.put(name, content)
    assert len(world.run().held) == 1
    world.resolve("delivered")
    set_time("2027-06-08 11:00Z")
    world.source.put("d", OTHER)
    assert [each["reason"] for each in world.run().held] == [
        "it has the same content as c, sent 2027-06-01 12:00 UTC"
    ]
    world.resolve("resend")
    set_time("2027-06-08 13:00Z")
    world.source.put("e", PAYMENT)
    assert world.run().state == "succeeded"
    assert sorted(content for _, content in world.received()) == [b"", b"", PAYMENT, PAYMENT, OTHER, OTHER]
    assert world.source.names() == []
    world.assert_tidy()


def test_content_that_never_went_is_no_duplicate(world):
    world.configure(duplicates="7d").will_produce("a", PAYMENT)
    world.destination.put("a", b"in the way")
    assert len(world.run().failed) == 1
    world.source.take("a")
    world.source.put("b", PAYMENT)
    assert len(world.run().delivered) == 1
