import pytest

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.foundation.errors import UsageError
from ferrybus.service.inputs.faust_worker import Worker
from tests.support.kafka import BAD_MESSAGES, by_writer, fill, filled, lines_of, reasons
from tests.support.servers import wait_until

RECORDER = """
import json, os, signal
from pathlib import Path
from ferrybus.log_addins import Addin, Unavailable

class Recorder(Addin):
    batch_size = 7  # so that calls end in the middle of messages

    def handle(self, events):
        for event in events:
            if event.message.startswith("poison"):
                raise ValueError("cannot digest this")
            if Path("down").exists():
                raise Unavailable("the database is down")
            if Path(f"kill-at-{event.message}").exists():
                Path(f"kill-at-{event.message}").unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        with open("seen.jsonl", "a") as file:
            file.write("".join(json.dumps(event.as_json() | {"pid": os.getpid()}) + "\\n" for event in events))

class Positional(Recorder):
    def resume_after(self):
        return 0
"""
# The mock refuses a member whose SyncGroup request comes after the leader's, which Kafka allows.
SLOW_LEADER = """
import asyncio
from aiokafka.consumer.group_coordinator import GroupCoordinator

async def assign_slowly(*arguments, assign=GroupCoordinator._perform_assignment):
    await asyncio.sleep(0.5)
    return await assign(*arguments)

GroupCoordinator._perform_assignment = assign_slowly
"""
OUT = {"type": "mine:Recorder"}
WORKER = ("faust", "out", "--input", "in")


@pytest.fixture
def seen(project):
    """What the addin has handled, without repeats."""
    project.write("plugins/mine.py", RECORDER)
    return lambda: list({row["id"]: row for row in lines_of(project / "seen.jsonl")}.values())


def says(worker, text):
    return any(text in line for line in worker.stderr)


@pytest.mark.slow
def test_a_worker_loses_nothing_across_kills(project, kafka, topic, configure, seen):
    configure(OUT)
    fill(kafka, topic, range(50))
    for number in (12, 41):
        project.write(f"kill-at-{number}")
        assert project.start(*WORKER).wait() == -9
    worker = project.start(*WORKER)
    wait_until(lambda: kafka.lag(topic, f"{topic}.out") == 0, "the commits")
    worker.terminate()
    assert worker.wait() == 0
    assert by_writer(seen()) == filled(range(50))
    assert len(lines_of(project / "seen.jsonl")) < 200 + 2 * (7 + 5)  # a kill repeats a call and a message
    assert project.names(".") == ["ferrybus.yaml", "plugins", "seen.jsonl"]


@pytest.mark.slow
def test_outages_of_the_addin_and_the_broker_set_nothing_aside(project, kafka, topic, dead, configure, seen):
    configure(OUT)
    outage, down = kafka.outage(), project.write("down")
    fill(kafka, topic, range(10))
    worker = project.start(*WORKER)
    assert says(worker, "the database is down")
    assert kafka.lag(topic, f"{topic}.out") == 8
    with outage:
        down.unlink()
        assert says(worker, "Kafka: ")
    fill(kafka, topic, range(10, 20))
    wait_until(lambda: by_writer(seen()) == filled(range(20)), "every event")
    assert kafka.messages(dead) == []


def test_bad_messages_and_events_become_dead_letters(project, kafka, topic, dead, configure, seen):
    configure(OUT | {"filter": 'Source != "noise"'})
    events = [wire.client_event(text, source="app") for text in ("first", "poison 1", "poison 2", "later")]
    kafka.put(topic, [*BAD_MESSAGES, wire.encode([wire.client_event("x", source="noise"), *events[:3]])])
    worker = project.start(*WORKER)
    assert says(worker, "cannot digest this")
    assert kafka.lag(topic, f"{topic}.out") == 1
    kafka.put(topic, [wire.encode(events[3:])])
    wait_until(lambda: kafka.lag(topic, f"{topic}.out") == 0, "the commits")
    letters = kafka.messages(dead)
    expected = [*BAD_MESSAGES.values(), "cannot digest this", "cannot digest this"]
    assert all(part in reason for part, reason in zip(expected, reasons(letters), strict=True))
    assert [wire.decode(letter.value()) for letter in letters[-2:]] == [events[1:2], events[2:3]]
    assert dict(letters[-1].headers())["ferrybus-origin"] == f"{topic}/0/4".encode()
    assert [row["message"] for row in seen()] == ["first", "later"]


def test_forwarded_events_reach_a_built_in_addin_as_they_were(project, kafka, topic, configure):
    configure({"type": "jsonl", "path": "audit.jsonl"}, forwarded=True)
    event = Event(type="file.delivered", message="sent", data={"size": 1}, stream="a/b", position=9)
    kafka.put(topic, [wire.encode([event])])
    project.start(*WORKER)
    assert wait_until(lambda: lines_of(project / "audit.jsonl"), "the event") == [event.as_json()]


@pytest.mark.slow
def test_two_workers_share_the_partitions_and_one_takes_over(project, kafka, topic, configure, seen):
    configure(OUT)
    project.write("plugins/mine.py", RECORDER + SLOW_LEADER)
    workers = [project.start(*WORKER), project.start(*WORKER)]
    sent = 0

    def handlers_of_one_more():
        nonlocal sent
        fill(kafka, topic, [sent])
        sent += 1
        wait_until(lambda: len(seen()) == 4 * sent, "the events")
        return {row["pid"] for row in seen()[-4:]}

    wait_until(lambda: len(handlers_of_one_more()) == 2, "both workers")
    workers[0].kill()
    workers[0].wait()
    assert handlers_of_one_more() == {workers[1].pid}
    assert by_writer(seen()) == filled(range(sent))


@pytest.mark.parametrize(
    ("addin", "keys", "hint"),
    [
        (OUT, {"dead_letter_topic": None}, "dead_letter_topic"),
        ({"type": "mine:Positional"}, {}, "positions"),
        (OUT | {"start": "now"}, {}, "Remove 'start'"),
        (None, {}, "no addin 'out'"),
    ],
)
def test_what_cannot_work_is_refused(project, configure, seen, addin, keys, hint):
    configure(addin, **keys)
    outcome = project.ferrybus(*WORKER)
    assert (outcome.code, hint in outcome.err) == (2, True)


def test_a_worker_may_not_forward_to_the_topic_that_it_reads(project, kafka, topic, configure):
    configure({"type": "kafka", "url": kafka.url(topic)})
    with pytest.raises(UsageError, match="the topic that it reads"):
        Worker(project.load(), "out", "in", print)
