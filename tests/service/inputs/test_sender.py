import logging
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from confluent_kafka import KafkaError

from ferrybus import LogClient, LogHandler
from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.transports import TransportDown
from ferrybus.bus.transports.kafka import KafkaSender
from ferrybus.bus.transports.kafka_address import BadAddress, KafkaAddress
from ferrybus.log_addins.kafka import KafkaForwarder, TopicSettings
from tests.support.certificates import Certificate
from tests.support.kafka import INIT_PRODUCER_ID, PRODUCE
from tests.support.servers import free_port


def numbered(count, padding=0):
    return [wire.client_event(f"{n} {'x' * padding}", source=f"app{n % 7}") for n in range(count)]


def stored(kafka, topic):
    return [event for message in kafka.messages(topic) for event in wire.decode(message.value())]


def send(url, events):
    with closing(KafkaSender(url)) as sender:
        sender.send(events)


def test_a_writers_events_stay_in_order_across_messages_and_restarts(kafka):
    topic, events = kafka.new_topic(), numbered(600, padding=1000)
    send(kafka.url(topic), events[:500])
    send(kafka.url(topic), events[500:])
    assert stored(kafka, topic) == events
    assert len({message.partition() for message in kafka.messages(topic)}) == 1


def test_the_client_takes_a_kafka_address(kafka, topic, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with LogClient(kafka.url(topic)) as log:
        log.send("hello", source="billing")
    assert [(event.source, event.message) for event in stored(kafka, topic)] == [("billing", "hello")]


def test_a_broker_that_is_down_is_passed_over(kafka):
    topic, events = kafka.new_topic(), numbered(1)
    send(f"kafka://127.0.0.1:{free_port()},{kafka.servers}/{topic}", events)
    assert stored(kafka, topic) == events


def test_an_outage_is_reported_and_the_same_sender_goes_on_after_it(kafka):
    topic, events = kafka.new_topic(), numbered(2)
    with closing(KafkaSender(kafka.url(topic, "timeout=1s"))) as sender:
        sender.send(events[:1])
        with kafka.outage():
            for _ in ("connected", "not connected"):
                with pytest.raises(TransportDown, match=topic):
                    sender.send(events[1:])
        sender.send(events[1:])
    assert stored(kafka, topic) == events


def test_a_broker_that_forbids_idempotence_still_gets_the_events(kafka):
    topic, events = kafka.new_topic(), numbered(3)
    kafka.refuse_next(INIT_PRODUCER_ID, KafkaError.CLUSTER_AUTHORIZATION_FAILED)
    send(kafka.url(topic), events)
    assert stored(kafka, topic) == events


def test_a_message_too_large_for_the_topic_is_split(kafka):
    topic, events = kafka.new_topic(), numbered(8)
    kafka.refuse_next(PRODUCE, KafkaError.MSG_SIZE_TOO_LARGE)
    send(kafka.url(topic), events)
    assert (stored(kafka, topic), len(kafka.messages(topic))) == (events, 2)


def test_an_event_that_fits_no_message_is_refused(kafka):
    with pytest.raises(wire.BadEvent, match="too large"):
        send(kafka.url(kafka.new_topic()), [Event(type="a.b", message="x" * 2**20)])


def test_it_sends_while_python_exits_and_needs_no_pydantic(kafka):
    topic = kafka.new_topic()
    script = """if True:
        import atexit, sys
        from ferrybus.bus import wire
        from ferrybus.bus.transports.kafka import KafkaSender
        sender = KafkaSender(sys.argv[1])
        atexit.register(lambda: print("pydantic" in sys.modules))
        atexit.register(sender.close)
        atexit.register(sender.send, [wire.client_event("last words", source="app")])
    """
    url = kafka.url(topic).replace("127.0.0.1", "localhost")
    done = subprocess.run([sys.executable, "-c", script, url], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("False\n", "")
    assert [event.message for event in stored(kafka, topic)] == ["last words"]


@contextmanager
def listener(certificate=None):
    """Notes the first bytes that a client says, and hangs up."""
    heard = []

    def listen():
        with suppress(OSError), server.accept()[0] as connection:
            if certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(certificate.file, certificate.key_file)
                connection = context.wrap_socket(connection, server_side=True)
            with connection:
                heard.append(connection.recv(4096))

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=listen, daemon=True)).start()
        yield server.getsockname()[1], heard
        thread.join()


def test_a_password_turns_tls_on():
    with listener() as (port, heard), pytest.raises(TransportDown) as caught:
        send(f"kafka://me:hunter2@127.0.0.1:{port}/t", numbered(1))
    assert heard[0].startswith(b"\x16\x03")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("host", "trusted", "speaks"), [(None, True, True), (None, False, False), ("other.example", True, False)]
)
def test_nothing_is_said_to_a_broker_whose_certificate_is_wrong(tmp_path, host, trusted, speaks):
    certificate = Certificate(tmp_path, "broker", host=host)
    options = f"?ca_file={certificate.file}" if trusted else ""
    with listener(certificate) as (port, heard), pytest.raises(TransportDown) as caught:
        send(f"kafka://me:hunter2@127.0.0.1:{port}/t{options}", numbered(1))
    assert (any(heard), "ca_file" not in str(caught.value)) == (speaks, speaks)


def test_an_address_is_read_in_full():
    address = KafkaAddress.parse("kafka://me:a%2Fb+c@d@one,[::1]:9093/log.in?sasl=scram-sha-512&tls=false\n")
    options = address.connection_options()
    assert str(address) == "kafka://one:9092,[::1]:9093/log.in"
    assert (options["sasl_plain_username"], options["sasl_plain_password"]) == ("me", "a/b+c@d")
    assert (options["security_protocol"], options["sasl_mechanism"]) == ("SASL_PLAINTEXT", "SCRAM-SHA-512")
    assert "a/b" not in repr(address)


@pytest.mark.parametrize(
    ("rest", "hint"),
    [
        ("me:hunter2@127.0.0.1", "/topic"),
        ("me:1/hunter2@127.0.0.1/t", "%2F"),
        ("me:1/t?hunter2@127.0.0.1/t", "%3F"),
        ("me:hunter2/t", "host:port"),
        ("127.0.0.1:99999/t", "host:port"),
        ("127.0.0.1/t?password=hunter2", "unknown"),
        ("127.0.0.1/t?tls=maybe", "true or false"),
        ("127.0.0.1/t?sasl=plain", "user:password"),
        ("127.0.0.1/t?timeout=0", "seconds"),
        ("127.0.0.1/t?tls=false&ca_file=ca.pem", "tls=false"),
        ("127.0.0.1/t?ca_file=missing.pem", "ca_file"),
    ],
)
def test_a_wrong_address_is_explained_and_never_quoted(rest, hint):
    with pytest.raises(BadAddress, match=hint) as caught:
        KafkaSender(f"kafka://{rest}")
    assert "hunter2" not in str(caught.value)


def test_a_handler_that_sends_to_kafka_passes_over_the_librarys_loggers(kafka, topic, tmp_path):
    with closing(LogHandler(kafka.url(topic), spool=tmp_path)) as handler:
        for name in ("aiokafka", "aiokafka.consumer.fetcher", "aiokafka_tools"):
            handler.handle(logging.makeLogRecord({"name": name, "msg": name, "levelno": logging.INFO}))
    assert [event.message for event in stored(kafka, topic)] == ["aiokafka_tools"]


def test_a_rejection_of_forwarded_events_is_not_forwarded(kafka, topic, tmp_path):
    beginnings = [wire.encode([Event(type="a.b", message="", position=n)]).decode() for n in (7, 0)]
    events = [Event(type="input.rejected", message="", data={"beginning": each}) for each in beginnings]
    with closing(KafkaForwarder(TopicSettings.parse({"url": kafka.url(topic)}, tmp_path))) as addin:
        addin.handle(events)
    assert [wire.decode_trusted(each.value()) for each in kafka.messages(topic)] == [events[1:]]
