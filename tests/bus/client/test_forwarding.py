"""A log that is forwarded to a broker, and read from there again."""

import asyncio
import json

import pytest

from ferrybus import LogClient
from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.endpoints import LoginFailed
from ferrybus.endpoints.servicebus import ServiceBusEndpoint
from tests.bus.client.looking import at_broker, eventually, logged, messages, sql


@pytest.mark.slow
def test_a_bus_that_reads_what_it_forwards_comes_to_rest(project, broker):
    own = {"bus": {"type": "servicebus", **broker.settings(queue="events")}}
    project.write("ferrybus.yaml", json.dumps({"addins": own, "inputs": own}))
    state = project / ".ferrybus"
    with LogClient(state, create=True) as log:
        log.send("a")
    project.start("serve", "--without", "console")
    eventually(lambda: logged(state, "input.rejected"))
    for _ in range(2):  # the second look finds what the first rejection would have set off
        head = sql(state, "SELECT max(position) FROM events")
        eventually(lambda head=head: sql(state, "SELECT position FROM cursors") >= head)
        eventually(lambda: not broker.messages("events"))
    (letter,) = broker.dead_letters("events")
    assert [event.type for event in wire.decode_trusted(letter.body)] == ["service.started", "config.loaded"]
    assert (len(logged(state, "input.rejected")), messages(logged(state))) == (1, ["a"])


@pytest.mark.slow
def test_the_refusal_of_a_clients_message_is_forwarded_and_can_be_taken_in(project, broker):
    broker.create_queue("onward")
    broker.put("events", b"<xml/>")
    sections = {
        section: {"bus": {"type": "servicebus", **broker.settings(queue=queue)}}
        for section, queue in (("inputs", "events"), ("addins", "onward"))
    }
    project.write("ferrybus.yaml", json.dumps(sections))
    project.start("serve", "--without", "console")
    eventually(lambda: any(b"input.rejected" in each.body for each in broker.messages("onward")))
    taken = [event for each in broker.messages("onward") for event in wire.decode(each.body, forwarded=True)]
    assert [event.data["type"] for event in taken] == ["service.started", "config.loaded", "input.rejected"]
    assert at_broker(broker, "onward")[-1].id == logged(project / ".ferrybus", "input.rejected")[0].id


def test_a_forwarder_with_no_log_still_names_a_session(project, broker):
    broker.create_queue("events", sessions=True)
    own = {"bus": {"type": "servicebus", **broker.settings(queue="events")}}
    project.write("ferrybus.yaml", json.dumps({"addins": own}))

    async def forward(addin):
        try:
            await addin.handle([Event(type="run.started", message="a")])
        finally:
            await addin.close()

    asyncio.run(forward(project.load().create_addin("bus", "")))
    assert messages(at_broker(broker)) == ["a"]


def test_a_forwarder_whose_login_was_refused_starts_over(project, broker, monkeypatch):
    secret = project / "bus.txt"
    secret.write_text(broker.connection_string(key="d3Jvbmc="))
    own = {"type": "servicebus", "queue": "events", "connection_string": "${file:bus.txt}"}
    project.write("ferrybus.yaml", json.dumps({"addins": {"bus": own}}))
    monkeypatch.setattr(ServiceBusEndpoint, "login_pause", 0)

    async def forward(addin):
        events = [Event(type="run.started", message="a")]
        with pytest.raises(LoginFailed):
            await addin.handle(events)
        secret.write_text(broker.connection_string())
        await addin.handle(events)
        await addin.close()

    asyncio.run(forward(project.load().create_addin("bus", "")))
    assert messages(at_broker(broker)) == ["a"]
