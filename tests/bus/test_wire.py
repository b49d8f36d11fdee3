import json
from contextlib import suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrybus.bus import wire
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.rows import from_row, to_row
from ferrybus.bus.wire import BadEvent

PLAIN = {"id": "a" * 32, "source": "billing", "message": "private words"}
ENGINE = Event(
    type="file.delivered", message="a.xml", data={"size": 1}, stream="transfer/t/file/1", position=7
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=5,
)


def body(base=PLAIN, **changes):
    return json.dumps(base | changes).encode()


def as_stored(event):
    return from_row((event.position, *to_row(event)))


@given(st.text(st.characters()), st.dictionaries(st.text(min_size=1, max_size=9), st.text(), max_size=3))
def test_an_event_arrives_and_is_stored_as_it_was_sent(message, headers):
    sent = wire.client_event(message, level="warning", source="billing", headers=headers, event_id=7)
    assert wire.decode(wire.encode([sent, sent])) == [sent, sent]
    assert as_stored(sent) == sent


@given(
    st.sampled_from(list(ENGINE.as_json())), JSON, st.sampled_from([PLAIN, ENGINE.as_json()]), st.booleans()
)
def test_whatever_is_taken_can_be_stored_and_is_no_engine_event(key, value, base, forwarded):
    with suppress(BadEvent):
        (event,) = map(as_stored, wire.decode(body(base, **{key: value}), forwarded=forwarded))
        assert (event.stream, event.effect, event.position) == (None, "add", 0)
        assert event.type in wire.OUTSIDE_TYPES
        assert event.source != "ferrybus"


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + body(),
        body() + b"\r\n\r\n",
        json.dumps(PLAIN, indent=2).encode(),
        body(id="AAAAAAAA-AAAA-AAAA-AAAA-AAAAAAAAAAAA"),
        body(position=9, effect="close", headers=None, stream=None),
    ],
)
def test_a_message_as_other_programs_write_it_is_taken(text):
    (event,) = wire.decode(text)
    assert (event.id, event.message, event.level, event.effect) == ("a" * 32, "private words", "info", "add")


def test_a_time_is_turned_to_utc():
    (event,) = wire.decode(body(time="2027-01-04T08:30:00.1234567+02:00"))
    assert event.as_json()["time"] == "2027-01-04T06:30:00.123456Z"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (b"", "JSON object"),
        (b"private words", "not JSON"),
        (b"\xff\xfe\xfd", "not JSON"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        (body() + b"\n[]", "JSON object"),
        (body(type="file.delivered"), "event of the engine"),
        (body(type="log.forwarded"), "event of the engine"),
        (body(stream="transfer/t/file/1"), "event of the engine"),
        (body(source=" FerryBus"), "engine's own"),
        (body(source="ferrybus (forwarded)"), "engine's own"),
        (body(source="a\nb"), "one line"),
        (body(data={"sha256": "0"}), "only 'event_id'"),
        (body(data={"event_id": True}), "whole number"),
        (body(id="1"), "UUID"),
        (body(level="fatal"), "level"),
        (body(time="2027-01-04 06:30"), "offset"),
        (body(headers={"a": {}}), "a header"),
        pytest.param(body(headers={str(n): "" for n in range(65)}), "at most 64", id="headers"),
        pytest.param(body(message="\N{FERRY}" * 40_000), "limit is 196,608", id="event"),
        pytest.param(body() * 20_000, "limit is 1,048,576", id="message"),
    ],
)
def test_a_bad_message_is_refused_with_a_reason_that_does_not_quote_it(text, reason):
    with pytest.raises(BadEvent, match=reason) as refusal:
        wire.decode(text)
    assert "private" not in str(refusal.value)


def test_an_engine_event_of_another_bus_is_wrapped_once_however_far_it_travels():
    (once,) = wire.decode(wire.encode([ENGINE]), forwarded=True)
    assert (once.id, once.type, once.stream) == (ENGINE.id, "log.forwarded", None)
    assert once.data == {"type": "file.delivered", "data": {"size": 1}}
    assert wire.decode(wire.encode([replace(once, position=3)]), forwarded=True) == [once]
    assert wire.decode_trusted(wire.encode([ENGINE])) == [ENGINE]


@pytest.mark.parametrize(("value", "reason"), [(b"[" * 500 + b"]" * 500, "nested"), (b"1e999", "too large")])
def test_forwarded_data_that_a_reader_could_not_load_is_refused(value, reason):
    with pytest.raises(BadEvent, match=reason):
        wire.decode(wire.encode([ENGINE]).replace(b'"size":1', b'"size":' + value), forwarded=True)


@given(st.lists(st.integers(0, 3000), max_size=12))
def test_packing_keeps_the_order_and_sends_a_large_event_alone(lengths):
    events = [wire.client_event("x" * length, source="s") for length in lengths]
    bodies = list(wire.pack(events, 2000))
    assert b"".join(bodies) == wire.encode(events)
    assert all(len(each) <= 2000 or each.count(b"\n") == 1 for each in bodies)


def test_a_clients_event_never_shares_a_message_with_one_that_may_be_refused():
    own = wire.client_event("a", source="s")
    bodies = list(wire.pack([own, own, ENGINE, ENGINE, own]))
    assert bodies == [wire.encode(each) for each in ([own, own], [ENGINE, ENGINE], [own])]


def test_a_forwarded_event_cannot_take_an_id_that_this_engine_would_choose():
    sent = wire.encode([replace(ENGINE, id="rejected:in:abc")])
    (once,), (again,) = (wire.decode(sent, forwarded=True) for _ in range(2))
    (onward,) = wire.decode(wire.encode([once]), forwarded=True)
    assert once.id == again.id == onward.id != "rejected:in:abc"
