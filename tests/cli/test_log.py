import hashlib
import re
import sqlite3
from contextlib import closing

import pytest

SHA256 = hashlib.sha256(b"content").hexdigest()


@pytest.fixture
def delivered(project):
    project.configure(destination="name: '*.csv'")
    project.write("in/order.xml")
    return project.ferrybus("run", "t", "--json").json[0]["delivered"][0]


def tamper(project, statement):
    with closing(sqlite3.connect(project / ".ferrybus/log.sqlite", isolation_level=None)) as database:
        database.execute(statement)


def test_reading_a_log_that_does_not_exist_yet_creates_none(project):
    project.configure()
    assert project.ferrybus("events") == (0, "", "")
    assert project.ferrybus("status") == (0, "Nothing needs attention.\n", "")
    assert project.ferrybus("verify").code == 0
    assert project.ferrybus("trace", "a").code == 1
    assert project.names(".") == ["ferrybus.yaml", "in"]


def test_an_event_in_json_has_the_documented_shape(project, delivered):
    (event,) = [
        each for each in project.ferrybus("events", "--json").json if each["type"] == "file.delivered"
    ]
    assert " ".join(event) == "position id time type level source message headers data stream"
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", event["time"])
    assert set(event["headers"]) == {"transfer", "run", "file", "pickup"}
    facts = [event["data"][key] for key in ("source_name", "name", "size", "sha256")]
    assert facts == ["order.xml", "order.csv", 7, SHA256]


def test_events_shows_the_latest_and_says_that_there_are_more(project):
    project.configure()
    for number in range(25):
        project.write(f"in/{number}")
    project.ferrybus("run", "t")
    everything = project.ferrybus("events", "--all", "--json")
    latest = project.ferrybus("events", "--json")
    assert len(everything.json) > 125
    assert latest.json == everything.json[-100:]
    assert ("--all" in latest.err, everything.err) == (True, "")
    assert project.ferrybus("events", "-n", "0").out == ""
    assert "run.finished" in project.ferrybus("events", "-n", "1").out


def test_trace_finds_a_story_by_any_name_of_the_file(project, delivered):
    story = project.ferrybus("trace", "order.xml", "--json").json
    assert [story[0]["type"], story[-1]["type"]] == ["file.found", "file.disposed"]
    for name in ("order.csv", "ORD*", SHA256, delivered["id"]):
        assert project.ferrybus("trace", name, "--json").json == story
    assert f"SHA-256 of order.csv: {SHA256}" in project.ferrybus("trace", "order.xml").out
    assert project.ferrybus("trace", "order")[:2] == (1, "")


def test_status_fails_while_a_file_does(project, delivered):
    project.write("in/order.xml", "another")
    project.ferrybus("run", "t")
    outcome = project.ferrybus("status", "--json")
    (concern,) = outcome.json
    assert (outcome.code, concern["state"], concern["name"], concern["failures"]) == (
        1,
        "failed",
        "order.xml",
        1,
    )
    assert f"ferrybus resolve {concern['id']}" in project.ferrybus("status").out
    (project / "out/order.csv").unlink()
    project.ferrybus("run", "t")
    assert project.ferrybus("status", "--json") == (0, "", "")


def test_the_log_can_be_read_while_a_transfer_has_a_mistake(project, delivered):
    project.configure(source="typo: 1")
    assert "order.csv" in project.ferrybus("events").out


def test_verify_passes_a_sound_log(project, delivered):
    outcome = project.ferrybus("verify", "--json")
    events = len(project.ferrybus("events", "--json").json)
    (verdict,) = outcome.json
    assert verdict.pop("audit")["records"] == 1
    assert (outcome.code, verdict) == (0, {"ok": True, "events": events, "files": 1, "violations": []})


@pytest.mark.parametrize(
    ("change", "finding"),
    [
        ("DELETE FROM events WHERE type = 'file.staged'", "the delivery was pending"),
        ("DELETE FROM events WHERE type = 'file.delivered'", "had not been delivered"),
        ("DELETE FROM events WHERE type = 'file.disposed'", "open streams disagrees"),
        (
            "UPDATE events SET data = json_set(data, '$.sha256', 'x') WHERE type = 'file.delivered'",
            "not the file",
        ),
        ("UPDATE events SET data = '{}' WHERE type = 'file.staged'", "damaged"),
        ("UPDATE events SET data = '{' WHERE position = 2", "event 2 of the log is damaged"),
        ("UPDATE events SET headers = '[]' WHERE position = 2", "event 2 of the log is damaged"),
        ("DROP TABLE open_streams", "no such table"),
    ],
)
def test_verify_finds_a_log_that_was_tampered_with(project, delivered, change, finding):
    tamper(project, change)
    outcome = project.ferrybus("verify", "--json")
    assert (outcome.code, outcome.json[0]["ok"]) == (1, False)
    assert finding in " ".join(outcome.json[0]["violations"])
    assert finding in project.ferrybus("verify").out


@pytest.mark.parametrize("command", ["events", "status", "verify", "trace a", "run t", "check"])
def test_a_log_that_is_no_database_is_a_failure_with_advice(project, command):
    project.configure()
    project.write(".ferrybus/log.sqlite", "x" * 5000)
    outcome = project.ferrybus(*command.split())
    assert outcome.code == 1
    assert "Restore the state folder" in outcome.err
