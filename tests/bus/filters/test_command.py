"""`ferrybus events --filter`."""

import asyncio
import json

import pytest

from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.store import SqliteStore
from ferrybus.bus.store import PAGE
from tests.support import project as support

project = support.project  # the fixture
TOTAL = 3 * PAGE


def write(project, numbers):
    async def append():
        store = await SqliteStore.open(project / ".ferrybus")
        await store.append([Event(type="log.message", message=str(n), data={"event_id": n}) for n in numbers])
        await store.close()

    asyncio.run(append())


@pytest.fixture
def shown(project):
    project.configure()
    write(project, range(TOTAL))

    def run(text, *options):
        outcome = project.ferrybus("events", "--json", "--filter", text, *options)
        assert outcome.code == 0
        return [int(each["message"]) for each in outcome.json], outcome.err

    return run


def test_n_counts_the_matching_events(shown):
    numbers, note = shown("EventID % 900 = 0", "-n", 3)
    assert numbers == [900, 1800, 2700]
    assert "the last 3 matching events" in note
    assert shown("EventID % 900 = 0") == shown("EventID % 900 = 0", "--all") == ([0, 900, 1800, 2700], "")
    assert shown("EventID In (1999, 2000)", "-n", 2)[0] == [1999, 2000]
    assert shown("EventID < 0") == ([], "")
    assert shown("true", "-n", 0)[0] == []


def test_matches_near_the_end_are_found_without_reading_the_start(shown, monkeypatch):
    read, positions = SqliteStore.read, set()

    async def watched(self, **options):
        page = await read(self, **options)
        positions.update(each.position for each in page)
        return page

    monkeypatch.setattr(SqliteStore, "read", watched)
    assert shown("EventID > 2997", "-n", 2)[0] == [2998, 2999]
    assert min(positions - {1}) >= TOTAL - PAGE  # the first one shows where the log begins


def test_following_shows_only_new_matches(project, shown):
    process = project.start("events", "--json", "--follow", "-n", "1", "--filter", "EventID % 1000 = 5")
    assert json.loads(process.stdout.readline())["message"] == "2005"
    write(project, [4004, 4005])
    assert json.loads(process.stdout.readline())["message"] == "4005"


def test_a_wrong_filter_is_refused_before_waiting_for_a_log(project):
    project.configure()
    outcome = project.ferrybus("events", "--follow", "--filter", "Sorce = 1")
    assert outcome.code == 2
    assert "at character 1 of the filter: there is no field 'Sorce'. Did you mean 'Source'?" in outcome.err
