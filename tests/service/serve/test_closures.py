"""The service and paused connections: what waited goes once they open."""

import pytest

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
