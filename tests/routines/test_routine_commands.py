import time

import pytest

from tests.routines.bench import acts, write_routine
from tests.support.project import config
from tests.support.service import Served


def wait_for(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        (
            "send: {act}\nb: {act, after: {sned: failed}}",
            "5: there is no task 'sned' in r. Did you mean 'send'?",
        ),
        ("a: {act}\nb: {act, after: a}", "5: after: say after which end state"),
        ("a: {act}\nb: {act, after: {a: success}}", "Did you mean 'succeeded'?"),
        ("a: {act, after: {b: always}}\nb: {act, after: {a: always}}", "wait for each other"),
        ("- {act}", "give each a name"),
        ("a: {type: transfer, transfer: tt}", "4: there is no transfer 'tt'. Did you mean 't'?"),
        ("a: {act, retrys: 2}", "Did you mean 'retries'?"),
        ("a: {act, connection: x}", "there is no connection 'x'"),
        ('a: {act, waits_for: "{CP:/x}"}', "works only in a connection"),
    ],
)
def test_a_mistake_in_a_routine_is_named_with_its_line(project, tasks, expected):
    assert expected in project.mistake(write_routine(project, tasks, top=config()))


def test_a_transfers_mistake_is_not_reported_again_by_its_task(project):
    text = write_routine(project, "a: {type: transfer, transfer: t}", top=config(after="burn"))
    assert "after" in project.mistake(text)


def test_a_routine_cannot_share_a_transfers_name(project):
    assert "also a transfer" in project.mistake(write_routine(project, "a: {act}", top=config(name="r")))


def test_a_paused_transfer_is_not_run_by_hand_unless_one_insists(project):
    project.configure()
    project.write("in/a")
    assert project.ferrybus("pause", "t", "--reason", "bank holiday").code == 0
    refusal = project.ferrybus("run", "t")
    assert (refusal.code, "bank holiday" in refusal.err, project.names("in")) == (1, True, ["a"])
    status = project.ferrybus("status", "--json")
    assert (status.code, [each["state"] for each in status.json]) == (0, ["paused"])
    assert project.ferrybus("run", "t", "--even-if-paused").code == 0
    assert project.ferrybus("resume", "t").code == 0
    project.write("in/b")
    assert (project.ferrybus("run", "t").code, project.names("out")) == (0, ["a", "b"])
    assert project.ferrybus("pause", "tt").code == 2


def test_a_killed_run_goes_on_without_repeating_and_its_failure_shows_in_status(project):
    tasks = "a: {act}\nb: {act, after: {a: succeeded}, waits_for: never}\nwarn: {act, after: {b: failed}}"
    project.write("ferrybus.yaml", write_routine(project, tasks))
    process = project.start("run", "r")
    wait_for(lambda: "b" in acts(project))
    process.kill()
    process.wait()
    assert [each["state"] for each in project.ferrybus("status", "--json").json] == ["unfinished"]
    outcome = project.ferrybus("run", "r", "--json")
    assert (outcome.code, acts(project)) == (1, ["a", "b", "warn"])
    assert outcome.json[0]["tasks"]["b"]["state"] == "failed"
    status = project.ferrybus("status")
    assert (status.code, "failed at b" in status.out) == (1, True)


def test_cancel_stops_a_transfer_that_was_started_by_hand(project):
    project.write("in/a")
    project.write("ferrybus.yaml", config(source="quiet_for: 60s"))
    process = project.start("run", "t")
    wait_for(lambda: "has ended" in project.ferrybus("cancel", "t").out)
    assert "cancelled by" in process.communicate()[1]
    assert (process.returncode, project.names("in")) == (1, ["a"])
    assert project.ferrybus("cancel", "0123456789").code == 2


def test_housekeeping_cannot_be_paused(project):
    project.configure()
    refusal = project.ferrybus("pause", "housekeeping:log")
    assert (refusal.code, "cannot be paused" in refusal.err) == (2, True)


def test_cancel_of_a_continuous_transfer_says_to_pause_it(project):
    (project / "in").mkdir()
    Served(project, config(extra="continuous: true"))
    wait_for(
        lambda: '"kind":"continuous"' in project.ferrybus("worker", "list", "--json").out.replace(" ", "")
    )
    refusal = project.ferrybus("cancel", "t")
    assert (refusal.code, "`ferrybus pause t` stops it" in refusal.err) == (1, True)


def test_resume_all_ends_every_pause(project):
    project.write("ferrybus.yaml", write_routine(project, "a: {act}", top=config()))
    assert [project.ferrybus("pause", name).code for name in "rt"] == [0, 0]
    assert project.ferrybus("resume").code == 2
    assert len(project.ferrybus("resume", "--all", "--json").json) == 2
    assert project.ferrybus("status", "--json").json == []
