import stat
from contextlib import closing

import pytest

from ferrybus import AsyncLogClient, Backlog, LogClient, SpoolFull, UsageError
from ferrybus.bus import wire
from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.servicebus import ServiceBusSender
from tests.bus.client.looking import address, at_broker, eventually, messages, numbers_by_source, output_of
from tests.support.broker import KEY
from tests.support.kafka import new_cluster


def test_many_events_travel_in_few_messages_and_in_order(broker):
    with LogClient(address(broker), source="s") as log:
        for number in range(3000):
            log.send(str(number))
    assert numbers_by_source(at_broker(broker)) == {"s": list(range(3000))}
    assert len(broker.messages("events")) < 300


def test_the_largest_event_fits_the_standard_tier(broker):
    with LogClient(address(broker)) as log:
        log.send(text := "x" * (wire.MAX_EVENT_BYTES - 300))
    assert messages(at_broker(broker)) == [text]


def test_an_event_that_the_broker_can_never_take_is_cut_and_holds_up_nobody(broker):
    broker.create_queue("events", max_size=4096)
    with LogClient(address(broker)) as log:
        for text in ("a", "x" * 9000, "b"):
            log.send(text)
    first, cut, last = at_broker(broker)
    assert (first.message, cut.headers, last.message) == ("a", {"truncated": "true"}, "b")


def test_events_wait_in_a_private_spool_and_follow_when_the_broker_is_back(broker, spools):
    with LogClient(address(broker, "later")) as log:
        log.send("a")
        assert "later" in eventually(lambda: log.backlog().problem)
        log.send("b")
        assert (log.wait_until_delivered(0.05), log.backlog().events) == (False, 2)
        (folder,) = spools.iterdir()
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert not any(KEY.encode() in path.read_bytes() for path in folder.glob("*-wal"))
        broker.create_queue("later")
        assert (log.wait_until_delivered(), log.backlog()) == (True, Backlog())
    assert messages(at_broker(broker, "later")) == ["a", "b"]


def test_a_later_process_sends_what_a_killed_one_left_first(broker, program):
    broker.go_deaf()
    code = "log = LogClient(args[0]); log.send('a'); log.send('b', wait=True); os.kill(os.getpid(), 9)"
    program(code, address(broker)).wait()
    broker.drop_connections()
    output_of(program("LogClient(args[0]).send('c')", address(broker, rights="send")))
    assert messages(at_broker(broker)) == ["a", "b", "c"]


def test_forked_children_share_the_spool_and_each_keeps_its_order(broker, program):
    code = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        def write(name):
            for number in range(300):
                log.send(str(number), source=name, wait=number % 30 == 0)
        with LogClient(args[0]) as log:
            write("parent")
            children = [multiprocessing.get_context("fork").Process(target=write, args=name) for name in "abc"]
            [each.start() for each in children]
            [each.join() for each in children]
    """
    output_of(program(code, address(broker)))
    once = {event.id: event for event in at_broker(broker)}.values()
    assert numbers_by_source(once) == {name: list(range(300)) for name in ("parent", *"abc")}


def test_a_full_spool_refuses_new_events_and_loses_none_that_it_took(broker, tmp_path):
    sent = []
    with LogClient(address(broker, "later"), spool=tmp_path / "own", spool_limit=5000) as log:
        with pytest.raises(SpoolFull, match=r"own.*spool_limit"):  # noqa: PT012
            for _ in range(100):
                sent.append(log.send("a", wait=True))
        assert 5000 <= log.backlog().bytes < 5500
        broker.create_queue("later")
        assert log.wait_until_delivered()
        sent.append(log.send("b"))
    assert [event.id for event in at_broker(broker, "later")] == sent


def test_a_wrong_key_is_told_at_closing_and_is_not_shown(broker, caplog):
    with LogClient(address(broker, key="hunter2")) as log:
        log.send("a")
    (warning,) = (each.getMessage() for each in caplog.records if each.name == "ferrybus.client")
    assert "1 event for sb://127.0.0.1" in warning
    assert "authentication" in warning.lower()
    assert "hunter2" not in warning + repr(log)
    assert "sig=" not in warning


@pytest.mark.anyio
async def test_the_async_client_can_wait_for_the_broker(broker):
    async with AsyncLogClient(address(broker, "later")) as log:
        await log.send("a")
        assert (await log.wait_until_delivered(0.05), (await log.backlog()).events) == (False, 1)
        broker.create_queue("later")
        assert await log.wait_until_delivered()
        assert messages(at_broker(broker, "later")) == ["a"]


def test_a_program_that_just_ends_gets_its_events_to_kafka(program):
    code = """
        log = LogClient(args[0], source="s")
        for number in range(3000):
            log.send(str(number))
    """
    with closing(new_cluster()) as cluster:
        topic = cluster.new_topic()
        output_of(program(code, cluster.url(topic)))
        events = [event for each in cluster.messages(topic) for event in wire.decode(each.value())]
    assert numbers_by_source(events) == {"s": list(range(3000))}


def test_a_connection_string_is_read_as_people_paste_it(broker):
    text = address(broker).replace(";", " ;\n").replace("EntityPath", "entitypath").replace("=true", "=True")
    with LogClient(f' "{text};"\n') as log:
        log.send("a")
    assert messages(at_broker(broker)) == ["a"]


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ("SharedAccessKeyName=a;SharedAccessKey=hunter2", "Add ;EntityPath"),
        ("SharedAccessKey=hunter2;EntityPath=q", "Copy it whole"),
        ("SharedAccessKeyName=a;SharedAccessKey=b;EntityPath=q SharedAccessKey=hunter2", "End each"),
    ],
)
@pytest.mark.usefixtures("broker")
def test_an_incomplete_connection_string_is_refused_without_being_shown(rest, cause):
    with pytest.raises(UsageError, match=cause) as refusal:
        LogClient(f"Endpoint=sb://127.0.0.1:1/;{rest}")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow_except("lose_reply")
@pytest.mark.parametrize("fault", ["lose_request", "lose_reply", "com.microsoft:server-busy", "deaf", "mute"])
def test_a_sender_gives_up_on_a_bad_broker_and_works_again_afterwards(broker, fault):
    first, second = (wire.client_event(text, source="s") for text in "ab")
    with closing(ServiceBusSender(address(broker), timeout=1)) as sender:
        if fault != "mute":
            eventually(lambda: has_sent(sender, first))
        broker.go_deaf() if fault in ("deaf", "mute") else broker.fail_next("send", fault)
        with pytest.raises(TransportDown):
            sender.send([second])
        broker.drop_connections()
        eventually(lambda: has_sent(sender, second))
    assert at_broker(broker)[-1] == second


def has_sent(sender, event):
    """On a busy machine, the short time-out may pass although all is well."""
    try:
        sender.send([event])
    except TransportDown:
        return False
    return True
