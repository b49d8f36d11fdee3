import asyncio
import logging
import signal
import sqlite3
import threading
import time
from contextlib import closing

import pytest

from ferrybus.bus import wire
from ferrybus.service.inputs.kafka import KafkaInput
from tests.support.kafka import BAD_MESSAGES, by_writer, fill, filled, lines_of, reasons
from tests.support.servers import wait_until

AUDIT = {"type": "jsonl", "path": "audit.jsonl"}


def new_input(project):
    return KafkaInput(project.load().inputs["in"].settings)


@pytest.mark.slow
def test_the_service_loses_nothing_across_kills(project, kafka, topic, configure):
    configure(AUDIT)
    audit = project / "audit.jsonl"
    fill(kafka, topic, range(1000), each=1)
    service = project.start("serve", "--without", "console")
    wait_until(lambda: kafka.lag(topic, topic) < 4000, "the first commit")
    service.kill()

    service = project.start("serve", "--without", "console")
    fill(kafka, topic, [1000])
    wait_until(lambda: kafka.lag(topic, topic) == 0, "the second start")
    with closing(sqlite3.connect(project / ".ferrybus/log.sqlite")) as log:
        log.execute("BEGIN IMMEDIATE")  # so that it is killed with messages that it cannot store
        fill(kafka, topic, range(1001, 1100))
        time.sleep(0.5)
        service.kill()
        service.wait()

    service = project.start("serve", "--without", "console")
    wait_until(lambda: by_writer(lines_of(audit)) == filled(range(1100)), "every event")
    wait_until(lambda: kafka.lag(topic, topic) == 0, "the commits")
    service.terminate()
    assert service.wait() == 0
    names = [each for each in project.names(".") if not each.startswith(".ferrybus-state-")]
    assert names == [".ferrybus", "audit.jsonl", "ferrybus.yaml"]


@pytest.mark.slow
def test_the_service_reports_an_outage_and_goes_on_after_it(project, kafka, topic, configure):
    configure(AUDIT)
    audit, outage = project / "audit.jsonl", kafka.outage()
    fill(kafka, topic, range(10))
    service = project.start("serve", "--without", "console")
    wait_until(lambda: by_writer(lines_of(audit)) == filled(range(10)), "the first events")
    with outage:
        wait_until(lambda: "no broker answers" in audit.read_text(), "the report")
    fill(kafka, topic, range(10, 20))
    wait_until(lambda: by_writer(lines_of(audit)) == filled(range(20)), "the later events")
    service.terminate()
    said = service.communicate()[1]
    assert "Traceback" not in said, said


def test_bad_messages_are_refused_with_a_reason_and_the_rest_go_on(project, kafka, topic, dead, configure):
    configure(AUDIT)
    kafka.put(topic, BAD_MESSAGES)
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        body = wire.encode([wire.client_event(codec * 200, source="writer0")])
        kafka.put(topic, [body], **{"compression.type": codec})
    project.start("serve", "--without", "console")
    audit = project / "audit.jsonl"
    wait_until(lambda: by_writer(lines_of(audit))["writer0"] == [codec * 200 for codec in codecs], "the rest")
    wait_until(lambda: kafka.lag(topic, topic) == 0, "the commits")
    on_record = [row["data"]["reason"] for row in lines_of(audit) if row["type"] == "input.rejected"]
    letters = kafka.messages(dead)
    assert on_record == reasons(letters)
    assert all(part in reason for part, reason in zip(BAD_MESSAGES.values(), on_record, strict=True))
    assert [letter.value() for letter in letters] == [(body or b"")[: 16 * 1024] for body in BAD_MESSAGES]
    assert "file.delivered" not in {row["type"] for row in lines_of(audit)}


@pytest.mark.anyio
@pytest.mark.parametrize("ending", ["raises", "is cancelled"])
async def test_nothing_is_committed_unless_accept_returns(project, kafka, topic, configure, ending):
    configure()
    fill(kafka, topic, range(5))

    def surroundings():
        ours = [thread for thread in threading.enumerate() if not thread.name.startswith("asyncio")]
        return ours, logging.root.handlers[:], signal.getsignal(signal.SIGTERM), asyncio.all_tasks()

    async def accept(bodies):
        if not bodies:
            return []
        if ending == "raises":
            raise OSError("the disk is full")
        running.cancel()
        return await asyncio.Future()

    before = surroundings()
    running = asyncio.create_task(new_input(project).run(accept))
    with pytest.raises(OSError if ending == "raises" else asyncio.CancelledError):
        await running
    assert kafka.lag(topic, topic) == 4
    assert surroundings() == before


@pytest.mark.anyio
async def test_a_quiet_broker_shows_as_well(project, configure):
    configure()
    calls = asyncio.Queue()

    async def accept(bodies):
        calls.put_nowait(bodies)
        return []

    running = asyncio.create_task(new_input(project).run(accept))
    assert await calls.get() == []
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


def test_the_log_is_forwarded_with_each_stream_in_one_partition(project, kafka, topic):
    project.configure()
    with (project / "ferrybus.yaml").open("a") as file:
        file.write(f"addins:\n  out: {{type: kafka, url: '{kafka.url(topic)}'}}\n")
    for number in range(20):
        project.write(f"in/{number}.txt")
    assert project.ferrybus("run", "t").code == 0
    forwarded, partitions = {}, {}
    for message in kafka.messages(topic):
        for event in wire.decode_trusted(message.value()):
            forwarded.setdefault(event.stream, []).append(event.as_json())
            partitions.setdefault(event.stream, set()).add(message.partition())
    logged = {}
    for row in project.ferrybus("events", "--all", "--json").json:
        logged.setdefault(row["stream"], []).append(row)
    assert forwarded == logged
    assert {len(each) for each in partitions.values()} == {1}
    assert len(set.union(*partitions.values())) > 1


def test_mistakes_in_the_settings_are_found_by_check(project, topic, configure):
    configure(dead_letter_topic=topic)
    assert "the topic that is read" in project.mistake()
    configure(url="kafka://me:hunter2@127.0.0.1")
    assert "has the form" in (mistake := project.mistake())
    assert "hunter2" not in mistake
