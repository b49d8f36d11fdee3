"""The service and paused connections: what waited goes once they open."""

import pytest

from ferrybus.routines import controls
from tests.support.service import Served, eventually

pytestmark = pytest.mark.slow

CONFIG = """
connections:
  bank: {type: file, path: bank}
  erp: {type: file, path: erp}
transfers:
  yearly:
    schedule: {cron: "0 0 29 2 *"}
    source: {type: file, path: yearly, after: delete, quiet_for: 0}
    destination: {connection: bank}
  pushing:
    continuous: true
    source: {type: file, path: pushing, after: delete, quiet_for: 0}
    destination: {connection: bank}
  fetching:
    continuous: true
    source: {connection: erp, after: delete, quiet_for: 0}
    destination: {type: file, path: fetched}
  step:
    source: {type: file, path: step, after: delete, quiet_for: 0}
    destination: {connection: bank}
routines:
  night:
    tasks:
      send: {type: transfer, transfer: step}
      then: {type: "mine:Say", after: {send: succeeded}}
      own: {type: "mine:Say", connection: erp}
"""


def test_all_work_waits_through_a_restart_and_goes_when_the_pause_ends(project):
    project.write("ferrybus.yaml", CONFIG)
    for folder in ("yearly", "pushing", "erp", "step"):
        project.write(f"{folder}/{folder}.txt")
    for name in ("bank", "erp"):
        project.ferrybus("pause", name)
    served = Served(project, CONFIG)
    served.queue("yearly"), served.queue("night")
    served.wait_for("routine.finished", routine="yearly")
    served.wait_for("task.waiting", 2)
    for name in ("pushing", "fetching"):
        served.wait_for("transfer.waiting", transfer=name)
    assert "it waits, because bank is paused" in project.ferrybus("status").out
    served.stop()

    served = Served(project, CONFIG)
    served.wait_for("task.waiting", 4)
    assert project.names("bank") == project.names("fetched") == []
    assert not served.events("task.finished", routine="night")
    project.ferrybus("resume", "--all")
    assert served.wait_for("routine.finished", routine="night").data["tasks"] == dict.fromkeys(
        ["send", "then", "own"], "succeeded"
    )
    served.wait_for("transfer.continued", 4)
    assert project.names("fetched") == ["erp.txt"]
    eventually(lambda: project.names("bank") == ["pushing.txt", "step.txt", "yearly.txt"])

    project.ferrybus("pause", "erp", "--until", "4s")
    served.wait_for("transfer.waiting", 2, transfer="fetching")
    project.write("erp/later.txt")
    delivered = served.wait_for("file.delivered", file="later.txt")
    assert delivered.time.isoformat() > served.events("connection.paused")[-1].data["until"][:-1]
    trouble = {each.type for each in served.events() if each.level != "info"}
    assert trouble == {"connection.paused", "routine.continued"}


def test_what_was_asked_for_by_hand_goes_at_the_opening_and_a_replay_takes_no_new_files(project):
    def transfer(name, more=""):
        source = f"{{type: file, path: {name}, after: delete, quiet_for: 0}}"
        return f"  {name}: {{{more} source: {source}, destination: {{connection: bank}}, retain: 1d}}\n"

    yearly = "schedule: {cron: '0 0 29 2 *'},"
    config = "connections: {bank: {type: file, path: bank}}\ntransfers:\n"
    config += transfer("command", yearly) + transfer("button") + transfer("replayed", yearly)
    for folder in ("command", "button", "replayed"):
        project.write(f"{folder}/{folder}.txt")
    served = Served(project, config)
    project.ferrybus("run", "replayed")
    sent = served.wait_for("file.delivered")
    (project / "bank/replayed.txt").unlink()
    project.write("replayed/not-due.txt")
    project.ferrybus("pause", "bank")
    project.ferrybus("run", "command")
    served.queue("button")
    order = {"id": sent.headers["pickup"], "stream": sent.stream, "by": "ann", "reason": "lost"}
    served.ask(lambda storage: controls.queue(storage.log, "replayed", "ann", order))
    served.wait_for("routine.finished", 2)
    assert project.names("bank") == []
    project.ferrybus("resume", "bank")
    served.wait_for("routine.finished", 2, routine="replayed")
    eventually(lambda: project.names("bank") == ["button.txt", "command.txt", "replayed.txt"])
    eventually(lambda: project.ferrybus("status").out == "Nothing needs attention.\n")


def test_a_continuous_transfer_that_joins_a_paused_group_is_not_started(project):
    def transfer(name):
        source = f"{{type: file, path: {name}, after: delete, quiet_for: 0}}"
        return f"  {name}: {{group: g, continuous: true, source: {source}, destination: {{type: file, path: out}}}}\n"

    project.write("ferrybus.yaml", config := "transfers:\n" + transfer("old"))
    project.write("new/a.txt"), (project / "old").mkdir()
    project.ferrybus("pause", "g")
    served = Served(project, config)
    project.write("ferrybus.yaml", config + transfer("new") + transfer("free").replace("group: g, ", ""))
    project.write("free/b.txt")
    served.wait_for("file.disposed", transfer="free")
    assert not served.events(transfer="new")
    project.ferrybus("resume", "g")
    served.wait_for("file.delivered", transfer="new")
