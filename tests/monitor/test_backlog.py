"""After `run` a pass has little time. Here it has none, and must still get on."""

from datetime import UTC, datetime, timedelta

import pytest

from ferrybus.service.serve import monitors
from tests.monitor.sources.test_journald import Journal
from tests.monitor.test_reporting import said, write_xml
from tests.support.evtx_file import Record, evtx_bytes


@pytest.fixture(autouse=True)
def no_time(monkeypatch):
    monkeypatch.setattr(monitors, "AFTER_RUN_SECONDS", 1e-9)


def runs_to_catch_up(site):
    return next(runs for runs in range(1, 9) if "not caught up" not in site.ferrybus("run", "t").err)


def test_runs_work_off_a_backlog_on_the_bus(site):
    site.log(*["well"] * 250, level="info")
    site.log(*(messages := [f"fault {number}" for number in range(300)]))
    assert runs_to_catch_up(site) == 3
    assert said(site.mails) == messages


def test_a_run_finishes_an_xml_file(site):
    site.configure(events={"type": "xml", "path": "events.xml"})
    write_xml(site, "a", "b")
    assert (runs_to_catch_up(site), said(site.mails)) == (1, ["a", "b"])


def test_runs_work_off_a_journal_also_where_nothing_matches(site):
    site.configure(events={"type": "journald", "directory": "journal"}, look_back="9999d")
    Journal(site.project.folder).add("well", "well", {"MESSAGE": "fault", "PRIORITY": 3})
    assert (runs_to_catch_up(site), said(site.mails)) == (4, ["fault"])


def test_runs_work_off_windows_logs_and_keep_to_the_first_window(site):
    site.configure(events={"type": "evtx", "path": "*.evtx"})
    now = datetime.now(UTC)
    chunks = [
        [Record(number, now - timedelta(minutes=age), [(None, f"record {number}")])]
        for number, age in enumerate((300, 200, 20, 10), 1)
    ]
    site.project.write("a.evtx", evtx_bytes(*chunks[:3]))
    site.project.write("b.evtx", evtx_bytes(chunks[3]))
    assert (runs_to_catch_up(site), said(site.mails)) == (4, ["record 3", "record 4"])
