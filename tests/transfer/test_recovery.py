"""Each row of recovery's table, and each rule that it rests on."""

import os
import signal
import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from ferrybus.cli.main import execute
from ferrybus.endpoints import Denied, Passing
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError
from ferrybus.transfer.record.lease import TransferBusy
from tests.support.acts import failing, once
from tests.support.victim import FROZEN, KILLED
from tests.support.world import Folder
from tests.transfer.scenarios import OTHER, PAYMENT, SPLIT

STAGED = "after commit file.staged"
PUBLISHED = "after rename .tmp>"
DELIVERED = "after commit file.delivered"


@pytest.fixture
def kill(nursery):
    def kill(world, at):
        if not world.produced:
            world.will_produce("a.txt", PAYMENT)
        assert nursery.run(world, at) == KILLED, world.account()

    return kill


@pytest.fixture
def in_doubt(world, kill):
    kill(world, STAGED)
    clear_hidden_files(world)
    assert len(world.run().in_doubt) == 1
    return world


def clear_hidden_files(world):
    for name in world.destination.hidden():
        world.destination.take(name)


def moments_of(world, **options):
    moments = []
    world.run(moments.append, **options)
    return moments


def uploads(moments):
    return [each for each in moments if each.matches("before write") and "witness" not in each.subject]


def assert_in_order(moments, *patterns):
    remaining = iter(moments)
    for pattern in patterns:
        assert any(each.matches(pattern) for each in remaining), f"no '{pattern}' in its place"


def test_every_decision_is_committed_before_its_act_and_every_act_synced_before_its_commit(any_world):
    any_world.will_produce("a.txt", PAYMENT)
    moments = moments_of(any_world)
    assert_in_order(
        moments,
        *("after commit folder.opened", "before write witness", "after write witness", "before write .tmp"),
        *("after write .tmp", "before sync_folder /destination", "before commit file.staged", STAGED),
        *("before rename .tmp>", PUBLISHED, "after sync_folder /destination", "before commit file.delivered"),
        *(DELIVERED, "before rename >", "after rename .claim", "after sync_folder /source"),
        *("before commit file.claimed", "after commit file.claimed", "before remove .claim"),
        *("after sync_folder /source", "before commit file.disposed", "after remove witness"),
    )
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_leftovers_are_put_on_record_then_removed_and_the_file_is_sent_afresh(any_world, kill):
    kill(any_world, "before commit file.staged")
    (leftover,) = any_world.destination.temporary()
    moments = moments_of(any_world)
    assert_in_order(moments, "after commit folder.swept", f"before remove {leftover}", "during write .tmp")
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_a_staged_file_is_renamed_and_never_uploaded_again_even_if_its_source_is_gone(any_world, kill):
    kill(any_world, STAGED)
    any_world.source.take("a.txt")
    assert uploads(moments_of(any_world)) == []
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_a_final_file_with_our_hash_is_delivered_and_its_temporary_name_removed(any_world, kill):
    kill(any_world, STAGED)
    folder = any_world.destination
    os.link(folder.path / folder.temporary()[0], folder.path / "a.txt")
    assert any_world.run().state == "succeeded"
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_a_file_that_the_receiver_took_is_inferred_delivered_and_a_copy_is_retained(any_world, kill):
    any_world.eager_receiver = True
    kill(any_world, PUBLISHED)
    any_world.drain()
    any_world.assert_each_arrived_once()
    assert [event.data["inferred"] for event in any_world.events("file.delivered")] == [True]
    assert any_world.stored("retained") == [PAYMENT]


def test_a_staged_file_that_lost_its_tail_in_a_power_cut_is_sent_afresh(world, kill):
    kill(world, STAGED)
    os.truncate(world.destination.path / world.destination.temporary()[0], 3)
    world.drain()
    world.assert_each_arrived_once()


def test_with_the_witness_gone_too_the_file_is_in_doubt_kept_and_not_sent_again(in_doubt):
    events = len(in_doubt.events())
    assert in_doubt.run().state == "failed"
    assert (in_doubt.source.files(), in_doubt.destination.names()) == ({"a.txt": PAYMENT}, [])
    assert [event.level for event in in_doubt.events("file.in_doubt")] == ["error"]
    assert len(in_doubt.events()) == events


def test_without_a_witness_a_taken_file_is_in_doubt(world, kill):
    world.configure(destination={"witness": False}).eager_receiver = True
    kill(world, PUBLISHED)
    assert len(world.run().in_doubt) == 1
    assert world.source.names() == ["a.txt"]


def test_a_cleared_witness_is_never_written_again(world, kill):
    world.configure(order="name").will_produce("a.txt", PAYMENT)
    world.will_produce("b.txt", OTHER)
    cleaner = once(DELIVERED, lambda: clear_hidden_files(world))
    moments = []
    world.run(cleaner, moments.append)
    assert len([each for each in moments if each.matches("before write witness")]) == 1
    world.drain()
    world.assert_each_arrived_once()


def test_a_temporary_file_that_vanishes_under_a_living_run_is_in_doubt_not_delivered(world):
    world.will_produce("a.txt", PAYMENT)
    result = world.run(once(STAGED, lambda: world.destination.take(world.destination.temporary()[0])))
    assert (len(result.in_doubt), result.delivered, world.source.names()) == (1, [], ["a.txt"])


def test_resolve_resend_sends_it_once(in_doubt, capsys):
    assert execute(["status", "-c", str(in_doubt.config)]) == 1
    file_id = in_doubt.concerns()[0].id
    assert f"ferrybus resolve {file_id}" in capsys.readouterr().out
    assert (
        execute(["resolve", file_id[:6], "--resend", "--reason", "bank said no", "-c", str(in_doubt.config)])
        == 0
    )
    in_doubt.drain()
    in_doubt.assert_each_arrived_once()
    assert in_doubt.events("file.resolved")[0].data["reason"] == "bank said no"


def test_resolve_resend_works_after_the_producer_has_replaced_the_source(in_doubt):
    in_doubt.source.put("a.txt", OTHER)
    in_doubt.drain()
    in_doubt.resolve("resend")
    in_doubt.drain()
    in_doubt.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", OTHER)])


def test_resolve_delivered_disposes_of_the_source_without_sending_and_retains_a_copy(in_doubt):
    in_doubt.resolve("delivered")
    in_doubt.drain()
    in_doubt.assert_each_arrived_once([])
    assert in_doubt.stored("retained") == [PAYMENT]


def test_resolve_discard_leaves_the_source_and_can_be_taken_back(in_doubt):
    in_doubt.resolve("discard")
    assert in_doubt.drain().state == "empty"
    assert (in_doubt.source.names(), in_doubt.received()) == (["a.txt"], {})
    in_doubt.resolve("resend")
    in_doubt.drain()
    in_doubt.assert_each_arrived_once()


def test_resolve_refuses_what_is_not_in_doubt(world, kill):
    kill(world, STAGED)
    with pytest.raises(UsageError, match="not in doubt"):
        world.resolve("resend")
    assert execute(["resolve", "ffffffff", "--resend", "-c", str(world.config)]) == 2


def test_in_doubt_resend_sends_again_by_itself(world, kill):
    kill(world.configure(in_doubt="resend"), STAGED)
    clear_hidden_files(world)
    assert world.run().state == "succeeded"
    world.drain()
    world.assert_each_arrived_once()


def test_a_withdrawal_is_on_record_before_the_removal_so_it_never_passes_for_a_delivery(new_world, kill):
    world = new_world("file>sftp -P rename,posix-rename")
    kill(world, "after remove .tmp")
    world.configure(destination={"publish": "direct"})
    world.drain()
    world.assert_each_arrived_once()


def test_a_withdrawn_file_that_another_run_could_have_published_is_in_doubt(new_world, kill):
    world = new_world("file>sftp -P rename,posix-rename")
    kill(world, STAGED)
    kill(world, "after remove .tmp")
    assert len(world.run().in_doubt) == 1


@pytest.mark.parametrize("stream_has_closed", [False, True])
def test_a_temporary_name_that_is_back_after_a_power_cut_is_published(any_world, kill, stream_has_closed):
    kill(any_world, DELIVERED)
    if stream_has_closed:
        any_world.run()
        any_world.will_produce("b.txt", OTHER)
    (any_world.destination.path / "a.txt").rename(any_world.events("file.staged")[0].data["temp"])
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_a_claim_that_is_back_after_a_power_cut_is_removed_and_not_sent(any_world):
    any_world.will_produce("a.txt", PAYMENT)
    any_world.run()
    any_world.source.put(os.path.basename(any_world.events("file.claimed")[0].data["claim"]), PAYMENT)
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_after_the_claim_an_identical_file_under_the_same_name_is_a_new_file(any_world, kill):
    any_world.will_produce("a.txt", PAYMENT, PAYMENT)
    kill(any_world, "after remove .claim")
    any_world.drain()
    any_world.assert_each_arrived_once()


@pytest.mark.parametrize("third", [[], [b"a third version"]])
def test_a_file_that_arrives_just_before_the_claim_is_sent_not_deleted(any_world, third):
    any_world.will_produce("a.txt", PAYMENT, *third)
    any_world.run(once("before rename .claim", lambda: any_world.source.put("a.txt", b"newcomer")))
    any_world.drain()
    any_world.assert_each_arrived_once([*any_world.produced, ("a.txt", b"newcomer")])
    assert [event.data["size"] for event in any_world.events("file.delivered")][:2] == [len(PAYMENT), 8]


def test_a_rewrite_within_the_same_second_is_found_by_its_hash(new_world):
    world, second = new_world("sftp>file"), int(clock.now().timestamp())
    world.source.put("a.txt", PAYMENT, modified=second)
    world.run(once(DELIVERED, lambda: world.source.put("a.txt", OTHER, modified=second)))
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", OTHER)])


def test_a_source_that_is_old_by_the_servers_clock_is_read_only_once(any_world):
    any_world.will_produce("a.txt", PAYMENT)
    assert len([each for each in moments_of(any_world) if each.matches("before read")]) == 1


def test_a_local_rewrite_that_restores_size_and_time_is_still_a_new_file(world):
    def rewrite():
        path = world.source.path / "a.txt"
        before = path.stat()
        while path.stat().st_ctime_ns == before.st_ctime_ns:
            path.write_bytes(OTHER)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    world.will_produce("a.txt", PAYMENT)
    world.run(once(DELIVERED, rewrite))
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", OTHER)])


def test_the_claim_uses_posix_rename_and_publishing_the_plain_one(new_world):
    world = new_world("sftp -P rename>sftp -P posix-rename")
    world.will_produce("a.txt", PAYMENT)
    assert_in_order(moments_of(world), PUBLISHED, "after rename .claim")
    world.drain()
    world.assert_each_arrived_once()


def test_a_source_that_cannot_rename_is_checked_and_deleted(new_world, kill):
    world = new_world("sftp -P rename,posix-rename>file")
    kill(world, "after commit file.claimed")
    world.source.put("a.txt", b"newcomer")
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT), ("a.txt", b"newcomer")])


def test_publishing_never_replaces_a_file_that_has_just_appeared(any_world):
    any_world.will_produce("a.txt", PAYMENT)
    result = any_world.run(once(STAGED, lambda: any_world.destination.put("a.txt", b"theirs")))
    assert "already exists" in result.failed[0]["error"]
    assert (any_world.destination.files(), any_world.source.names()) == ({"a.txt": b"theirs"}, ["a.txt"])


def test_a_later_file_for_one_name_waits_until_the_earlier_is_settled(world):
    world.configure(destination={"name": "all.txt"}, retries=0)
    world.will_produce("a.txt", PAYMENT)
    world.will_produce("b.txt", PAYMENT)
    result = world.run(failing("before rename .tmp>", Passing("timed out")))
    assert [each["source_name"] for each in result.failed] == ["a.txt", "b.txt"]
    world.drain()
    world.assert_each_arrived_once([("all.txt", PAYMENT)] * 2)


def test_a_delivered_file_is_remembered_while_its_share_is_not_mounted(any_world, kill):
    kill(any_world, DELIVERED)
    folder = any_world.source.path
    away = folder.rename(any_world.root / "unmounted")
    folder.mkdir()
    any_world.run()
    away.replace(folder)
    any_world.drain()
    any_world.assert_each_arrived_once()


def test_a_second_run_is_refused_while_the_first_lives(world, nursery):
    world.will_produce("a.txt", PAYMENT)
    assert nursery.run(world, STAGED, signal.SIGSTOP) == FROZEN
    with pytest.raises(TransferBusy, match="already running"):
        world.run()
    assert nursery.thaw() == 0
    world.drain()
    world.assert_each_arrived_once()


@pytest.mark.parametrize("at", ["before list /destination", "after commit folder.closed"])
def test_a_superseded_run_cannot_sweep_what_its_successor_needs(world, nursery, monkeypatch, at):
    world.plugin(SPLIT)
    world.configure(steps=[{"type": "own:Split"}]).eager_receiver = True
    world.will_produce("a.txt", PAYMENT, OTHER)
    assert nursery.run(world, at, signal.SIGSTOP) == FROZEN
    later = clock.now() + timedelta(hours=1)
    monkeypatch.setattr(clock, "now", lambda: later)
    woken = []
    assert world.run(once(STAGED, lambda: woken.append(nursery.thaw()))).state == "succeeded"
    assert woken == [1]
    world.drain()
    assert sum(world.received().values()) == 4
    world.assert_tidy()


def test_an_edited_configuration_cannot_misdirect_recovery(new_world, kill):
    world = new_world("file>sftp")
    kill(world.configure(source={"after": {"move_to": "archive"}}), STAGED)
    promised, world.destination = world.destination, Folder(world.root / "elsewhere")
    assert world.configure(destination={"name": "*.new"}).run().state == "succeeded"
    assert (promised.files(), world.destination.names()) == ({"a.txt": PAYMENT}, [])
    assert Folder(world.root / "archive").files() == {"a.txt": PAYMENT}


def test_a_recovered_file_keeps_the_name_first_chosen(world, kill, monkeypatch):
    kill(world.configure(destination={"name": "%Date%_%Guid%_%TransferId%"}, timezone="UTC"), "during write")
    found = world.events("file.found")[0]
    later = clock.now() + timedelta(days=3)
    monkeypatch.setattr(clock, "now", lambda: later)
    world.run()
    naming = found.data["naming"]
    assert world.destination.names() == [
        f"{naming['time'][:10]}_{naming['guid']}_{found.headers['run'].upper()}"
    ]


def test_all_outputs_arrive_though_the_source_is_replaced_after_the_first(world, kill):
    world.plugin(SPLIT)
    kill(world.configure(steps=[{"type": "own:Split"}]), DELIVERED)
    world.source.put("a.txt", b"x y")
    world.drain()
    world.assert_each_arrived_once([("0.txt", b"pay"), ("1.txt", b"100"), ("0.txt", b"x"), ("1.txt", b"y")])


def test_hidden_files_of_another_log_are_left_alone_and_reported(world, kill):
    kill(world, STAGED)
    theirs = world.destination.hidden()
    world.state.rename(world.root / "another state")
    world.run()
    assert world.destination.hidden() == theirs
    assert sorted(world.events("folder.foreign_files")[0].data["names"]) == theirs


def test_an_account_that_may_not_list_leaves_nothing_behind_after_a_kill(new_world, kill):
    world = new_world("file>sftp -P opendir,stat,lstat")
    kill(world, "during write .tmp")
    world.drain()
    world.assert_each_arrived_once()


def test_a_rename_whose_reply_is_lost_is_settled_without_sending_again(any_world):
    any_world.will_produce("a.txt", PAYMENT)
    any_world.eager_receiver, moments = True, []
    assert any_world.run(failing(PUBLISHED, Passing("connection lost")), moments.append).state == "succeeded"
    assert len(uploads(moments)) == 1
    any_world.assert_each_arrived_once()


def test_a_direct_write_that_the_receiver_took_before_the_commit_is_in_doubt(world, kill):
    kill(world.configure(destination={"publish": "direct"}), "after write")
    world.let_receiver_act()
    assert len(world.run().in_doubt) == 1
    assert (world.source.names(), world.destination.names()) == (["a.txt"], [])


def test_an_append_that_meets_other_bytes_is_in_doubt(world, kill):
    world.destination.put("a.txt", b"old\n")
    kill(world.configure(destination={"if_exists": "append"}), "during append")
    world.destination.put("a.txt", b"old\nsomeone else's")
    assert len(world.run().in_doubt) == 1
    assert world.destination.files() == {"a.txt": b"old\nsomeone else's"}


def test_a_refused_overwrite_puts_the_old_file_back(new_world):
    world = new_world("file>sftp -P posix-rename").configure(destination={"if_exists": "overwrite"})
    world.destination.put("a.txt", b"old")
    world.will_produce("a.txt", PAYMENT)

    def refuse_once_it_is_aside(moment):
        if (
            moment.matches("before rename")
            and ".old." not in moment.subject
            and not world.destination.visible()
        ):
            raise Denied("quota")

    assert world.run(refuse_once_it_is_aside).state == "failed"
    assert (world.destination.files(), world.source.names()) == ({"a.txt": b"old"}, ["a.txt"])


@pytest.mark.parametrize("damage", ["data = '{}'", "stream = 'transfer/job'"])
def test_a_damaged_stream_is_reported_by_verify(world, capsys, damage):
    world.configure(source={"after": "keep"}).source.put("a.txt", PAYMENT, modified=None)
    world.run()
    with closing(sqlite3.connect(world.state / "log.sqlite")) as database, database:
        database.execute(f"UPDATE events SET {damage} WHERE type = 'file.kept'")
    assert execute(["verify", "-c", str(world.config)]) == 1
    assert "damaged" in capsys.readouterr().out
