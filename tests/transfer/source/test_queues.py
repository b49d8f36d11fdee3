"""Transfers from and to a queue: the unmodified Service Bus SDK, over the wire to the test broker."""

import hashlib
import shutil
import uuid
from datetime import timedelta

import pytest

from ferrybus.cli.main import execute
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import ConfigError
from ferrybus.service import approvals
from tests.support.acts import once
from tests.support.broker import Broker, typed
from tests.support.console import ensure_user
from tests.support.servers import free_port
from tests.support.victim import KILLED
from tests.support.world import Folder
from tests.transfer import scenarios
from tests.transfer.destination.test_groups import regroup
from tests.transfer.own_steps import with_steps
from tests.transfer.route_scenarios import reroute, route
from tests.transfer.scenarios import OTHER, PAYMENT
from tests.transfer.sweeps import kill_at_each_step


class Queue(Folder):
    def __init__(self, broker, settings, **options):
        self.broker, self.name = broker, uuid.uuid4().hex
        broker.create_queue(self.name, **options)
        self.settings = {"type": "servicebus", **broker.settings(queue=self.name, wait="20ms"), **settings}

    def put(self, name, content, modified=None, **fields):
        self.broker.put(self.name, content, name=name, **fields)

    def names(self):
        return [each.name for each in self.broker.messages(self.name)]

    def take(self, name):
        (message,) = self.broker.take(self.name)
        return message.body

    def dead_letters(self):
        return {each.name: each.reason for each in self.broker.dead_letters(self.name)}

    def forget_the_dead(self):
        self.broker.expire_locks(self.name)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def queue(broker):
    return lambda settings=None, **options: lambda path: Queue(broker, settings or {}, **options)


@pytest.fixture
def deduplicating(queue):
    return queue({"duplicate_window": "10m"}, duplicate_window=600)


@pytest.mark.slow
def test_a_kill_at_any_step_of_reading_a_queue_loses_and_doubles_nothing(nursery, new_world, queue):
    def scenario(world):
        world.eager_receiver = True
        world.produced = [("a.txt", PAYMENT)]
        world.source.put("a.txt", PAYMENT)
        return world.assert_each_arrived_once

    kill_at_each_step(nursery, lambda: new_world((queue(), Folder)), scenario)


@pytest.mark.slow
def test_a_kill_at_any_step_of_sending_loses_and_doubles_nothing(nursery, new_world, deduplicating):
    def scenario(world):
        world.eager_receiver = True
        world.will_produce("a.txt", PAYMENT)
        return world.assert_each_arrived_once

    kill_at_each_step(nursery, lambda: new_world((Folder, deduplicating)), scenario)


def test_the_same_content_sent_twice_is_not_dropped_as_a_repeat(new_world, deduplicating):
    world = new_world((Folder, deduplicating))
    check = scenarios.plain(world)
    world.drain()
    check()


@pytest.mark.slow_except("lose_request")
@pytest.mark.parametrize("fault", ["lose_request", "lose_reply"])
def test_a_broken_connection_on_either_side_loses_and_doubles_nothing(
    new_world, broker, queue, deduplicating, fault
):
    world = new_world((queue(), deduplicating))
    world.source.put("a.txt", PAYMENT, properties={"Customer": "001"})
    broker.fail_next("send", fault)
    broker.fail_next("complete", fault)
    world.run()
    world.receiver_is_away = True
    world.drain()
    (message,) = broker.messages(world.destination.name)
    assert (message.body, message.properties) == (PAYMENT, {"FileName": "a.txt", "Customer": "001"})
    assert (world.source.names(), world.concerns()) == ([], [])


@pytest.mark.parametrize("has_window", [False, True])
def test_a_cut_off_send_that_the_broker_would_not_drop_is_in_doubt(
    new_world, nursery, monkeypatch, queue, deduplicating, has_window
):
    world = new_world((Folder, deduplicating if has_window else queue()))
    world.will_produce("a.txt", PAYMENT)
    assert nursery.run(world, "after send") == KILLED
    later = clock.now() + timedelta(minutes=9)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert len(world.run().in_doubt) == 1
    world.resolve("delivered")
    world.drain()
    world.assert_each_arrived_once()


def test_a_message_whose_stored_bytes_are_lost_is_not_in_doubt_and_goes_once(new_world, queue):
    def lose_stored_bytes():
        shutil.rmtree(world.state / "content" / "spool")

    world = new_world((Folder, queue()))
    world.will_produce("a.txt", PAYMENT)
    result = world.run(once("after commit file.staged", lose_stored_bytes))
    assert (len(result.failed), result.in_doubt, world.destination.names()) == (1, [], [])
    world.drain()
    world.assert_each_arrived_once()


def test_a_cut_off_send_is_not_repeated_after_not_after(new_world, nursery, monkeypatch, deduplicating):
    world = new_world((Folder, deduplicating)).configure(not_after="2m")
    world.source.put("a.txt", PAYMENT, modified=None)
    assert nursery.run(world, "before send") == KILLED
    later = clock.now() + timedelta(minutes=3)
    monkeypatch.setattr(clock, "now", lambda: later)
    assert "it is late" in world.run().in_doubt[0]["reason"]
    assert (world.destination.names(), world.source.names()) == ([], ["a.txt"])


@pytest.mark.parametrize("late_from", ["before receive", "before list"])
def test_a_held_message_can_be_sent_after_the_broker_has_given_it_up(
    new_world, monkeypatch, queue, late_from
):
    world = new_world((queue(max_delivery_count=1), Folder)).configure(not_after="1h")
    world.source.put("a.txt", PAYMENT)
    later = clock.now() + timedelta(hours=2)
    assert len(world.run(once(late_from, lambda: monkeypatch.setattr(clock, "now", lambda: later))).held) == 1
    assert list(world.source.dead_letters()) == ["a.txt"]
    world.resolve("resend")
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT)])


def test_a_message_that_cannot_be_dead_lettered_does_not_hold_up_the_rest(new_world, broker, queue):
    world = new_world((queue(), Folder)).configure(parallel=1)
    for name in ("../x", "good"):
        world.source.put(name, PAYMENT)
    broker.fail_next("dead_letter", "amqp:not-allowed")
    assert world.run().state == "failed"
    assert (world.destination.names(), world.source.names()) == (["good"], ["../x"])


def test_a_message_whose_lock_is_lost_during_the_work_is_delivered_once(new_world, queue):
    world = new_world((queue(), Folder))
    world.eager_receiver = True
    world.source.put("a.txt", PAYMENT)
    world.run(once("after commit file.staged", world.source.forget_the_dead))
    world.drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT)])


def test_a_bad_message_is_dead_lettered_with_its_reason_and_the_rest_go(new_world, queue):
    world = with_steps(new_world((queue(), Folder)), "Strict", source={"dead_letter_after": 2})
    for name, content in (("../x", PAYMENT), ("bad", OTHER), ("good", PAYMENT), (None, PAYMENT)):
        world.source.put(name, content)
    world.run()
    assert world.source.names() == ["bad"]
    assert [name[:8] for name in world.destination.names()] == ["good", "message-"]
    world.run()
    reasons = world.source.dead_letters()
    assert "too much money" in reasons["bad"]
    assert "is a path" in reasons["../x"]
    world.assert_tidy()


def test_invalid_content_is_dead_lettered_and_a_full_disk_is_not(new_world, queue):
    world = new_world((queue(), Folder))
    world.plugin(
        "class Full(Step):\n    def process(self, file, context): raise OSError(28, 'No space left')"
    )
    steps = [{"type": "validate", "xml": True}, {"type": "own:Full"}]
    world.configure(source={"dead_letter_after": 1}, steps=steps)
    world.source.put("bad", b"<")
    world.source.put("good", b"<a/>")
    world.run()
    assert world.source.names() == ["good"]
    assert "not well-formed" in world.source.dead_letters()["bad"]


def test_whatever_an_own_step_raises_counts_against_the_message(new_world, queue):
    world = new_world((queue(), Folder))
    world.plugin("import gzip\nclass Own(Step):\n  def process(self, f, c): gzip.decompress(f.read())")
    world.configure(source={"dead_letter_after": 1}, steps=[{"type": "own:Own"}])
    world.source.put("bad", b"plain")
    world.run()
    assert "Not a gzipped file" in world.source.dead_letters()["bad"]


def test_a_checksum_file_cannot_be_asked_of_a_queue(new_world, queue):
    world = new_world((queue(), Folder))
    with pytest.raises(ConfigError, match="a queue has no checksum file"):
        world.configure(steps=[{"type": "validate", "checksum": "*.sum"}]).run()


def test_a_destination_that_stays_down_does_not_use_up_a_messages_deliveries(new_world, queue, ends):
    world = new_world((queue(max_delivery_count=2), ends("sftp")))
    world.configure(destination={"port": free_port()}, retries=0).source.put("a.txt", PAYMENT)
    assert [world.run().state for _ in range(3)] == ["failed"] * 3
    world.configure().drain()
    world.assert_each_arrived_once([("a.txt", PAYMENT)])


@pytest.mark.slow
def test_a_session_keeps_its_order_and_a_failure_holds_up_only_its_own(new_world, queue):
    world = with_steps(new_world((queue({"sessions": True}, sessions=True), Folder)), "Strict")
    for name, content in (("a1", PAYMENT), ("b1", OTHER), ("a2", PAYMENT), ("b2", PAYMENT)):
        world.source.put(name, content, session=name[0])
    assert [each["name"] for each in world.run().delivered] == ["a1", "a2"]
    world.resolve("discard")
    assert [each["name"] for each in world.run().delivered] == ["b2"]
    assert list(world.source.dead_letters()) == ["b1"]


def test_a_relayed_message_keeps_what_subscriptions_filter_on(nursery, new_world, broker, queue):
    world = new_world((queue(), queue()))
    system = {"subject": "order", "correlation_id": "c-17", "content_type": "text/xml", "reply_to": "replies"}
    system |= {"reply_to_group_id": "s", "to": "erp"}
    properties = {
        "text": "5",
        "count": typed("int", 5),
        "large": typed("long", 2**40),
        "price": 1.5,
        "urgent": False,
        "none": None,
        "id": typed("uuid", uuid.UUID(int=7).bytes),
        "raw": typed("binary", b"a\xff"),
        "sum": typed("Decimal128", bytes.fromhex("303c") + (5_000_000_001).to_bytes(14)),
        "span": typed("long", 300) | {"descriptor": "com.microsoft:timespan"},
    }
    world.source.put("a.xml", PAYMENT, properties=properties, **system)
    (sent,) = broker.messages(world.source.name)
    nursery.run(world, "after commit file.planned")  # so that the rest is done from the log
    world.source.forget_the_dead()
    world.run()
    (relayed,) = broker.messages(world.destination.name)
    assert (relayed.body, relayed.system, relayed.properties) == (PAYMENT, system, sent.properties)
    assert "com.microsoft:timespan" in relayed.encoded


def test_a_message_gets_properties_from_values_and_keeps_them_after_a_kill(
    nursery, new_world, broker, queue, deduplicating
):
    world = new_world((queue(), deduplicating))
    steps = [{"type": "extract", "values": {"order": {"xpath": "//Id"}}}]
    world.configure(steps=steps, destination={"properties": {"OrderId": "%Value:order%", "count": "all"}})
    world.source.put("a.xml", b"<Id>007/%Date%</Id>", properties={"count": typed("int", 5), "own": "x"})
    nursery.run(world, "after commit file.staged")
    world.source.forget_the_dead()
    world.configure().run()
    (sent,) = broker.messages(world.destination.name)
    assert sent.properties == {"OrderId": "007/%Date%", "count": "all", "own": "x", "FileName": "a.xml"}


def test_too_large_a_file_fails_with_both_sizes_and_its_source_stays(new_world, queue):
    world = new_world((Folder, queue()))
    world.will_produce("a", bytes(300_000))
    error = world.run().failed[0]["error"]
    assert "300,000" in error
    assert "262,144" in error
    assert world.source.names() == ["a"]


def test_a_dry_run_and_a_connection_check_take_nothing(new_world, broker, queue, capsys):
    world = new_world((queue(), Folder))
    world.source.put("a.txt", PAYMENT)
    assert execute(["run", "job", "--dry-run", "-c", str(world.config)]) == 0
    assert execute(["check", "--connect", "-c", str(world.config)]) == 0
    assert "a.txt ->" in capsys.readouterr().out
    assert [(each.deliveries, each.locked) for each in broker.messages(world.source.name)] == [(0, False)]


def test_what_a_queue_cannot_do_is_refused_by_the_configuration(new_world, broker, queue):
    world = new_world((queue(), queue()))
    world.configure(source={"match": "*.xml", "after": "keep"}, destination={"if_exists": "skip"})
    with pytest.raises(ConfigError) as refusal:
        world.run()
    assert len(refusal.value.problems) == 3
    world.source.settings = {"type": "servicebus", **broker.settings(topic="t", subscription="s")}
    world.destination.settings = {"type": "servicebus", **broker.settings(topic="t")}
    with pytest.raises(ConfigError, match="same place"):
        world.configure().run()


def test_a_message_reaches_each_member_once_and_stays_until_the_last_has_it(new_world, queue):
    world = new_world((queue(), Folder))
    regroup(world, "destination", ["a", "b"], retries=0)
    world.source.put("a.txt", PAYMENT)
    world.destination.put("b/a.txt", OTHER)
    for _ in range(2):
        assert len(world.run().failed) == 1
        world.source.forget_the_dead()
    assert world.source.names() == ["a.txt"]
    world.destination.take("b/a.txt")
    world.drain()
    world.assert_each_arrived_once([("a/a.txt", PAYMENT), ("b/a.txt", PAYMENT)])


def test_a_message_whose_only_route_fails_outlasts_the_brokers_patience_and_holds_up_no_other(
    new_world, queue
):
    world = new_world((queue(max_delivery_count=2), Folder))
    reroute(world, {"erp": route({"match": "a*"}), "rest": route("otherwise")}, retries=0)
    world.destination.put("erp/a.txt", OTHER)
    world.source.put("a.txt", PAYMENT)
    for name in "123":
        world.source.put(name, OTHER)
        assert [each["name"] for each in world.run().delivered] == [name]
        world.source.forget_the_dead()
    assert list(world.source.dead_letters()) == ["a.txt"]
    world.destination.take("erp/a.txt")
    world.run()
    assert world.destination.files()["erp/a.txt"] == PAYMENT


@pytest.mark.parametrize("verb", ["approve", "decline"])
def test_a_message_waits_for_approval_and_is_never_lost(new_world, queue, verb):
    world = new_world((queue(), Folder))
    world.configure(steps=[{"type": "approve"}])
    world.source.put("a.txt", PAYMENT)
    (waiting,) = world.run().awaiting_approval
    assert (world.destination.names(), world.source.names()) == ([], ["a.txt"])

    async def answer(storage):
        user = await ensure_user(storage.log, "dana", "operator")
        sha256 = hashlib.sha256(PAYMENT).hexdigest()
        await approvals.answer(storage.log, load_config(world.config), user.id, waiting["id"], sha256, verb)

    world.with_storage(answer)
    world.run()
    assert world.source.names() == []
    outcome = (["a.txt"], []) if verb == "approve" else ([], ["a.txt"])
    assert (world.destination.names(), list(world.source.dead_letters())) == outcome
