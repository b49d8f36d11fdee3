"""Retained content, `fetch` and `replay`."""

import itertools
import json
from datetime import timedelta

import pytest

from ferrybus.cli.main import execute
from ferrybus.endpoints import Passing
from ferrybus.foundation import clock
from ferrybus.transfer.feeds import RecoveryOnly
from tests.support.acts import failing, watching
from tests.transfer.own_steps import with_steps
from tests.transfer.scenarios import OTHER, PAYMENT

TO_UTF16 = {"type": "encoding", "from": "utf-8", "to": "utf-16-le"}
SENT = PAYMENT.decode().encode("utf-16-le")
KEEPING = [
    {"retain": True, "steps": [TO_UTF16]},
    {"steps": [{"type": "bulk_log"}, TO_UTF16, {"type": "bulk_log"}]},
]


def ferrybus(world, *arguments):
    return execute([*map(str, arguments), "-c", str(world.config)])


def deliver(world, **transfer):
    world.configure(**transfer).will_produce("a.txt", PAYMENT)
    file_id = world.run().delivered[0]["id"]
    world.let_receiver_act()
    return file_id


@pytest.mark.parametrize("transfer", KEEPING)
def test_fetch_gives_the_delivered_bytes_and_never_overwrites(world, transfer):
    file_id, copy = deliver(world, **transfer), world.root / "copy"
    assert ferrybus(world, "fetch", file_id, "-o", copy) == 0
    assert (copy.read_bytes(), copy.stat().st_mode & 0o077) == (SENT, 0)
    assert ferrybus(world, "fetch", file_id, "-o", copy) == 2


def test_fetch_can_give_the_file_as_an_earlier_step_saw_it(world, capfdbinary):
    deliver(world, **KEEPING[1])
    first = world.events("file.retained")[0].data["hashes"][0]
    assert ferrybus(world, "fetch", "a.txt", "--sha256", first[:8]) == 0
    assert capfdbinary.readouterr().out == PAYMENT


@pytest.mark.parametrize("transfer", KEEPING)
def test_replay_sends_the_same_bytes_under_the_same_name_and_takes_no_new_file(world, transfer):
    destination = {"name": "%Sequence%-%Guid%-%DateTimeMs%-*"}
    file_id = deliver(world, destination=destination, duplicates="7d", **transfer)
    (arrived,) = world.received()
    world.source.put("new", OTHER)
    assert ferrybus(world, "replay", file_id, "--reason", "the bank lost it") == 0
    world.let_receiver_act()
    assert (world.received(), arrived[1], world.source.names()) == ({arrived: 2}, SENT, ["new"])
    assert [(each.data["of"], each.data["reason"]) for each in world.events("file.replayed")] == [
        (file_id, "the bank lost it")
    ]
    world.assert_tidy()


def test_replay_sends_every_output(world):
    with_steps(world, "Twice", retain=True).source.put("a", PAYMENT)
    world.drain()
    assert ferrybus(world, "replay", "a", "--reason", "again") == 0
    assert world.destination.names() == ["a", "copy of a"]


def test_replay_needs_a_reason_and_a_dry_run_changes_nothing(world, capsys):
    file_id = deliver(world, retain=True)
    events = len(world.events())
    assert ferrybus(world, "replay", file_id) == 2
    assert ferrybus(world, "replay", file_id, "--dry-run", "--json") == 0
    assert json.loads(capsys.readouterr().out)["destination"] == str(world.destination.path / "a.txt")
    assert (len(world.events()), world.destination.names()) == (events, [])


def test_replay_refuses_bytes_that_are_not_the_delivered_ones_or_are_damaged(new_world, capsys):
    world = new_world()
    assert (
        ferrybus(world, "replay", deliver(world, steps=[{"type": "bulk_log"}, TO_UTF16]), "--reason", "x")
        == 1
    )
    assert "were not retained" in capsys.readouterr().err
    world = new_world()
    file_id = deliver(world, retain=True)
    next(path for path in (world.state / "content/retained").rglob("*") if path.is_file()).write_bytes(OTHER)
    assert ferrybus(world, "replay", file_id, "--reason", "x") == 1
    assert ("damaged" in capsys.readouterr().err, world.destination.names()) == (True, [])


def test_an_interrupted_replay_is_finished_once_by_the_next_run(new_world):
    for moment in ("during write .tmp", "before rename .tmp>", "after rename .tmp>"):
        world = new_world()
        file_id = deliver(world, retain=True, retries=0)
        with watching(failing(moment, Passing("connection lost"))):
            assert ferrybus(world, "replay", file_id, "--reason", "x") == 1
        world.drain()
        world.assert_each_arrived_once([("a.txt", PAYMENT)] * 2)


def test_a_second_replay_is_refused_while_the_first_is_unfinished(world):
    file_id = deliver(world, retain=True)
    world.destination.put("a.txt", b"in the way")
    assert [ferrybus(world, "replay", file_id, "--reason", "x") for _ in range(2)] == [1, 2]
    world.resolve("discard")
    world.run()
    world.assert_tidy()


def test_the_recovery_that_goes_before_a_replay_expires_no_copy(world, monkeypatch):
    deliver(world, retain="2d")
    later = clock.now() + timedelta(days=4)
    monkeypatch.setattr(clock, "now", lambda: later)
    world.run(feed=RecoveryOnly())
    assert world.stored("retained") == [PAYMENT]


def test_copies_expire_after_their_period_and_not_before(world, monkeypatch):
    deliver(world, retain="2d", steps=[{"type": "bulk_log", "retain": "5d"}, TO_UTF16, {"type": "bulk_log"}])
    start = clock.now()
    for days, left in zip(itertools.count(2, 2), ([PAYMENT, SENT, SENT], [PAYMENT, SENT], [SENT])):
        monkeypatch.setattr(clock, "now", lambda days=days: start + timedelta(days=days))
        world.run()
        assert sorted(world.stored("retained"), key=len) == left
