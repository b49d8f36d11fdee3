from datetime import timedelta

import pytest

from ferrybus.bus.events import Event
from ferrybus.bus.store import Cursor
from ferrybus.foundation import clock

ADDIN = "addins: {copy: {type: jsonl, path: copy.jsonl}}"
GROUP = """
connections: {a: {type: file, path: a}, b: {type: file, path: b}}
groups: {shops: [a, b]}
transfers:
  t:
    source: {type: file, path: in, after: keep, quiet_for: 0}
    destination: {connection: shops}
"""


def logged(site):
    return [each.message for each in site.events("log.message")]


def test_each_level_stays_for_its_own_time(site):
    site.set_up()
    for level in ("info", "warning", "error"):
        site.ok("log", level, "--level", level)
    left = []
    for days in (9, 2, 10, 10):
        site.wait(days=days)
        site.clean("log")
        left.append(logged(site))
    assert left == [["info", "warning", "error"], ["warning", "error"], ["error"], []]


def test_a_kept_file_is_not_sent_again_and_the_sequence_goes_on(site):
    site.set_up(after="keep", destination='name: "%Sequence%-*"')
    site.send("a")
    (site / "out/1-a").unlink()
    site.wait(days=40)
    site.clean()
    assert site.events("file.delivered") == []
    site.send("b")
    assert site.names("out") == ["2-b"]
    assert "no copy of a any more" in site.ferrybus("replay", "a", "--dry-run").err


def test_a_kept_file_that_was_recognised_can_still_be_traced(site):
    site.set_up(after="keep")
    site.send("a")
    (site / "in/a").chmod(0o640)
    site.ok("run", "t")
    site.wait(days=40)
    site.clean()
    assert "file.recognised" in site.ok("trace", "a").out


def test_a_retained_copy_keeps_its_story_until_it_expires(site):
    site.set_up(extra="retain: 60d")
    site.send("a", "payment")
    (site / "out/a").unlink()
    site.wait(days=50)
    site.clean()
    site.ok("fetch", "a", "-o", "copy")
    site.ok("replay", "a", "--reason", "lost")
    assert (site / "copy").read_text() == (site / "out/a").read_text() == "payment"
    site.wait(days=31)
    site.clean()
    assert site.files(".ferrybus/content/retained") == {}
    assert site.events("file.found") == []


def test_a_pruned_log_verifies_and_rebuilds_the_view(site):
    site.set_up("addins: {view: {type: transfer_view}}", extra="retain: true", after="keep")
    site.write("out/a", "in the way")
    site.write("in/a")
    assert site.ferrybus("run", "t").code == 1  # this run's story outlasts the next one's
    (site / "out/a").unlink()
    site.send("b")
    site.wait(days=11)
    site.clean()
    site.ok("addin", "replay", "view")
    files = site.ok("view", "files", "--json").json
    assert {each["name"]: each["state"] for each in files} == {"a": "delivered", "b": "delivered"}
    assert len(site.events("run.started")) == 1
    site.ok("verify")


def test_a_discarded_file_still_cannot_go_to_a_member_twice(site):
    site.write("ferrybus.yaml", GROUP)
    site.write("b/prices", "in the way")
    site.write("in/prices")
    site.ferrybus("run", "t")
    pickup = site.events("file.found")[0].headers["pickup"]
    site.ok("resolve", pickup, "--discard")
    site.ferrybus("run", "t")
    site.wait(days=200)
    site.clean()
    site.wait(days=200)
    site.clean()
    assert "has already gone to a" in site.ferrybus("resolve", pickup, "--resend").err


def test_the_copy_of_a_discarded_file_goes_90_days_after_it_is_settled(site):
    site.write("out/a", "in the way")
    site.write("in/a", "unsent")
    site.set_up(source="spool: true")
    site.ferrybus("run", "t")
    site.ok("resolve", site.events("file.found")[0].headers["pickup"], "--discard")
    site.ferrybus("run", "t")
    (site / "in/a").unlink()
    kept = []
    for days in (1, 401, 89, 2):  # a file that leaves an empty folder is remembered for 400 days
        site.wait(days=days)
        site.ferrybus("run", "t")
        site.clean("content", "log")
        kept += site.files(".ferrybus/content/retained").values()
    assert kept == [b"unsent"] * 3
    assert site.events("file.set_aside") == []


def test_a_late_event_is_not_cleaned_on_arrival_so_its_repeat_is_dropped(site):
    site.set_up()
    site.clean("statistics")
    late = Event(type="log.message", message="late", time=clock.now() - timedelta(days=50))
    site.on_log(lambda log: log.append([late]))
    (first,) = site.events("log.message")
    site.clean("log")
    site.on_log(lambda log: log.append([late]))
    assert site.events("log.message") == [first]


@pytest.mark.parametrize("addins", [ADDIN, ADDIN.replace("jsonl,", "jsnol,")])
def test_events_wait_for_an_addin_that_has_never_run(site, addins):
    site.set_up(addins)
    site.ok("log", "unseen")
    site.wait(days=40)
    assert "wait for the addin copy" in site.clean("log")
    assert logged(site) == ["unseen"]


@pytest.mark.parametrize(
    ("later", "left"),
    [("", []), (ADDIN.replace("jsonl,", "jsnol,"), ["unseen"])],
)
def test_events_wait_30_days_for_a_removed_addin_and_for_ever_for_a_mistaken_one(site, later, left):
    site.set_up(ADDIN)
    site.send("a")
    site.set_up(later)
    site.ok("log", "unseen")
    for days in (40, 29):
        site.wait(days=days)
        site.clean("log")
        assert logged(site) == ["unseen"]
    site.wait(days=2)
    site.clean("log")
    assert logged(site) == left


def test_both_cursors_of_a_removed_monitor_go_and_others_stay(site):
    site.set_up()
    for name in ("monitor/m", "monitor/m/read", "another"):
        site.on_log(lambda log, name=name: log.append([], cursor=Cursor(name, 0)))
    assert "the monitor m is not in the configuration" in site.clean("log")
    site.wait(days=31)
    site.clean("log")
    assert site.on_log(lambda log: log.cursors()) == {"another": 0}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{log: false}", "not switched off"),
        ("{log: {errors: 0}}", "0 is not for ever"),
        ("{archives: {keep: 6m}}", "'m' is minutes"),
        ("{logs: {errors: 90d}}", "'log'"),
        ("{backup: {encrypt_to: hunter2}}", "public key"),
    ],
)
def test_a_mistake_is_named(site, text, cause):
    assert cause in site.mistake(f"housekeeping: {text}")


def test_schedules_and_ages_can_be_tuned(site):
    site.set_up('housekeeping: {log: {information: 2d, schedule: {at: "23:15"}}}')
    assert "23:15" in site.ok("schedule", "housekeeping:log").out
    site.ok("log", "hello")
    site.wait(days=3)
    site.clean("log")
    assert logged(site) == []


def test_an_addin_that_holds_the_log_for_long_becomes_an_error(site):
    site.set_up(ADDIN.replace("jsonl,", "jsnol,"))
    site.ok("log", "unseen")
    for days in (40, 21):
        site.wait(days=days)
        site.clean("log")
    assert [each.level for each in site.events("task.message")] == ["warning", "error"]
    assert logged(site) == ["unseen"]
