"""Tasks in worker processes: whatever one does stays its own affair."""

import os
import signal

import pytest

from tests.support.project import transfer
from tests.support.service import TASKS, Served, eventually, is_gone

CAUSES = {
    "Segfault": "killed by SIGSEGV",
    "Leave": "ended with exit code 0",
    "Eat": "memory_limit of 150.0 MiB",
    "EatInChildren": "memory_limit of 150.0 MiB",
    "Gulp": "memory_limit of 150.0 MiB",
}


def test_a_crash_or_too_much_memory_marks_the_run_and_no_other_schedule_misses_a_time(project):
    bad = ", ".join(f"{name}: {{type: 'mine:{name}'}}" for name in CAUSES)
    service = Served(
        project,
        f"""
        service: {{memory_limit: 150MiB}}
        routines:
          bad: {{tasks: {{{bad}, Hang: {{type: 'mine:Hang', time_limit: 1s}},
                then: {{type: 'mine:Say', after: {{Hang: failed, Eat: failed, Segfault: failed}}}}}}}}
          roomy: {{tasks: {{a: {{type: 'mine:Reserve'}}}}}}
          tick: {{schedule: {{every: 1s}}, tasks: {{a: {{type: 'mine:Say'}}}}}}
        """,
    )
    service.wait_for("routine.finished", routine="tick")
    service.queue("bad"), service.queue("roomy")
    finished = service.wait_for("routine.finished", routine="bad")
    assert (finished.data["state"], finished.data["tasks"]["then"]) == ("failed", "succeeded")
    failures = {each.headers["task"]: each.data for each in service.events("task.failed", routine="bad")}
    for task, cause in (CAUSES | {"Hang": "time_limit"}).items():
        assert cause in failures[task]["error"]
        assert failures[task]["interrupted"]
    assert service.wait_for("routine.finished", routine="roomy").data["state"] == "succeeded"
    started = service.events("routine.started", routine="bad")[0]
    assert started.data["config_version"] == project.load().version
    eventually(lambda: service.events("routine.finished", routine="tick")[-1].position > finished.position)
    ticks = service.events("routine.finished", routine="tick")
    assert {each.data["state"] for each in ticks} == {"succeeded"}
    assert any(started.position < each.position < finished.position for each in ticks)
    assert not service.events("schedule.missed", "worker.died")
    assert "error: bad: Segfault: its worker was killed by SIGSEGV" in service.stop()
    assert service.process.returncode == 0


def test_nothing_of_a_task_outlives_a_kill_of_its_worker_its_guard_or_the_core(project):
    service = Served(project, "routines: {r: {tasks: {a: {type: 'mine:Spawn'}}}}")
    for number, victim in enumerate(("worker", "guard", "core"), start=1):
        service.queue("r")
        eventually((project / "pids").exists)
        worker, guard, daemon = map(int, (project / "pids").read_text().split())
        (project / "pids").unlink()
        (parent,) = eventually(lambda: service.workers("parent"))
        os.kill({"worker": worker, "guard": guard, "core": service.process.pid}[victim], signal.SIGKILL)
        if victim == "core":
            eventually(lambda left=(worker, guard, daemon, parent["pid"]): all(map(is_gone, left)))
        else:
            failure = service.wait_for("task.failed", number)
            assert is_gone(worker)
            assert is_gone(daemon)
            assert failure.data["interrupted"]
            assert "was killed" in failure.message
    service.process.wait()
    listed = project.ferrybus("worker", "list")
    assert (listed.code, "dead" in listed.out) == (1, True)


@pytest.mark.slow
def test_a_killed_parent_returns_with_the_version_in_force_though_the_files_are_bad(project):
    project.write("shop.xml", "<shop><id>7</id></shop>")
    project.write("folder.txt", "out")
    project.write(
        "parts/r.yaml",
        "routines: {r: {tasks: {a: {type: 'mine:Say'}, "
        "b: {type: shell, connection: shop, command: [touch, '${file:folder.txt}{CP:/shop/id}']}}}}",
    )
    service = Served(project, "include: parts/*.yaml\nconnections: {shop: {type: file, data_file: shop.xml}}")
    (parent,) = eventually(lambda: service.workers("parent"))
    for name in ("ferrybus.yaml", "plugins/mine.py", "shop.xml", "folder.txt"):
        project.write(name, "{ broken")
    (project / "parts/r.yaml").unlink()
    os.kill(parent["pid"], signal.SIGKILL)
    assert "SIGKILL" in service.wait_for("worker.died").message
    service.queue("r")
    assert service.wait_for("routine.finished").data["state"] == "succeeded"
    assert (project / "out7").exists()
    assert service.events("routine.started")[0].data["config_version"] == parent["config_version"]


@pytest.mark.slow
def test_transfers_that_wait_do_not_hold_up_the_others_due_with_them(project):
    names = [f"t{number}" for number in range(min(2 * os.cpu_count() + 2, 40))]
    for name in names:
        project.write(f"{name}/fresh.txt")
    own = {"source": "quiet_for: 50s", "extra": "schedule: {every: 1s}"}
    text = "transfers:\n" + "".join(transfer(name, path=name, **own) for name in names)
    service = Served(project, text)
    eventually(lambda: {each["doing"] for each in service.workers("task")} >= set(names))
    assert not (project / "out").exists()


@pytest.mark.parametrize("in_core", [False, True])
def test_run_uses_a_worker_unless_the_task_opts_out(project, in_core):
    project.write("plugins/mine.py", TASKS)
    project.write(
        "ferrybus.yaml", f"routines: {{r: {{tasks: {{a: {{type: 'mine:Say', in_core: {in_core}}}}}}}}}"
    )
    assert "r: a: one" in project.ferrybus("run", "r").out
    events = {each["type"]: each["data"] for each in project.ferrybus("events", "--all", "--json").json}
    pid = events["task.finished"]["data"]["pid"]
    assert (pid == os.getpid()) == in_core
    assert events["task.started"]["executor"].startswith(f"process {pid} on ")
