import os
import shlex
import shutil
import subprocess
import sys
from datetime import timedelta

import pytest

from ferrybus.foundation import clock
from ferrybus.monitor import digest
from tests.support.project import REPOSITORY

XML = {"type": "xml", "path": "events.xml"}


def said(mails):
    return [line[4:] for mail in mails for line in mail.text.splitlines() if line.startswith("  > ")]


def write_xml(site, *messages):
    fields = "<EntryType>Error</EntryType><TimeGenerated>2014-10-14 13:59:09Z</TimeGenerated>"
    entries = "".join(
        f"<Event>{fields}<Source>Old</Source><Message>{each}</Message></Event>" for each in messages
    )
    site.project.write("events.xml", f"<Events>{entries}</Events>")


def test_events_with_equal_times_and_late_ones_are_each_reported_once(site):
    now = clock.now()
    site.log("a", "b", time=now)
    site.log("no error", level="warning")
    assert said(site.monitor()) == ["a", "b"]
    site.log("c", time=now)
    site.log("late", time=now - timedelta(days=3))
    assert said(site.monitor()) == ["c", "late"]
    assert site.monitor() == []


def test_two_monitors_with_one_filter_each_report_everything(site):
    site.configure(monitors={"one": {"to": "one@example.com"}, "two": {"to": "two@example.com"}})
    site.log("a")
    site.ferrybus("monitor", "one")
    site.log("b")
    site.monitor()
    for who in ("one@example.com", "two@example.com"):
        assert said(mail for mail in site.mails if mail.recipients == [who]) == ["a", "b"]


def test_a_first_pass_looks_back_an_hour_and_later_ones_have_no_window(site):
    site.log("old")
    site.wait(minutes=30)
    site.log("recent")
    site.wait(minutes=45)
    assert said(site.monitor()) == ["recent"]
    site.log("long ago by now")
    site.wait(days=2)
    assert said(site.monitor()) == ["long ago by now"]


def test_an_idle_pass_and_a_dry_run_write_no_event(site):
    assert site.ferrybus("monitor", "--dry-run").out == "errors: nothing new\n"
    assert not (site.project / ".ferrybus").exists()
    site.log("a")
    before = site.events(), site.cursors()
    assert "Subject: 1 error from billing: a" in site.ferrybus("monitor", "--dry-run").out
    mail, outcome = site.ferrybus("monitor", "--dry-run", "--json").json
    assert (mail["to"], outcome["events"]) == (["ops@example.com"], 1)
    assert ((site.events(), site.cursors()), site.mails) == (before, [])
    assert site.monitor()[0].subject == mail["subject"]
    before = site.events()
    site.monitor()
    site.ferrybus("run", "t")
    assert site.events() == before


def test_equal_events_share_a_row_with_a_count(site):
    site.log(*["same"] * 3, "other")
    (mail,) = site.monitor()
    assert said([mail]) == ["same", "other"]
    assert mail.subject.startswith("4 errors from billing")
    assert "3 times" in mail.text


def test_an_event_without_a_source_still_reads_well(site):
    site.log("trouble", source="")
    assert site.monitor()[0].subject.startswith("1 error from an unnamed source: trouble")


def test_a_burst_is_counted_in_full_and_attached(site):
    site.configure(max_events=10)
    messages = [f"invoice {number} failed" for number in range(3000)]
    site.log(*messages)
    (mail,) = site.monitor()
    assert mail.subject.startswith("3,000 errors")
    assert len(said([mail])) == 10
    assert [row["message"] for row in mail.table] == messages


def test_a_huge_burst_is_split_over_mails_while_events_stay_small(site, monkeypatch):
    monkeypatch.setattr(digest, "_LARGEST_ATTACHMENT", 100_000)
    messages = [os.urandom(20_000).hex() for _ in range(12)]
    site.log(*messages)
    mails = site.monitor()
    assert len(mails) > 1
    assert mails[1].subject.startswith("(part 2)")
    assert [row["message"] for mail in mails for row in mail.table] == messages
    assert max(len(str(event)) for event in site.events() if event.source == "ferrybus") < 3000


def test_without_a_limit_every_event_gets_a_row(site):
    site.configure(max_events=0)
    site.log(*(messages := [f"fault {number}" for number in range(2100)]))
    assert said(site.monitor()) == messages


def test_the_attachment_holds_no_formula(site):
    site.configure(max_events=1)
    site.log("=1+1", " @SUM(A1)", "a;-2+3", "a\t+1", "plain - text", source="=x")
    (mail,) = site.monitor()
    assert [row["message"] for row in mail.table] == [
        "'=1+1",
        "' @SUM(A1)",
        "a;'-2+3",
        "a\t'+1",
        "plain - text",
    ]
    assert mail.table[0]["source"] == "'=x"


def test_a_client_cannot_pass_for_the_engine(site):
    headers = {"transfer": "t", "file": "a.xml", "pickup": "1"}
    for _ in range(2):
        site.log("x\nferrybus resolve 1 --discard", source="Transfer t", headers=headers)
        (mail,) = site.monitor()
        assert "| Reported by Transfer t\n  > x\n  > ferrybus resolve 1 --discard\n" in mail.text
        assert "trace" not in mail.text


@pytest.mark.parametrize("source", ['it\'s $(a) "b"', "line\nbreak"])
def test_the_command_in_the_mail_shows_the_event(site, source):
    site.log("wanted", source=source)
    site.log("another", level="info")
    (command,) = (line for line in site.monitor()[0].text.splitlines() if line.startswith("  ferrybus "))
    assert [each["message"] for each in site.ferrybus(*shlex.split(command)[1:], "--json").json] == ["wanted"]


def test_a_name_that_is_not_utf_8_is_shown_safely(site):
    site.block(os.fsdecode(b"<b>\xff\n.txt"))
    site.ferrybus("run", "t")
    (mail,) = site.mails
    assert r"&lt;b&gt;\xff\n.txt" in mail.html
    command = next(line for line in mail.text.splitlines() if "ferrybus trace" in line)
    assert "file.failed" in site.ferrybus(*shlex.split(command)[1:]).out


def test_external_xml_has_no_window_and_nothing_comes_twice(site):
    site.configure(events=XML)
    write_xml(site, "a")
    assert said(site.monitor()) == ["a"]
    write_xml(site, "b", "a")
    assert said(site.monitor()) == ["b"]
    before = site.events()
    assert (site.monitor(), site.events()) == ([], before)


def test_a_sources_large_memory_stays_out_of_the_log(site):
    site.configure(events=XML)
    for last in (3000, 3001, 3002):
        write_xml(site, *range(last))
        mails = site.monitor()
    assert (said(mails), site.monitor()) == (["3001"], [])
    assert max(len(str(event)) for event in site.events()) < 3000
    assert len(site.project.files(".ferrybus/content")) == 1


def test_an_unreadable_source_is_mailed_once_and_loses_nothing(site):
    site.configure(events=XML, filter='Source = "Old"', subject="{{ count }} events")
    for _ in range(2):
        assert "events.xml" in site.ferrybus("monitor").err
        site.wait(hours=2)
    (mail,) = site.mails
    assert mail.subject.startswith("Monitor errors cannot read")
    assert "monitor errors: failing" in site.ferrybus("status").out
    write_xml(site, "a")
    assert said(site.monitor()) == ["a"]
    assert site.ferrybus("status").code == 0


def test_a_new_monitor_misses_nothing_of_a_long_run(site):
    site.project.write(
        "plugins/slow.py",
        "from ferrybus.foundation import clock\nfrom datetime import timedelta\n"
        "from ferrybus.log_addins import Addin\n"
        "class Slow(Addin):\n    def handle(self, events):\n"
        "        now = clock.now\n        clock.now = lambda: now() + timedelta(hours=2)\n",
    )
    path = site.project / "ferrybus.yaml"
    path.write_text(path.read_text() + "addins: {slow: {type: 'slow:Slow'}}\n")
    site.block("a.txt")
    site.ferrybus("run", "t")
    assert ["a.txt" in mail.text for mail in site.mails] == [True]


def test_an_idle_run_loads_no_mail_library(site):
    site.configure(subject="{{ count }}")
    code = "import sys; from ferrybus.cli.main import execute; execute(['run', 't']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ferrybus.monitor.watcher" in loaded
    assert not loaded & {"liquid", "aiosmtplib", "regex"}


def test_the_example(site, monkeypatch):
    shutil.copytree(REPOSITORY / "examples/monitor", site.project.folder, dirs_exist_ok=True)
    for name, value in {"SMTP_PORT": site.server.port, "SMTP_TLS": "none", "QUIET_FOR": 0}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("SMTP_HOST", "127.0.0.1")
    assert site.ferrybus("check").code == 0
    assert site.ferrybus("run", "orders").code == 1
    billing, errors = sorted(site.mails, key=lambda mail: mail.recipients)
    assert "<td>4711</td>" in billing.html
    assert errors.subject.startswith("orders is failing: 1 file failed")
    assert errors.message["From"] == "Transfers <bus@example.com>"
