import csv
import io
import json
import uuid

import pytest

from ferrybus.bus import search, wire
from ferrybus.bus.events import Event
from ferrybus.console.areas import events as area
from tests.support.console import open_console

pytestmark = pytest.mark.anyio

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
async def site(project):
    project.configure()
    async with open_console(project) as opened:
        yield opened


async def sent(site):
    return await site.log.read(types=["log.message"])


@pytest.mark.parametrize(
    "body",
    [
        b'{"message": "a"}',
        b'[\n {"message": "a"}\n]\r\n',
        b'\xef\xbb\xbf{"message": "a"}\r\n\r\n',
        '{"message": "a"}'.encode("utf-16"),
        b'{"message": "a", "data": {"sent_by": "admin"}}',
    ],
)
async def test_a_hand_written_event_is_stored_with_the_name_of_its_token(site, body):
    client = await site.with_token("events", name="billing")
    form = {"Content-Type": "application/x-www-form-urlencoded"}  # what curl -d says
    answer = (await client.post("/api/events", content=body, headers=form)).json()
    (event,) = await sent(site)
    assert answer == {"accepted": 1, "ids": [event.id]}
    assert (event.message, event.level, event.data.keys()) == ("a", "info", {"sent_by"})
    assert "billing" in event.data["sent_by"]
    assert event.source == event.data["sent_by"]
    assert wire.decode(wire.encode([event]))[0].data == {}  # as another bus takes it


async def test_a_repeat_is_dropped_by_its_id(site):
    client, event = await site.with_token("events"), {"message": "a", "id": str(uuid.uuid4()), "event_id": 7}
    for _ in range(2):
        assert (await client.post("/api/events", json=[event, event])).status_code == 200
    assert [each.data["event_id"] for each in await sent(site)] == [7]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"type": "file.delivered"}, "event of the engine"),
        ({"stream": "pause/t/"}, "event of the engine"),
        ({"source": " FerryBus"}, "engine's own"),
        ({"id": "started:1"}, "must be a UUID"),
        ({"effect": "close"}, "unknown key"),
        ({"levle": "error"}, "unknown key"),
        ({"level": "fatal"}, "level must be"),
        ({"message": "x" * 200_000}, "limit"),
    ],
)
async def test_one_bad_event_refuses_the_request_and_is_named(site, bad, cause):
    client = await site.with_token("events")
    answer = await client.post("/api/events", json=[{"message": "a"}, {"message": "b"} | bad])
    assert answer.status_code == 400
    assert "event 2" in answer.text
    assert cause in answer.text
    assert not await sent(site)


async def test_requests_are_bounded(site):
    client = await site.with_token("events")
    assert (await client.post("/api/events", content=b" " * (2**20 + 1))).status_code == 413
    assert "limit is 10,000" in (await client.post("/api/events", json=[{"message": ""}] * 10_001)).text


async def test_a_search_that_was_cut_short_says_so_and_can_go_on(site, monkeypatch):
    monkeypatch.setattr(search, "_SPAN", 10)
    monkeypatch.setattr(area, "_SEARCH_SECONDS", 0)
    client, asked = await site.client("viewer"), {"filter": 'Message = "0"'}
    await site.log.append([Event(type="log.message", message=str(each)) for each in range(50)])
    text = (await client.get("/events", params=asked)).text
    assert "More may match" in text
    assert "No event" not in text
    found = []
    while not (answer := (await client.get("/api/events", params=asked)).json())["complete"]:
        found, asked = found + answer["events"], asked | {"before": answer["reached"]}
    assert [each["message"] for each in found + answer["events"]] == ["0"]


async def test_a_tail_gets_each_new_event_once(site):
    client = await site.client("viewer")
    start = (await client.get("/api/events?after=0")).json()["reached"]
    await site.log.append([Event(type="log.message", message=each) for each in "ab"])
    news = (await client.get(f"/api/events?after={start}")).json()
    assert [each["message"] for each in news["events"]] == ["a", "b"]
    idle = (await client.get(f"/api/events?after={news['reached']}")).json()
    assert (idle["events"], idle["reached"], idle["complete"]) == ([], news["reached"], True)


async def test_a_mistake_in_a_filter_is_marked_at_its_place(site):
    client, asked = await site.client("viewer"), {"filter": 'EventID > 1 And Sorce = "<b>"'}
    text = (await client.get("/events", params=asked)).text
    assert "And <mark>S</mark>orce = &#34;&lt;b&gt;" in text
    for path in ("/api/events", "/api/events/export"):
        assert "character 17" in (await client.get(path, params=asked)).json()["error"]


async def test_markup_and_names_that_are_not_unicode_stay_text(site):
    client, odd = await site.client("viewer"), {MARKUP + "\udce4": MARKUP + "\udce4"}
    await site.log.append([Event(type="log.message", message=MARKUP, source=MARKUP, headers=odd, data=odd)])
    (event,) = await sent(site)
    for path in ("/events", f"/events/{event.position}"):
        text = (await client.get(path)).text
        assert "&lt;img src=x" in text
        assert MARKUP not in text
    assert (await client.get(f"/api/events/{event.position}")).json() == event.as_json()
    assert (await client.get("/api/events")).json()["events"][0] == event.as_json()
    assert json.loads((await client.get("/api/events/export")).text.splitlines()[-1]) == event.as_json()


@pytest.mark.parametrize("separator", ",;")
async def test_no_cell_of_an_export_is_a_formula(site, separator):
    client, texts = (
        await site.client("viewer"),
        ["=1+1", " @a", "-1", "+1", "\t=1", "a\r\n=1", 'a;"=1', "a;=1"],
    )
    await site.log.append([Event(type="log.message", message=each, source=each) for each in texts])
    answer = await client.get(
        "/api/events/export", params={"format": "csv", "filter": 'Type = "log.message"'}
    )
    rows = list(csv.reader(io.StringIO(answer.content.decode("utf-8-sig")), delimiter=separator))
    assert answer.headers["Content-Disposition"].startswith("attachment")
    assert len(rows) == len(texts) + 1
    assert "'=1+1" in "".join(rows[1])
    assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]
