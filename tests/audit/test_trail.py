"""What enters the trail, and what `verify` finds."""

import asyncio
import hashlib
import json
from contextlib import AsyncExitStack

import pytest

from ferrybus.audit import expiry
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.bus.trail.records import Entry
from ferrybus.bus.trail.table import Trail
from ferrybus.config.loading import read_home
from ferrybus.service.storage.opening import open_storage
from tests.support.postgres_log import empty_log

ONE_ROUTE = """
  one:
    source: {connection: erp, after: delete, quiet_for: 0}
    routes:
      pay:
        steps: [{type: extract, values: {order: {regex: 'order (\\d+)'}}}]
        destination: {connection: bank, if_exists: skip}
"""


def send(bus, count, prefix="f"):
    for number in range(count):
        bus.write(f"in/{prefix}{number}.txt", f"{prefix} {number}")
    bus.ok("run", "t")


def complaints(bus, *options):
    outcome = bus.ferrybus("verify", "--json", *options)
    assert outcome.code == 1, outcome
    return "\n".join(outcome.json[0]["violations"])


def rechain(bus):
    """As someone would who knows how the hashes are made."""
    last = "0" * 64
    for each in bus.ok("audit", "list", "--json").json:
        last, number = hashlib.sha256((last + each["text"]).encode()).hexdigest(), each["number"]
        bus.tamper(f"UPDATE trail SET hash = '{last}' WHERE number = {number}")
    bus.tamper(f"UPDATE trail_head SET hash = '{last}', number = {number}")


@pytest.mark.slow_except("sqlite")
def test_fates_and_acts_outlive_the_log(either):
    either.write("erp/a.txt", "order 17")
    either.ok("run", "routed")
    either.send("first.txt", "same")
    either.write("in/again.txt", "same")
    either.ferrybus("run", "t")
    either.ok("drop", "--all", "t", "--reason", "a repeat")
    either.ok("run", "t")
    either.ok("pause", "t")
    either.ok("log", "a client's event")
    either.wait(days=400)
    either.clean("log", "audit")
    assert "file.delivered" not in either.ok("events", "--all").out
    *routed, plain, held, dropped, paused = either.records()
    by_route = {each["data"]["route"]: each["data"] for each in routed}
    for route, receiver, name in (("pay", "bank", "a.txt"), ("keep", "archive", "a.txt.gz")):
        content = (either / receiver / name).read_bytes()
        expected = {"sender": "erp", "receiver": receiver, "name": name, "values": {"order": "17"}}
        expected |= {"size": len(content), "sha256": hashlib.sha256(content).hexdigest()}
        expected |= {"source_sha256": hashlib.sha256(b"order 17").hexdigest()}
        assert by_route[route].items() >= expected.items()
    fates = [(each["outcome"], each["data"]["receiver"]) for each in (plain, held, dropped)]
    assert fates == [("delivered", "bank"), ("held", "bank"), ("dropped", "bank")]
    assert held["data"]["sha256"] == hashlib.sha256(b"same").hexdigest()
    assert (dropped["data"]["reason"], paused["type"]) == ("a repeat", "routine.paused")
    assert either.ok("verify", "--json").json[0]["audit"]["records"] == 6


def test_a_file_that_is_never_sent_has_a_fate_too(bus):
    bus.write("in/old.txt")
    bus.ok("run", "t", "--baseline")
    bus.wait(days=-1)  # a clock that is set back hides no record
    assert [(each["outcome"], each["data"]["name"]) for each in bus.records()] == [("baseline", "old.txt")]


def test_a_file_that_is_held_or_skipped_unread_or_unplanned_keeps_its_partner(bus):
    bus.write("ferrybus.yaml", (bus / "ferrybus.yaml").read_text().partition("  routed:")[0] + ONE_ROUTE)
    for name in ("erp/same.txt", "bank/same.txt", "erp/new.txt"):
        bus.write(name, "order 17")
    bus.ok("run", "one")
    fates = {each["outcome"]: each["data"] for each in bus.records()}
    for each in (fates["skipped"], fates["delivered"]):
        assert (each["receiver"], each["route"], each["values"]) == ("bank", "pay", {"order": "17"})

    bus.write("in/late.txt")
    bus.wait(minutes=5)
    bus.ok("restore", "--in-place")
    bus.ferrybus("run", "t", "--even-if-paused")
    assert (bus.records()[-1]["outcome"], bus.records()[-1]["data"]["receiver"]) == ("held", "bank")


def test_writers_share_one_chain_and_a_repeated_commit_adds_nothing(either):
    odd = {"by": "dana", "receiver": ["no", "name"], "size": "large", "trail": 7, "text": "\0\udcff ä"}
    events = [Event(type="new.act", message=f"{number} \udcff", data=odd) for number in range(40)]

    async def write():
        async with AsyncExitStack() as stack:
            home = read_home(either / "ferrybus.yaml")
            logs = [(await stack.enter_async_context(open_storage(home, create=True))).log for _ in range(3)]
            await asyncio.gather(*(log.append([each, each]) for each in events for log in logs))

    asyncio.run(write())
    assert sorted(each["event"] for each in either.records()) == sorted(each.id for each in events)
    either.ok("verify")


@pytest.mark.slow_except("sqlite")
def test_each_kind_of_tampering_is_named(either):
    send(either, 5)
    either.tamper("CREATE TABLE sound AS SELECT * FROM trail")
    swap = "UPDATE trail SET number = -number WHERE number IN (2, 3);"
    swap += "UPDATE trail SET number = 5 + number WHERE number < 0"
    for statement, complaint in {
        "UPDATE trail SET text = replace(text, '.txt', '.csv') WHERE number = 3": "record 3 has been changed",
        "UPDATE trail SET text = 'x' WHERE number = 5": "record 5 has been changed",
        "UPDATE trail SET size = 1000 WHERE number = 2": "record 2 has been changed",
        "UPDATE trail SET outcome = NULL WHERE number = 2": "record 2 has been changed",
        "DELETE FROM trail WHERE number = 3": "record 3 is missing",
        "DELETE FROM trail WHERE number < 3": "records 1 to 2 are missing",
        "DELETE FROM trail WHERE number > 3": "its end is cut off: records 4 to 5 are missing",
        "DELETE FROM trail": "records 1 to 5 are missing",
        swap: "record 2 has been changed, or moved there",
        f"INSERT INTO trail SELECT 0, hash, {', '.join(Entry._fields)} FROM sound LIMIT 1": "record 0",
    }.items():
        either.tamper(statement)
        assert complaint in complaints(either), statement
        either.tamper("DELETE FROM trail; INSERT INTO trail SELECT * FROM sound")
    either.ok("verify")


@pytest.mark.slow_except("sqlite")
def test_the_trail_and_the_log_are_held_against_each_other(either):
    send(either, 3)
    either.ok("pause", "t")
    paused = "position = (SELECT max(position) FROM events)"
    either.tamper(f"CREATE TABLE last AS SELECT * FROM events WHERE {paused}")
    either.tamper(f'UPDATE events SET data = replace(data, \'"by":"\', \'"by":"not \') WHERE {paused}')
    assert "the log has no event that fits record 4" in complaints(either)
    either.tamper(f"DELETE FROM events WHERE {paused}")
    assert "the log has no event that fits record 4" in complaints(either)
    either.tamper("INSERT INTO events SELECT * FROM last")
    either.ok("verify")
    either.tamper("DELETE FROM trail WHERE number > 2")
    either.tamper("UPDATE trail_head SET number = 2, hash = (SELECT hash FROM trail WHERE number = 2)")
    assert "it has no record that fits the log's events" in complaints(either)
    either.tamper("DELETE FROM trail; DELETE FROM trail_head")
    assert "it has no record that fits the log's events" in complaints(either)


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("UPDATE trail SET text = replace(text, '.txt', '.csv') WHERE number = 2", "has been rewritten"),
        ("DELETE FROM trail WHERE number > 2", "the end is cut off: records 3 to 4 are missing"),
    ],
)
def test_only_a_checkpoint_shows_a_chain_that_was_made_anew(bus, statement, complaint):
    bus.configure("audit: {checkpoints: {path: away}}")
    send(bus, 3)
    bus.clean("audit")
    assert "vouches for those up to 4" in bus.ok("verify", "--checkpoint", "away").out
    bus.tamper(statement)
    rechain(bus)
    assert "it has no record that fits the log's event" in complaints(bus)
    bus.tamper("DELETE FROM events; DELETE FROM open_streams")
    bus.tamper("""REPLACE INTO marks VALUES ('housekeeping/cleaned', '{"up_to": 1000}')""")
    bus.ok("verify")
    assert complaint in complaints(bus, "--checkpoint", "away")
    assert bus.ferrybus("run", "housekeeping:audit").code == 1


def test_checkpoints_leave_by_connection_and_by_mail(bus, mail):
    bus.configure(
        mail.setting + "audit: {checkpoints: {connection: archive, path: proof, to: a@example.com}}"
    )
    send(bus, 1)
    bus.clean("audit")
    bus.ok("audit", "key", "-o", "key.pub")
    (attached,) = mail.mails[0].message.iter_attachments()
    assert bus.files("archive/proof") == {attached.get_filename(): attached.get_payload(decode=True)}
    send(bus, 1, "later")
    bus.ok("verify", "--checkpoint", "archive", "--key", "key.pub")
    bus.write("forged.txt", attached.get_payload(decode=True).replace(b'"number": 2', b'"number": 1'))
    assert "has been changed since it was signed" in complaints(bus, "--checkpoint", "forged.txt")
    assert bus.ferrybus("verify", "--checkpoint", "in").code == 2


@pytest.mark.parametrize(
    ("setting", "mistake"),
    [
        ("{checkpoints: {connection: bnak}}", "no connection 'bnak'"),
        ("{checkpoints: {to: a@example.com}}", "needs a mail server"),
        ("{checkpoints: {}}", "say where checkpoints go"),
        ("{keep: 7m}", "write 1d or more"),
    ],
)
def test_mistakes_in_the_section(bus, setting, mistake):
    bus.configure(f"audit: {setting}")
    assert mistake in bus.mistake()


@pytest.mark.slow_except("sqlite")
def test_expiry_leaves_the_proof_whole_even_if_it_is_cut_off(either, monkeypatch):
    async def fail(*_):
        raise LogError("cut off")

    either.configure("audit: {keep: 1y, checkpoints: {path: away}}")
    monkeypatch.setattr(expiry, "_AT_ONCE", 3)
    for prefix in ("old", "young"):
        send(either, 6, prefix)
        either.clean("audit")
        either.wait(days=200)
    with monkeypatch.context() as patch:
        patch.setattr(Trail, "remove_up_to", fail)
        assert either.ferrybus("run", "housekeeping:audit").code == 1
    either.ok("verify", "--checkpoint", "away")
    either.clean("audit")
    names = [each["data"]["name"] for each in either.records() if "outcome" in each]
    assert sorted(names) == [f"young{number}.txt" for number in range(6)]
    either.ok("verify", "--checkpoint", "away")

    either.configure("audit: {keep: 1d}")  # as someone would who wants the rest gone
    either.clean("audit")
    either.ok("verify")
    assert "were removed sooner" in complaints(either, "--checkpoint", "away")


def test_a_forged_trail_cannot_pass_the_checkpoints_off_as_expired(bus):
    send(bus, 1)
    bus.ok("audit", "checkpoint", "-o", "checkpoint")
    bus.wait(days=-3000)
    send(bus, 2, "backdated")
    bus.wait(days=3000)
    bus.tamper("UPDATE trail SET time = '2000' WHERE number < 3")
    bus.clean("audit")
    bus.ok("verify")
    assert "were removed sooner" in complaints(bus, "--checkpoint", "checkpoint")


def test_a_restore_is_on_record_and_a_later_checkpoint_shows_what_it_lost(bus):
    send(bus, 2)
    bus.ok("audit", "checkpoint", "-o", "before")
    archive = bus.ok("backup", "--json").json[0]["path"]
    send(bus, 9, "lost")
    bus.ok("audit", "checkpoint", "-o", "after")
    bus.ok("restore", archive, "--to", "new")
    bus.ok("verify", "-c", "new/ferrybus.yaml", "--checkpoint", "before")
    assert "restored a backup" in complaints(bus, "-c", "new/ferrybus.yaml", "--checkpoint", "after")


def test_the_trail_moves_with_the_log(bus):
    bus.write("in/ä'\\%.txt")
    send(bus, 3)
    bus.ok("audit", "checkpoint", "-o", "before")
    before = bus.records()
    bus.log_setting = f"log: {empty_log()}\n"
    bus.configure()
    bus.ok("move-log")
    send(bus, 1, "later")
    assert bus.records()[:-1] == before
    bus.ok("verify", "--checkpoint", "before")
    assert json.loads(bus.ok("receipt", "ä'\\%.txt").out.partition("-----")[0])["records"][0]["number"] < 5
