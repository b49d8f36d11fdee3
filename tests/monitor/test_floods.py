import socket
from datetime import timedelta
from itertools import pairwise, product

import pytest

from ferrybus.bus.events import Event
from tests.monitor.test_reporting import said

NAMES = ["".join(letters) + " list.xml" for letters in product("abcdefgh", repeat=3)][:200]


def titles(site):
    return [mail.subject.split(":")[0].removesuffix(f" [{socket.gethostname()}]") for mail in site.mails]


def failure(message, type="run.failed"):
    return Event(type=type, level="error", message=message, headers={"transfer": "t"})


@pytest.mark.slow
def test_200_files_failing_over_ten_polls_cause_three_mails_that_report_every_failure(site):
    for poll in range(10):
        site.block(*NAMES[poll * 20 : poll * 20 + 20])
        assert site.ferrybus("run", "t").code == 1
        site.wait(minutes=2)
    assert "repeats of t wait" in site.ferrybus("status").out
    site.unblock()
    assert site.ferrybus("run", "t").code == 0
    assert titles(site) == ["t is failing", "t is still failing", "t has recovered"]
    assert "180 files failed" in site.mails[1].subject
    assert "and 177 more" in site.mails[1].text
    failures = [event.position for event in site.events() if event.level == "error"]
    assert [int(row["index"]) for mail in site.mails for row in mail.table] == failures
    assert len(failures) == 1100


@pytest.mark.slow
def test_reminders_slow_down_to_one_a_day(site):
    site.block("a.txt")
    site.ferrybus("run", "t")
    repeat = next(event for event in site.events() if event.type == "file.failed")
    mailed = [0]
    for minute in [*range(5, 90, 5), *range(135, 70 * 60, 60)]:
        site.offset = timedelta(minutes=minute, seconds=len(mailed))
        site.append([Event(type=repeat.type, level="error", message=repeat.message, headers=repeat.headers)])
        mailed += [minute] * len(site.monitor())
    assert [(later - earlier) / 60 for earlier, later in pairwise(mailed)] == [0.25, 1, 4, 16, 24, 24]


def test_a_counted_repeat_is_mailed_though_nothing_more_happens_and_is_kept_until_then(site):
    site.block("a.txt")
    site.ferrybus("run", "t")
    site.block("b.txt")
    site.ferrybus("run", "t")
    held = [event.position for event in site.events() if event.type == "file.failed"][1]
    assert site.monitor() == []
    assert min(site.cursors().values()) < held
    site.wait(minutes=16)
    assert "b.txt" in site.monitor()[0].text
    assert min(site.cursors().values()) > held
    site.wait(days=3)
    assert site.monitor() == []


def test_a_new_cause_is_mailed_at_once(site):
    site.block("a.txt")
    site.ferrybus("run", "t")
    site.append([failure("the host key has changed")])
    assert "the host key has changed" in site.monitor()[0].text


def test_causes_that_are_all_different_slow_down_too(site):
    for name in NAMES[:20]:
        site.append([failure(f"customer {name[:3]} is unknown")])
        site.monitor()
    assert len(site.mails) == 3
    site.wait(minutes=16)
    assert site.monitor()[0].text.count("is unknown") == 17


def test_a_held_file_is_mailed_at_once_whatever_is_known(site):
    site.configure(transfer={"extra": "duplicates: 1d"})
    for name in ("a", "b", "c", "d", "e", "f"):
        site.project.write(f"in/{name}.txt", "the same")
        site.ferrybus("run", "t")
        site.ferrybus("run", "t")
    assert titles(site) == ["t needs a decision"] * 5
    assert "5 files held" in site.mails[-1].subject
    assert "ferrybus release" in site.mails[-1].text


def test_a_failed_step_and_its_file_are_one_row(site):
    site.configure(transfer={"extra": "steps: [{type: encoding, from: utf-8, to: ascii}]"})
    site.project.write("in/a.txt", "ä")
    site.ferrybus("run", "t")
    (mail,) = site.mails
    assert mail.text.count("step 1 (encoding) failed") == 1
    assert "times" not in mail.text


def test_a_transfer_that_comes_and_goes_causes_no_flood_and_ends_with_the_truth(site):
    site.configure(transfer={"source": "quiet_for: 0\nif_none: error"})
    for turn in range(8):
        site.ferrybus("run", "t")
        site.project.write(f"in/{turn}.txt")
        site.ferrybus("run", "t")
    assert titles(site) == ["t is failing", "t has recovered", "t is failing"]
    site.wait(minutes=16)
    site.monitor()
    assert titles(site)[3:] == ["t has recovered"]
    assert len(site.mails[-1].table) == 6


def test_warnings_of_a_transfer_that_works_are_counted_and_then_forgotten(site):
    site.configure(filter="ErrorLevel >= 1")
    for minutes in (1, 1, 1, 20, 600, 1):
        site.log("trying again in 2 s", type="file.retrying", level="warning", headers={"transfer": "t"})
        site.monitor()
        site.wait(minutes=minutes)
    assert titles(site) == ["1 warning from t", "4 warnings from t", "1 warning from t"]


def test_recovery_is_told_in_our_words_beside_a_users_template(site):
    site.configure(subject="{{ count }} errors")
    site.block("a.txt")
    for _ in range(3):
        site.ferrybus("run", "t")
    site.unblock()
    site.ferrybus("run", "t")
    assert titles(site) == ["1 errors", "2 errors", "t has recovered"]


def test_a_transfer_with_an_id_is_followed_to_its_recovery(site):
    site.configure(transfer={"extra": "id: former"})
    site.block("a.txt")
    site.ferrybus("run", "t")
    site.unblock()
    site.ferrybus("run", "t")
    assert titles(site) == ["t is failing", "t has recovered"]


@pytest.mark.slow
def test_the_end_of_a_long_outage_brings_few_mails_and_every_event(site):
    site.server.answers = {"MAIL": "451 busy"}
    for name in NAMES[:20]:
        site.log(name)
        site.ferrybus("monitor")
        site.wait(minutes=5)
    site.server.answers = {}
    mails = site.monitor()
    assert len(mails) == 7
    assert said(mails) == NAMES[:20]


@pytest.mark.slow
def test_a_routine_that_fails_each_minute_slows_down_and_is_followed_to_its_recovery(site):
    task = "{type: shell, script: 'echo try $$; test -e mended', in_core: true}"
    with (site.project / "ferrybus.yaml").open("a") as file:
        file.write(f"\nroutines: {{r: {{tasks: {{a: {task}}}}}}}")
    for _ in range(18):
        assert site.ferrybus("run", "r").code == 1
        site.wait(minutes=1)
    site.project.write("mended")
    assert site.ferrybus("run", "r").code == 0
    assert list(map(str.strip, titles(site))) == ["r is failing", "r is still failing", "r has recovered"]
