"""Changing the configuration under a running service."""

import os
import signal
import stat
from datetime import UTC, datetime

import pytest

from ferrybus.config.home import Home
from ferrybus.foundation.errors import UsageError
from ferrybus.service.serve.config_versions import (
    drop_versions,
    list_versions,
    read_version,
    record_version,
    refused_config,
)
from ferrybus.service.serve.fingerprints import fingerprint
from ferrybus.service.storage.opening import open_storage
from tests.support.service import TASKS, Served, eventually, is_gone

SLOW = "routines: {r: {tasks: {a: {type: 'mine:Wait'}, b: {type: 'mine:Say', after: {a: succeeded}}}}}\n"
SHEET = '<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">{}</xsl:stylesheet>'


def continuous(name, to="out"):
    return (
        f"  {name}: {{continuous: true, source: {{type: file, path: {name}, after: delete, quiet_for: 0}}, "
        f"destination: {{type: file, path: {to}}}}}\n"
    )


@pytest.mark.slow
def test_a_run_under_way_finishes_on_its_version_and_the_next_takes_the_changed_plug_in(project):
    service = Served(project, SLOW)
    service.queue("r")
    eventually((project / "r.waits").exists)
    (old_parent,) = eventually(lambda: service.workers("parent"))
    project.write("plugins/mine.py", TASKS.replace('"one"', '"two"'))
    service.wait_for("config.loaded", 2)
    project.write("r.go")
    service.queue("r")
    service.wait_for("routine.finished", 2)
    assert [each.data["detail"] for each in service.events("task.finished", task="b")] == ["one", "two"]
    versions = [each.data["version"] for each in service.events("config.loaded")]
    assert [each.data["config_version"] for each in service.events("routine.started")] == versions
    assert len(set(versions)) == 2
    eventually(lambda: is_gone(old_parent["pid"]))


def test_a_bad_configuration_leaves_the_old_in_force_until_it_is_mended(project):
    service = Served(project, SLOW)
    project.write("plugins/crash.py", "import ctypes; ctypes.string_at(0)")
    password = "connections: {c: {type: ftp, host: 127.0.0.1, user: u, password: hunter22, prot: 1}}"
    cases = [
        (SLOW + password, "ferrybus.yaml:2: 'prot' is not a setting"),
        ("routines: {r: {tasks: {a: {type: 'crash:Task'}}}}", "SIGSEGV"),
        (SLOW + "state: elsewhere", "needs a restart"),
    ]
    for number, (text, cause) in enumerate(cases, start=1):
        project.write("ferrybus.yaml", text)
        service.process.send_signal(signal.SIGHUP)
        refusal = service.wait_for("config.refused", number)
        assert (refusal.level, cause in refusal.message) == ("error", True)
        assert service.ask(lambda storage: refused_config(storage.log)) == refusal
    project.write("r.go")
    service.queue("r")
    assert service.wait_for("routine.finished").data["state"] == "succeeded"
    project.write("ferrybus.yaml", SLOW)
    service.process.send_signal(signal.SIGHUP)
    service.wait_for("config.loaded", 2)
    assert service.ask(lambda storage: refused_config(storage.log)) is None
    assert len(service.events("config.refused")) == len(cases)
    assert "hunter22" not in str(service.events()) + service.stop()


@pytest.mark.slow
def test_continuous_transfers_are_restarted_obey_pause_and_follow_a_reload_only_if_changed(project):
    for name in "ab":
        (project / name).mkdir()
    service = Served(project, "transfers:\n" + continuous("a") + continuous("b"))

    def pids():
        return {each["doing"]: each["pid"] for each in service.workers("continuous")}

    first = eventually(lambda: len(found := pids()) == 2 and found)
    addin = "addins: {audit: {type: jsonl, path: audit.jsonl}}\n"
    project.write("ferrybus.yaml", addin + "transfers:\n" + continuous("a") + continuous("b", to="new"))
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: is_gone(first["b"]))
    project.write("b/1.txt")
    eventually((project / "new/1.txt").exists)
    eventually((project / "audit.jsonl").exists)
    assert not is_gone(first["a"])

    os.kill(first["a"], signal.SIGKILL)
    assert "SIGKILL" in service.wait_for("worker.died", transfer="a").message
    project.write("a/2.txt")
    eventually((project / "out/2.txt").exists)

    eventually(lambda: pids().get("a") not in (None, first["a"]))  # or its absence below would prove nothing
    assert project.ferrybus("pause", "a").code == 0
    second = eventually(lambda: pids().get("b") not in (None, first["b"]) and pids())
    eventually(lambda: pids() == {"b": second["b"]})
    project.write("a/3.txt")
    assert project.ferrybus("resume", "a").code == 0
    resumed = service.events("routine.resumed")[0]
    assert service.wait_for("file.delivered", 3).position > resumed.position
    assert len(service.events("worker.died")) == 1


@pytest.mark.parametrize(
    ("name", "content", "is_used"),
    [
        ("parts/new.yaml", "calendars: {c: {dates: [2027-01-01]}}", False),
        ("parts/shop.yaml", "connections: {shop: {type: file, path: moved, data_file: shop.xml}}", True),
        ("shop.xml", "<shop>2</shop>", True),
        ("inner.xsl", SHEET.format("<!-- edited -->"), True),
        ("plugins/unused.py", "", False),
        ("encrypted/shop/key.ecp", "ferrybus-1", False),
    ],
)
def test_each_kind_of_file_is_watched_and_makes_a_new_version(project, name, content, is_used):
    project.write("parts/shop.yaml", "connections: {shop: {type: file, data_file: shop.xml}}")
    project.write("shop.xml", "<shop>1</shop>")
    project.write("outer.xsl", SHEET.format('<xsl:include href="inner.xsl"/>'))
    project.write("inner.xsl", SHEET.format(""))
    before = project.load(
        "include: parts/*.yaml\ntransfers: {t: {source: {type: file, path: in, after: delete}, "
        "steps: [{type: xslt, stylesheet: outer.xsl}], destination: {connection: shop, path: out}}}"
    )
    stamp = before.as_read.stamp()
    assert (before.as_read.is_on_disk(), project.load().version) == (True, before.version)
    project.write(name, content)
    after = project.load()
    assert (before.as_read.stamp() != stamp, before.as_read.is_on_disk()) == (True, False)
    assert after.version != before.version
    prints = {fingerprint(each, each.written["transfers"]["t"]) for each in (before, after)}
    assert len(prints) == 1 + is_used


@pytest.mark.anyio
async def test_versions_are_stored_privately_and_the_latest_is_never_dropped(project):
    project.write("password.txt", "from-a-file")
    texts = [f"x-a: hunter2{number}\r\nx-b: ${{file:password.txt}}\r\n".encode() for number in range(3)]
    async with open_storage(Home(project / ".ferrybus"), create=True) as storage:
        for text in texts:
            await record_version(storage, project.load(text).as_read, "node")
        versions = [each.version for each in await list_versions(storage)]
        stored = [await read_version(storage, each) for each in versions]
        assert stored == [{"ferrybus.yaml": text} for text in reversed(texts)]
        assert "hunter2" not in str(await storage.log.read()) + str(await storage.log.marks(""))
        assert stat.S_IMODE((project / ".ferrybus/content").stat().st_mode) == 0o700
        assert await drop_versions(storage, datetime(2000, 1, 1, tzinfo=UTC), 1) == 0
        assert await drop_versions(storage, datetime.now(UTC), 2) == 1
        assert await drop_versions(storage, datetime.now(UTC), 0) == 1
        assert project.names(".ferrybus/content/config") == versions[:1]
        with pytest.raises(UsageError, match="no stored version"):
            await read_version(storage, versions[1])
