"""A renamed transfer or routine keeps its pause, its lease and its history, or the rename is refused."""

import asyncio
import signal

import pytest

from ferrybus.routines import controls, history
from ferrybus.routines.execution import RoutineBusy
from ferrybus.service.storage.opening import open_storage
from tests.routines.bench import bench
from tests.support.console import open_console
from tests.support.mounts import Share
from tests.support.project import config
from tests.support.service import Served, eventually


def routine(name, word="one"):
    return f"routines:\n  {name}:\n    tasks:\n      a: {{type: shell, command: [echo, {word}], in_core: true}}\n"


def transfer(name, extra="", **parts):
    return config(name=name, source="quiet_for: 0", extra=extra, **parts)


def on_log(project, work):
    async def run():
        async with open_storage(project.load().home, create=True) as storage:
            return await work(storage.log)

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (transfer("old"), transfer("new")),
        (transfer("old"), transfer("new", "id: old", path="elsewhere")),
        (transfer("old", "id: x"), transfer("new", "id: x")),
        (routine("old"), routine("new")),
    ],
    ids=["transfer", "with an id", "with the same id", "routine"],
)
def test_a_pause_and_the_history_follow_a_rename_and_its_undoing(project, old, new):
    project.write("in/a")
    project.write("elsewhere/b")
    project.write("ferrybus.yaml", old)
    assert (
        project.ferrybus("run", "old").code == project.ferrybus("pause", "old", "--reason", "audit").code == 0
    )
    past = history.past_runs if "routines" in old else history.past_batches
    for name, text in (("new", new), ("old", old), ("new", new)):
        project.write("ferrybus.yaml", text)
        assert "(audit)" in project.ferrybus("run", name).err
        assert list(on_log(project, controls.pauses)) == [name]
        assert len(on_log(project, lambda log: past(log, name, 10))) == 1  # noqa: B023
    assert project.ferrybus("resume", "new").code == project.ferrybus("run", "new").code == 0
    assert project.ferrybus("verify").code == 0


def test_pause_and_resume_work_before_the_rename_is_in_force(project):
    project.write("ferrybus.yaml", routine("old"))
    project.ferrybus("pause", "old")
    project.write("ferrybus.yaml", routine("new"))
    assert "resumed" in project.ferrybus("resume", "new").out
    assert "old is paused" in project.ferrybus("pause", "new").out
    assert "new is paused" in project.ferrybus("run", "new").err


@pytest.mark.parametrize(
    ("old", "new"),
    [(transfer("old"), transfer("new", path="elsewhere")), (routine("old"), routine("new", "two"))],
    ids=["transfer", "routine"],
)
def test_a_paused_one_that_is_renamed_and_edited_at_once_is_refused(project, old, new):
    project.write("ferrybus.yaml", old)
    project.ferrybus("pause", "old")
    project.write("ferrybus.yaml", new)
    for command in (["check"], ["run", "new"]):
        outcome = project.ferrybus(*command)
        assert (outcome.code, "ferrybus resume old" in outcome.err) == (2, True)
    project.ferrybus("resume", "old")
    assert project.ferrybus("check").code == 0


def test_a_paused_one_may_be_removed_and_another_added_later(project):
    project.write("ferrybus.yaml", routine("old") + transfer("t"))
    project.write("in/a")
    project.ferrybus("pause", "old")
    for text in (transfer("t"), routine("new", "two") + transfer("t")):
        project.write("ferrybus.yaml", text)
        assert project.ferrybus("run", "t").code == 0


def test_a_routine_with_an_open_run_is_not_renamed(project):
    project.write("ferrybus.yaml", routine("old"))
    project.ferrybus("run", "old")
    on_log(project, lambda log: controls.queue(log, "old", "ann"))
    project.write("ferrybus.yaml", routine("new"))
    assert "ferrybus cancel old" in project.ferrybus("run", "new").err
    assert project.ferrybus("cancel", "old").code == project.ferrybus("run", "new").code == 0


@pytest.mark.anyio
async def test_a_node_with_the_old_configuration_neither_runs_nor_pauses_the_old_name(project):
    async with bench(project, routine("old")) as b:
        for name in ("old", "new"):
            project.write("ferrybus.yaml", routine(name))
            assert (await asyncio.to_thread(project.ferrybus, "pause", name)).code == 0
            await controls.resume(b.log, "old", "ann")
        await asyncio.to_thread(lambda: project.start("run", "new").wait())
        with pytest.raises(RoutineBusy, match="renamed"):
            await b.run("old")
        await controls.pause(b.log, "old", "ann")
        assert list(await controls.pauses(b.log)) == ["new"]


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("keeps_id", [False, True])
def test_a_transfer_that_is_renamed_while_it_waits_for_a_file_sends_it_once(project, keeps_id):
    def text(name, extra=""):
        return config(
            name=name,
            source="quiet_for: 4s",
            destination="if_exists: number",
            extra=f"schedule: {{every: 1s}}\n{extra}",
        )

    project.write("in/a")
    served = Served(project, text("old"))
    eventually(lambda: served.ask(lambda storage: storage.log.holders("transfer/old")))
    project.write("ferrybus.yaml", text("new", "id: old" * keeps_id))
    served.process.send_signal(signal.SIGHUP)
    served.wait_for("routine.renamed")
    served.wait_for("file.disposed")
    eventually(
        lambda: (served.ask(lambda storage: storage.log.mark("outcome/new")) or {}).get("state") == "empty"
    )
    served.stop()
    assert (project.names("out"), len(served.events("file.found"))) == (["a"], 1)
    assert not served.events("config.refused") or not keeps_id
    assert project.ferrybus("status").code == 0


def test_a_failing_transfer_leaves_no_trouble_under_its_old_name(project):
    project.write("ferrybus.yaml", transfer("old"))
    assert project.ferrybus("run", "old").code == project.ferrybus("status").code == 1
    project.write("ferrybus.yaml", transfer("new"))
    project.write("in/a")
    assert [project.ferrybus(*each).code for each in (["run", "new"], ["status"], ["verify"])] == [0, 0, 0]


@pytest.mark.parametrize(
    "parts",
    [{"after": "keep"}, {"destination": "name: '%Sequence%'"}, {"extra": "duplicates: 7d"}],
    ids=["kept files", "sequence", "duplicates"],
)
def test_what_a_transfer_remembers_is_not_lost_by_a_rename(project, parts):
    project.write("in/a")
    project.write("ferrybus.yaml", transfer("old", **parts))
    project.ferrybus("run", "old")
    project.ferrybus("pause", "old")
    project.write("ferrybus.yaml", transfer("new", **parts))
    assert "add 'id: old'" in project.ferrybus("run", "new").err
    assert list(on_log(project, controls.pauses)) == ["old"]


@pytest.mark.slow
@pytest.mark.anyio
async def test_the_console_refuses_to_rename_a_routine_with_an_open_run(project):
    project.write("ferrybus.yaml", routine("old"))
    assert project.start("run", "old").wait() == 0
    async with open_console(project) as site:
        await controls.queue(site.log, "old", "ann")
        admin = await site.client()
        item = (await admin.get("/api/configuration/routines/old")).json()
        body = {"name": "old", "revision": item["revision"], "yaml": "new" + item["yaml"][3:], "save": True}
        (mistake,) = (await admin.post("/api/configuration/routines", json=body)).json()["mistakes"]
    assert "ferrybus cancel old" in mistake["message"]


def test_a_renamed_transfer_still_knows_its_share(project):
    project.write("in/a")
    with Share(project / "out", project / "share"):
        project.write("ferrybus.yaml", transfer("old"))
        project.ferrybus("run", "old")
    project.write("in/b")
    project.write("ferrybus.yaml", transfer("new", "retries: 0"))
    assert "is not mounted" in project.ferrybus("run", "new").err
    assert (project.names("in"), project.names("out")) == (["b"], [])
