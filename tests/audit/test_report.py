import csv
import io
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from ferrybus.bus.trail import table
from ferrybus.routines.tasks.report import last_period

JANUARY = ("--since", "2031-01-01", "--until", "2031-01-31")


def set_clock(bus, time):
    bus.offset = datetime.fromisoformat(time) - datetime.now(UTC)


def traffic(bus):
    set_clock(bus, "2031-01-15T12:00Z")
    bus.write("erp/order.txt", "order =1+1")
    bus.ok("run", "routed")
    bus.write("in/a.txt", "12345")
    bus.send("=cmd.txt", "123")
    set_clock(bus, "2031-01-31T22:30Z")  # February in Helsinki
    bus.send("late.txt", "1")
    set_clock(bus, "2031-02-01T06:00Z")


def totals(bus, *options):
    lines = bus.ok("report", *JANUARY, "--json", "--totals", *options).json
    return [(each["direction"], each["partner"], each["files"], each["bytes"]) for each in lines]


@pytest.mark.slow_except("sqlite")
def test_a_period_by_partner_in_the_named_zone(either, monkeypatch):
    monkeypatch.setattr(table, "_PAGE", 2)
    traffic(either)
    zipped = (either / "archive/order.txt.gz").stat().st_size
    assert totals(either, "--timezone", "UTC") == [("to", "archive", 1, zipped), ("to", "bank", 4, 19)]
    assert totals(either, "--timezone", "Europe/Helsinki", "--partner", "bank") == [("to", "bank", 3, 18)]
    assert totals(either, "--partner", "erp") == [("from", "erp", 2, zipped + 10)]

    text = either.ok("report", *JANUARY, "--csv", "--timezone", "Europe/Helsinki").out
    rows = list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))
    assert sorted(each["name"] for each in rows) == ["'=cmd.txt", "a.txt", "order.txt", "order.txt.gz"]
    assert (rows[0]["time"][:16], rows[0]["time"][-6:]) == ("2031-01-15 14:00", "+02:00")
    assert (rows[0]["route"], rows[0]["values"]) == ("keep", "order==1+1")
    shown = " ".join(either.ok("report", *JANUARY, "--timezone", "UTC").out.split())
    assert f"total delivered 5 {zipped + 19}" in shown
    assert "late.txt" in shown


@pytest.mark.parametrize(
    ("options", "mistake"),
    [
        (["--since", "1.2.2031"], "Write one like 2027-01-31"),
        (["--since", "2031-02-01", "--until", "2031-01-01"], "must be before"),
        ([*JANUARY, "--timezone", "Helsinki"], "not a time zone"),
        ([*JANUARY, "--partner", "bnak"], "bank"),
    ],
)
def test_a_mistake_gives_no_empty_report(bus, options, mistake):
    bus.send("a.txt")
    outcome = bus.ferrybus("report", *options)
    assert (outcome.code, outcome.out, mistake in outcome.err) == (2, "", True), outcome


def test_a_routine_mails_last_month(bus, mail):
    task = "{type: report, to: audit@example.com, partner: bank}"
    bus.configure(mail.setting + f"routines: {{r: {{timezone: Europe/Helsinki, tasks: {{m: {task}}}}}}}")
    traffic(bus)
    bus.ok("run", "r")
    (received,) = mail.mails
    assert (
        received.subject.strip() == "Files from 2031-01-01 00:00 to 2031-02-01 00:00 (Europe/Helsinki): bank"
    )
    assert "to bank delivered 3 18" in " ".join(received.text.split())
    assert len(received.table) == 3


@pytest.mark.parametrize(
    ("period", "since", "until"),
    [
        ("day", "2031-03-30T00:00+02:00", "2031-03-31T00:00+03:00"),
        ("week", "2031-03-24T00:00+02:00", "2031-03-31T00:00+03:00"),
        ("month", "2031-02-01T00:00+02:00", "2031-03-01T00:00+02:00"),
        ("quarter", "2030-10-01T00:00+03:00", "2031-01-01T00:00+02:00"),
        ("year", "2030-01-01T00:00+02:00", "2031-01-01T00:00+02:00"),
    ],
)
def test_the_last_whole_period(period, since, until):
    found = last_period(period, datetime(2031, 3, 30, 22, tzinfo=UTC), ZoneInfo("Europe/Helsinki"))
    assert [each.isoformat(timespec="minutes") for each in found] == [since, until]
