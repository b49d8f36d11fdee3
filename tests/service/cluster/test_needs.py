"""`needs` on one machine, with SQLite."""

import pytest

from tests.support.project import transfer
from tests.support.service import Served, eventually

CONFIG = f"""transfers:
{transfer(source="quiet_for: 0", extra="needs: [dmz]")}
routines:
  r:
    needs: sap
    tasks:
      send: {{type: transfer, transfer: t, needs: Big}}
      book: {{type: shell, command: ["true"]}}
"""


def test_a_task_needs_what_its_routine_and_its_transfer_need(project):
    nodes = project.load(CONFIG).routines["r"].nodes
    assert (nodes["send"].needs, nodes["book"].needs) == ({"dmz", "sap", "big"}, {"sap"})


def test_a_list_without_brackets_is_refused(project):
    assert "Write several as [dmz, sap]" in project.mistake(CONFIG.replace("[dmz]", "dmz, sap"))


@pytest.mark.parametrize("command", [["t"], ["t", "--dry-run"], ["r"]])
def test_by_hand_nothing_runs_on_a_machine_that_does_not_declare_its_needs(project, command):
    project.write("in/a.txt")
    project.write("ferrybus.yaml", CONFIG + "service: {capabilities: [sap, big]}")
    outcome = project.ferrybus("run", *command)
    assert (outcome.code, project.names("in")) == (2, ["a.txt"])
    assert "needs [dmz]" in outcome.err


def test_a_replay_that_cannot_go_from_here_is_not_told_to_start_a_run(project):
    project.write("in/a.txt")
    retaining = CONFIG.replace("needs: [dmz]", "needs: [dmz]\n    retain: 1d")
    project.write("ferrybus.yaml", retaining + "service: {capabilities: dmz}")
    assert project.ferrybus("run", "t").code == 0
    project.write("ferrybus.yaml", retaining)
    outcome = project.ferrybus("replay", "a.txt", "--reason", "lost")
    assert outcome.code == 2
    assert "Replay it in the console, or with POST /api/transfers/files/ID/replay" in outcome.err


def test_by_hand_it_runs_on_a_machine_that_does(project):
    project.write("in/a.txt")
    project.write("ferrybus.yaml", CONFIG + "service: {capabilities: DMZ}")
    assert (project.ferrybus("run", "t").code, project.names("out")) == (0, ["a.txt"])


@pytest.mark.slow
def test_status_shows_a_run_that_nobody_can_take_until_a_second_service_takes_it(project):
    project.write("in/a.txt")
    first = Served(project, CONFIG)
    first.queue("t")
    first.wait_for("routine.unplaced")
    status = project.ferrybus("status")
    assert (status.code, project.names("in")) == (1, ["a.txt"])
    assert "unplaced: t" in status.out
    Served(project, CONFIG, "--capability", "dmz")
    first.wait_for("routine.finished", routine="t")
    eventually(lambda: project.ferrybus("status").code == 0)
    assert project.names("out") == ["a.txt"]
    assert len(first.events("routine.unplaced")) == 1
