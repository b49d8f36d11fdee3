"""Clients, the broker and `ferrybus serve` together."""

import asyncio
import json
import random
import time
from contextlib import suppress

import pytest

from ferrybus import LogClient
from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.endpoints.servicebus import ServiceBusSettings
from ferrybus.service.inputs import servicebus
from tests.bus.client.looking import (
    address,
    at_broker,
    eventually,
    logged,
    messages,
    numbers_by_source,
    output_of,
)

# Each line of standard input lets it write some more, so that it is writing whenever the service is killed.
WRITER = """
import time
numbers = iter(range(10**6))
with LogClient(args[0], source=args[1]) as log:
    for _ in sys.stdin:
        for _ in range(int(args[2])):
            log.send(str(number := next(numbers)))
            if number % 25 == 0:
                time.sleep(0.003)
"""
AUDIT = {"audit": {"type": "jsonl", "path": "audit.jsonl", "filter": 'Source.StartsWith("writer")'}}


def configure(project, **sections):
    project.write("ferrybus.yaml", json.dumps(sections))
    return project / ".ferrybus"


def bus(broker, **more):
    return {"bus": {"type": "servicebus", **broker.settings(**{"queue": "events"} | more)}}


def audited(project):
    with suppress(FileNotFoundError):
        return (project / "audit.jsonl").read_bytes().count(b"\n")
    return 0


def write_under_fire(project, program, connection, *, writers, rounds, each_round):
    """Kill the service in each round, at a moment when events are flowing through it. Returns the audit."""
    chance = random.Random(4)
    names = [f"writer{number}" for number in range(writers)]
    children = [program(WRITER, connection, name, each_round) for name in names]
    for _ in range(rounds):
        service = project.start("serve", "--without", "console")
        assert service.stdout.readline().startswith("serving"), service.stderr.read()
        before = audited(project)
        for child in children:
            print(file=child.stdin, flush=True)
        eventually(lambda before=before: audited(project) > before)
        time.sleep(chance.uniform(0, 0.03))
        service.kill()
        service.wait()
    for child in children:
        output_of(child)
    service = project.start("serve", "--without", "console")
    eventually(lambda: audited(project) >= writers * rounds * each_round)
    service.terminate()
    service.wait()
    assert project.ferrybus("addin", "run", "audit").code == 0
    events = wire.decode_trusted
    audit = [each for line in (project / "audit.jsonl").read_bytes().splitlines() for each in events(line)]
    return numbers_by_source(audit), {name: list(range(rounds * each_round)) for name in names}


@pytest.mark.slow
def test_an_addin_has_each_event_once_and_in_order_however_the_service_is_killed(project, program):
    state = configure(project, addins=AUDIT)
    found, sent = write_under_fire(project, program, state, writers=4, rounds=5, each_round=1000)
    assert found == sent
    assert project.ferrybus("verify").code == 0


@pytest.mark.slow
@pytest.mark.parametrize("sessions", [False, True])
def test_nothing_is_lost_through_the_broker_however_the_service_is_killed(project, program, broker, sessions):
    broker.create_queue("events", sessions=sessions, lock_duration=1.5, max_delivery_count=100)
    configure(project, addins=AUDIT, inputs=bus(broker, sessions=sessions))
    found, sent = write_under_fire(project, program, address(broker), writers=2, rounds=3, each_round=500)
    assert {name: numbers if sessions else sorted(numbers) for name, numbers in found.items()} == sent
    assert broker.dead_letters("events") == []


def test_bad_messages_are_dead_lettered_with_the_reason_and_the_rest_go_on(project, broker):
    # The message whose `complete` is lost may come again only when its lock has run out.
    broker.create_queue("events", max_size=2**21, lock_duration=5)
    good = [wire.encode([wire.client_event(text, source="s")]) for text in "ab"]
    forged = wire.encode([Event(type="file.delivered", message="paid", stream="transfer/t/file/1")])
    for body in (good[0], b"<xml/>", forged, good[0], b" " * (2**20 + 1), good[1]):
        broker.put("events", body)
    broker.fail_next("complete", "lose_request")
    state = configure(project, inputs=bus(broker))
    project.start("serve", "--without", "console")
    eventually(lambda: not broker.messages("events"))
    reasons = [each.reason for each in broker.dead_letters("events")]
    for reason, part in zip(reasons, ("not JSON", "event of the engine", "limit is 1,048,576"), strict=True):
        assert part in reason
    assert (messages(logged(state)), logged(state, "file.delivered")) == (["a", "b"], [])


@pytest.mark.anyio
async def test_a_message_stays_locked_at_the_broker_until_its_commit_succeeds(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(servicebus, "_RETRY_AFTER", 0)
    broker.put("events", b"body")
    seen = []

    async def accept(bodies):
        if not bodies and seen:
            raise EOFError
        seen.extend((each.locked, each.deliveries) for each in broker.messages("events") if bodies)
        if bodies and len(seen) < 12:
            raise LogError("the disk is full")
        return [None] * len(bodies)

    settings = ServiceBusSettings.parse(broker.settings(queue="events"), tmp_path)
    with pytest.raises(EOFError):
        await asyncio.wait_for(servicebus.ServiceBusInput(settings).run(accept), 60)
    assert (seen, broker.messages("events")) == ([(True, 0)] * 12, [])


@pytest.mark.slow
def test_a_log_is_forwarded_to_another_bus(project, broker):
    broker.create_queue("events", max_size=4096)
    project.configure()
    project.write("in/a.txt")
    assert project.ferrybus("run", "t").code == 0
    state = configure(project, addins=bus(broker, max_message_size="4KiB"))
    with LogClient(state) as log:
        for text in ("a", "x" * 5000, "b"):
            log.send(text)
    project.ferrybus("addin", "run", "bus")
    assert [each for each in at_broker(broker) if each.type == "file.delivered"] == logged(
        state, "file.delivered"
    )
    assert project.ferrybus("addin", "aside", "bus", "--json").json[0]["message"] == "x" * 5000

    configure(project, state="other", inputs=bus(broker, forwarded=True))
    project.start("serve", "--without", "console")
    eventually(lambda: not broker.messages("events"))
    assert messages(logged(project / "other")) == ["a", "b"]
    assert "file.delivered" in [each.data["type"] for each in logged(project / "other", "log.forwarded")]
    assert broker.dead_letters("events") == []
