"""The unmodified SDK against the stand-in broker."""

import asyncio
import json
import pickle
import subprocess
import sys
import time
import uuid

import pytest

from ferrybus.endpoints import Denied, EndpointError, LoginFailed, Missing, Passing, Unreachable
from ferrybus.endpoints.conformance import refused
from ferrybus.endpoints.entra import EntraSettings
from ferrybus.endpoints.queue_conformance import drain, hold, names, new
from ferrybus.endpoints.servicebus import ServiceBusEndpoint, ServiceBusSettings
from tests.support.broker import KEY, Broker, typed
from tests.support.servers import free_port

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def running_broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("broker")) as broker:
        yield broker


@pytest.fixture
def broker(running_broker):
    running_broker.create_queue("q")
    return pickle.loads(pickle.dumps(running_broker))


@pytest.fixture
async def bus(broker, tmp_path):
    """Makes endpoints, for the queue q unless told otherwise. A setting of None is left out."""
    made = []

    def make(**changes):
        values = {key: value for key, value in broker.settings(**{"queue": "q"} | changes).items() if value}
        made.append(ServiceBusEndpoint(ServiceBusSettings.parse(values, tmp_path)))
        return made[-1]

    yield make
    await asyncio.gather(*(endpoint.close() for endpoint in made))
    broker.drop_connections()


async def test_other_senders_messages_become_files_with_text_headers(broker, bus):
    properties = {
        "text": "Å",
        "flag": True,
        "null": None,
        "long": typed("long", -5),
        "double": 1.5,
        "time": typed("timestamp", 1_600_000_000_000),
        "uuid": typed("uuid", uuid.UUID(int=7).bytes),
        "binary": typed("binary", b"a\xff"),
        "symbol": typed("symbol", "s"),
        "char": typed("CharUTF32", ord("€")),
        "decimal32": typed("Decimal32", bytes.fromhex("77f8967f")),
        "decimal64": typed("Decimal64", bytes.fromhex("b1800000000002ee")),
        "decimal128": typed("Decimal128", bytes.fromhex("303c") + (5_000_000_001).to_bytes(14)),
    }
    broker.put("q", [b"two ", b"parts"], properties=properties | {"file": "../data"})
    broker.put("q", value="Å", properties={"file": "text"})
    broker.put("q", value=typed("binary", b"\xff"), properties={"file": "binary"})
    broker.put("q", value={"a": [1, "b"]}, properties={"file": "map"})
    broker.put("q", sequence=[1, "b"], properties={"file": 42})
    broker.put("q", value=None, properties={"file": "null"})
    taken = await drain(bus(name_property="file"))
    assert {message.name: message.body for message in taken} == {
        "../data": b"two parts",
        "text": "Å".encode(),
        "binary": b"\xff",
        "map": b'{"a": [1, "b"]}',
        "42": b'[1, "b"]',
        "null": b"",
    }
    assert taken[0].headers == {
        "text": "Å",
        "flag": "true",
        "null": "",
        "long": "-5",
        "double": "1.5",
        "time": "1600000000000",
        "uuid": "00000000-0000-0000-0000-000000000007",
        "binary": "a\\xff",
        "symbol": "s",
        "char": "€",
        "decimal32": "9.999999E+96",
        "decimal64": "-7.50",
        "decimal128": "50000000.01",
    }


async def test_nameless_messages_get_safe_names_that_never_vary_or_repeat(broker, bus):
    for _ in range(2):
        broker.put("q", b"1", id="../same", subject="OrderCreated")
    endpoint = bus()
    first = await hold(endpoint, 2)
    for message in first:
        await endpoint.settle(message, "abandon")
    assert await hold(endpoint, 2) == first
    broker.create_queue("q")  # sequence numbers start again
    broker.drop_connections()
    broker.put("q", b"1", name="")
    everything = first + await hold(endpoint, 1)
    assert len(set(names(everything))) == len({message.id for message in everything}) == 3
    assert all(name.replace("-", "").isalnum() for name in names(everything))


async def test_a_topic_feeds_each_subscription_and_a_dead_letter_has_its_reason(broker, bus):
    broker.create_topic("t", ["one", "two"])
    endpoint = bus(
        connection_string=f"{broker.connection_string()};EntityPath=t", queue=None, subscription="one"
    )
    sent = new("a", headers={"FileName": "forged", "k": "v"})
    await endpoint.send(sent)
    await endpoint.settle(*await hold(endpoint, 1), "dead_letter", "no such customer")
    assert [letter.reason for letter in broker.dead_letters("t/subscriptions/one")] == ["no such customer"]
    (other,) = broker.take("t/subscriptions/two")
    assert (other.id, other.properties) == (sent.id, {"FileName": "a", "k": "v"})


@pytest.mark.slow_except("False")
@pytest.mark.parametrize("sessions", [False, True])
async def test_a_lock_outlasts_slow_work(broker, bus, sessions):
    broker.create_queue("q", lock_duration=1.5, sessions=sessions)
    broker.put("q", b"1", session="s")
    endpoint = bus(sessions=sessions, wait="30s")
    (message,) = await endpoint.receive(1)
    waiting_for_more = asyncio.create_task(endpoint.receive(1))
    await asyncio.sleep(2)
    await endpoint.settle(message, "complete")
    waiting_for_more.cancel()
    assert broker.messages("q") == []


async def test_a_lost_lock_is_missing_unless_the_message_has_come_again(broker, bus):
    broker.put("q", b"1")
    endpoint = bus()
    (message,) = await endpoint.receive(1)
    broker.expire_locks()
    with refused(Missing):
        await endpoint.settle(message, "complete")
    assert await endpoint.receive(1) == [message]
    broker.expire_locks()
    assert await endpoint.receive(1) == []
    await endpoint.settle(message, "complete")
    assert broker.messages("q") == []


async def test_a_lost_session_starts_again_at_the_unsettled_message(broker, bus):
    broker.create_queue("q", sessions=True)
    for name in "ab":
        broker.put("q", b"1", name=name, session="s")
    endpoint = bus(sessions=True)
    for lose in (broker.expire_locks, broker.drop_connections):
        (message,) = await endpoint.receive(1)
        assert message.name == "a"
        lose()
        with refused(Missing):
            await endpoint.settle(message, "complete")
    assert names(await endpoint.peek(2)) == ["a", "b"]


async def test_a_message_is_settled_over_a_new_connection(broker, bus):
    broker.put("q", b"1")
    endpoint = bus()
    (message,) = await endpoint.receive(1)
    broker.drop_connections()
    await endpoint.settle(message, "dead_letter", "late")
    assert [letter.reason for letter in broker.dead_letters("q")] == ["late"]


async def test_a_deaf_link_is_replaced(broker, bus):
    endpoint = bus()
    assert await endpoint.receive(1) == []
    broker.stall_links()
    broker.put("q", b"1", name="a")
    assert names(await endpoint.receive(1)) == ["a"]


async def test_a_deaf_session_is_an_error(broker, bus):
    broker.create_queue("q", sessions=True)
    for _ in range(2):
        broker.put("q", b"1", session="s")
    endpoint = bus(sessions=True)
    await endpoint.settle(*await endpoint.receive(1), "complete")
    broker.stall_links()
    with refused(Passing):
        await endpoint.receive(1)


async def test_a_deaf_broker_is_an_error_and_not_an_empty_queue(broker, bus):
    endpoint, fresh = bus(timeout="2s"), bus(timeout="100ms", sessions=True)
    assert await asyncio.gather(endpoint.receive(1), endpoint.probe_sending()) == [[], None]
    broker.go_deaf()
    requests = endpoint.receive(1), endpoint.send(new("a")), fresh.receive(1), fresh.send(new("a"))
    faults = await asyncio.gather(*requests, return_exceptions=True)
    assert [type(fault) for fault in faults] == [Passing, Passing, Unreachable, Unreachable]
    assert "'timeout'" in str(faults[0])


async def test_a_send_is_never_repeated_and_says_whether_it_may_have_arrived(broker, bus):
    async def send(fault, kind, stored):
        broker.create_queue("q")
        broker.fail_next("send", fault)
        with refused(kind):
            await endpoint.send(new("a"))
        assert broker.sends("q") == len(broker.messages("q")) == stored

    endpoint = bus()
    await send("lose_reply", Passing, 1)
    await send("amqp:internal-error", Passing, 0)
    await send("com.microsoft:server-busy", Unreachable, 0)
    await send("amqp:resource-limit-exceeded", EndpointError, 0)


async def test_what_cannot_be_sent_is_refused_for_good(broker, bus):
    broker.create_queue("q", max_size=2000)
    endpoint = bus(max_message_size="3000")
    for message, words in [
        (new("a", bytes(4000)), r"4,041 bytes .* 'max_message_size' is 3,000 bytes"),
        (new("a", bytes(2500)), r"2,541 bytes .* entity's limit is 2,000 bytes"),
        (new("a", bytes(1950)), r"20\d\d bytes exceed the limit of 2000"),
        (new("latin\udce4"), "UTF-8"),
        (new("a", session="s" * 129), "128 characters"),
    ]:
        with pytest.raises(EndpointError, match=words) as raised:
            await endpoint.send(message)
        assert raised.type is EndpointError
    assert broker.messages("q") == []


async def test_a_wrong_entity_or_right_names_what_would_help(broker, bus):
    broker.create_queue("ordered", sessions=True)
    cases = [
        (bus(queue="absent").receive(1), EndpointError, "'queue'"),
        (bus(queue="ordered").receive(1), EndpointError, "'sessions'"),
        (bus(sessions=True).receive(1), EndpointError, "'sessions'"),
        (bus(queue="ordered").send(new("a")), EndpointError, "'session_id'"),
        (bus(connection_string=broker.connection_string("listen")).probe_sending(), Denied, "Send right"),
        (bus(connection_string=broker.connection_string("send")).peek(1), Denied, "Listen"),
        (bus(connection_string="${UNSET_BUS}").peek(1), LoginFailed, "UNSET_BUS"),
        (
            bus(
                connection_string=broker.connection_string().replace(f":{broker.port}", f":{free_port()}")
            ).peek(1),
            Unreachable,
            "cannot reach 127.0.0.1",
        ),
    ]
    sending = asyncio.create_task(bus(queue="ordered", session_id="fixed").send(new("a", session="own")))
    faults = await asyncio.gather(*(request for request, _, _ in cases), return_exceptions=True)
    for fault, (_, kind, words) in zip(faults, cases, strict=True):
        assert type(fault) is kind, fault
        assert words in str(fault)
    await sending
    assert [message.session for message in broker.messages("ordered")] == ["fixed"]


def test_a_refused_login_is_tried_once_and_nothing_of_the_key_is_shown(broker):
    """In a process of its own, where nobody has set up logging."""
    program = """
import asyncio, json, sys
from ferrybus.endpoints.servicebus import *
async def main(endpoint):
    for _ in range(2):
        requests = endpoint.receive(1), endpoint.peek(1)
        print(*map(repr, await asyncio.gather(*requests, return_exceptions=True)), sep="\\n")
        await endpoint.close()
asyncio.run(main(ServiceBusEndpoint(ServiceBusSettings(**json.loads(sys.argv[1])))))
"""
    settings = broker.settings(queue="q", connection_string=broker.connection_string(key="hunter2"))
    before = broker.refused_logins()
    done = subprocess.run(
        [sys.executable, "-c", program, json.dumps(settings)], capture_output=True, text=True
    )
    assert done.stderr == ""
    assert done.stdout.count("LoginFailed") == 4
    assert "hunter2" not in done.stdout
    assert "sig=" not in done.stdout
    assert broker.refused_logins() == before + 1


async def test_a_named_credential_logs_in_with_its_token(broker, bus, monkeypatch):
    from azure.core.credentials import AccessToken
    from azure.core.exceptions import ClientAuthenticationError
    from azure.servicebus.aio import ServiceBusClient

    seen, outages = [], [ClientAuthenticationError("Authentication failed: cannot connect")]

    class Credential:
        def __init__(self, settings):
            self.is_known = settings.client_id == "known"

        async def get_token(self, *scopes, **_):
            if outages:
                raise outages.pop()
            if not self.is_known:
                raise ClientAuthenticationError("AADSTS700016: no such application")
            seen.extend(scopes)
            return AccessToken(KEY, int(time.time()) + 3600)

        async def close(self):
            seen.append("closed")

    def client_of_the_broker(host, credential, **options):
        seen.append(host)
        return ServiceBusClient(f"127.0.0.1:{broker.port}", credential, use_tls=False, **options)

    def with_identity(client_id):
        credential = {"type": "managed_identity", "client_id": client_id}
        return bus(connection_string=None, namespace="acme", credential=credential)

    monkeypatch.setattr(EntraSettings, "async_credential", lambda settings: Credential(settings))
    monkeypatch.setattr("ferrybus.endpoints.servicebus.link.ServiceBusClient", client_of_the_broker)
    endpoint = with_identity("known")
    with pytest.raises(Unreachable, match=r"no token came from Entra ID .*cannot connect"):
        await endpoint.send(new("a"))
    await endpoint.send(new("a"))
    await endpoint.close()
    assert [message.name for message in broker.messages("q")] == ["a"]
    assert seen == ["acme.servicebus.windows.net", "https://servicebus.azure.net//.default", "closed"]
    with pytest.raises(LoginFailed, match=r"AADSTS700016.*'credential'"):
        await with_identity("other").send(new("b"))


async def send_together(endpoint, count):
    messages = [new(f"m{number}") for number in range(count)]
    outcomes = await asyncio.gather(*map(endpoint.send, messages), return_exceptions=True)
    return [outcome and type(outcome) for outcome in outcomes]


async def test_messages_that_wait_together_share_one_outcome_and_are_not_sent_again(broker, bus):
    broker.fail_next("send", "lose_reply")
    assert await send_together(bus(), 20) == [Passing] * 20
    assert [each.name for each in broker.messages("q")] == [f"m{number}" for number in range(20)]


async def test_after_a_refused_batch_each_message_gets_its_own_answer(broker, bus):
    for _ in range(2):
        broker.fail_next("send", "amqp:not-allowed")
    assert await send_together(bus(), 4) == [EndpointError, None, None, None]
    assert [each.name for each in broker.messages("q")] == ["m1", "m2", "m3"]


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("fault", [None, "com.microsoft:message-lock-lost", "lose_request"])
async def test_of_messages_completed_together_just_those_that_are_gone_count_as_completed(broker, bus, fault):
    for number in range(12):
        broker.put("q", b"1", name=f"m{number}")
    endpoint = bus()
    held = await hold(endpoint, 12)
    if fault:
        broker.fail_next("complete", fault)
    outcomes = await asyncio.gather(
        *(endpoint.settle(each, "complete") for each in held), return_exceptions=True
    )
    failed = {each.name for each, outcome in zip(held, outcomes, strict=True) if outcome}
    assert {each.name for each in broker.messages("q")} <= failed
    assert fault == "lose_request" or len(failed) == bool(fault)
