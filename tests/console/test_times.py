"""One named zone for what pages show and read."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.console import times
from ferrybus.foundation import clock
from tests.support.console import open_console

pytestmark = pytest.mark.anyio


@pytest.fixture
def zone(monkeypatch):
    def enter(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    yield enter
    monkeypatch.undo()
    time.tzset()


@pytest.mark.parametrize(
    ("setting", "name"),
    [
        ("Asia/Kolkata", "Asia/Kolkata"),
        (":Europe/Helsinki", "Europe/Helsinki"),
        (":/usr/share/zoneinfo/Asia/Tokyo", "Asia/Tokyo"),
        ("JST-9", "JST"),
        ("", "UTC"),
    ],
)
def test_the_zone_is_named(zone, setting, name):
    zone(setting)
    assert times.zone_name() == name


def test_the_hour_that_comes_twice_is_told_apart(zone):
    zone("Europe/Helsinki")
    first = datetime(2026, 10, 25, 0, 30, tzinfo=UTC)
    shown = [times.time_text(each) for each in (first, first + timedelta(hours=1))]
    assert shown == ["2026-10-25 03:30:00 EEST", "2026-10-25 03:30:00 EET"]


@pytest.mark.parametrize(
    ("seconds", "text"), [(-1, "1 second ago"), (7200, "in 2 hours"), (-100, "2 minutes ago")]
)
def test_relative_times(seconds, text, monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: datetime(2026, 1, 1, tzinfo=UTC))
    assert times.time_element(clock.now() + timedelta(seconds=seconds), "relative").striptags() == text


async def test_a_time_copied_from_a_list_works_in_a_filter(project, zone):
    zone("Asia/Kolkata")
    project.configure()
    async with open_console(project) as site:
        await site.console.record("tester", "log.message", "the one")
        client = await site.client("viewer")
        listed = (await client.get("/events", params={"filter": 'Message = "the one"'})).text
        shown = re.search(r"<time [^>]*IST\">([^<]+)</time>", listed)[1]
        start = f'DateTime.Parse("{shown}")'
        filter = f"TimeGenerated >= {start} And TimeGenerated < {start}.AddSeconds(1)"
        assert "the one" in (await client.get("/events", params={"filter": filter})).text
    assert "Times are in Asia/Kolkata." in listed
