"""Commands, the move and the guards around it, on a real PostgreSQL."""

import asyncio
import json
import shutil

import pytest

from ferrybus import LogClient
from ferrybus.bus.content import ContentError
from ferrybus.bus.postgres import moving
from ferrybus.bus.sqlite import retiring
from ferrybus.bus.store import LogError
from ferrybus.config.loading import read_home
from ferrybus.foundation.vault import Vault
from ferrybus.service.storage import belonging
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.storage.shared_content import SharedContentStore
from tests.service.housekeeping.test_released_state import unpack
from tests.support.postgres_log import empty_log, shared_server, sql
from tests.support.sshd import Sshd

SHARED = "content: store\nconnections: {store: {type: file, path: shared}}"


@pytest.fixture
def log():
    return f"log: {empty_log()}\n"


def on_storage(site, work):
    async def run():
        async with open_storage(read_home(site / "ferrybus.yaml"), create=True) as storage:
            return await work(storage)

    return asyncio.run(run())


async def all_of(storage):
    log, marks = storage.log, await storage.log.marks("")
    marks.pop(belonging.CONTENT_MARK, None)
    return log.log_id, await log.read(), await log.cursors(), await log.open_streams(""), marks


def refusal(site, *arguments):
    outcome = site.ferrybus(*arguments)
    assert outcome.code in (1, 2), outcome
    return outcome.out + outcome.err


def test_the_commands_work_and_a_backup_says_that_it_lacks_the_log(site, log):
    site.set_up(log + SHARED, extra="retain: 1d")
    site.ok("events")
    assert sql("SELECT 1 FROM pg_namespace WHERE nspname = 'ferrybus'") == []
    site.send("a.txt", "one")
    site.ok("log", "from a shell")
    assert "from a shell" in site.ok("events").out
    for command in (["status"], ["verify"], ["check"], ["trace", "a.txt"], ["fetch", "a.txt", "-o", "copy"]):
        site.ok(*command)
    assert (site / "copy").read_text() == "one"
    assert "does NOT hold the log" in site.ok("backup").out
    (archive,) = (site / ".ferrybus/backups").iterdir()
    assert "Nothing is paused" in site.ok("restore", str(archive), "--to", "restored").out
    site.wait(days=400)
    site.clean()
    assert (site.files("shared/retained"), site.ok("events", "--all").out.count("file.delivered")) == ({}, 0)
    site.ok("verify")


def test_the_password_may_be_a_reference_with_any_characters(site, log, monkeypatch):
    sql("DROP ROLE IF EXISTS odd; CREATE ROLE odd SUPERUSER LOGIN PASSWORD 'p@/%:ä x'")
    login = f"{shared_server().user}:{shared_server().password}"
    monkeypatch.setenv("PASSWORD", "p@/%:ä x")
    site.set_up(log.replace(login, "odd:${PASSWORD}"))
    site.send("a.txt")
    site.ok("secret", "init")
    Vault(site.folder, site / ".ferrybus").put("db", "p@/%:ä x")
    site.set_up(log.replace(login, "odd:{ECP:db}"))
    assert "a.txt" in site.ok("events").out


def test_a_second_machine_is_refused_until_the_content_is_shared(site, log):
    site.set_up(log, extra="retain: 1d")
    site.send("a.txt", "one")
    site.set_up(f"{log}state: second")
    assert "Set 'content'" in refusal(site, "run", "t")
    site.set_up(log + SHARED)
    assert "move-log" in refusal(site, "run", "t")
    assert "Copied" in site.ok("move-log").out
    site.set_up(f"{log}state: second\n{SHARED}")
    site.send("b.txt")
    site.ok("fetch", "a.txt", "-o", "copy")
    (site / "shared").rename(site / "unmounted")
    assert "mounted" in refusal(site, "run", "t")


def test_a_log_with_history_is_never_left_behind(site, log):
    site.set_up()
    site.send("a.txt")
    site.set_up(log)
    assert "move-log" in refusal(site, "run", "t")
    with LogClient(site / ".ferrybus") as client:
        site.ok("move-log")
        with pytest.raises(LogError, match="is in PostgreSQL"):
            client.send("too late", wait=True)
        with pytest.raises(LogError):
            client.close()
    empty_log()
    for command in (["run", "t"], ["move-log"]):
        assert "restore the database" in refusal(site, *command)
    site.set_up()
    assert "is in PostgreSQL" in refusal(site, "run", "t")


def test_a_move_is_refused_while_the_log_is_in_use_or_the_target_has_history(site, log):
    site.set_up(f"{log}state: other")
    site.send("a.txt")
    site.set_up()
    site.send("b.txt")
    site.set_up(log)

    async def while_held(embedded):
        await embedded.acquire("job", "a run", 60)
        return await asyncio.to_thread(refusal, site, "move-log")

    assert "a run is using the log" in site.on_log(while_held)
    assert "history of its own" in refusal(site, "move-log")
    site.set_up()
    site.send("c.txt")


def test_a_copy_that_differs_stays_closed_and_is_made_anew(site, log, monkeypatch):
    site.set_up()
    site.send("a.txt")
    site.set_up(log)
    copy = moving.Move.copy
    damage = "UPDATE ferrybus.events SET message = 'x' WHERE position = 2"
    monkeypatch.setattr(moving.Move, "copy", lambda self: (copy(self), sql(damage)))
    assert "event 2" in refusal(site, "move-log")
    assert "being moved" in refusal(site, "run", "t")
    monkeypatch.setattr(moving.Move, "copy", copy)
    site.ok("move-log")


@pytest.mark.slow
def test_the_released_state_moves_whole_though_each_step_is_cut_off(site, log, monkeypatch):
    unpack(site, 1)
    shutil.copytree(site / ".ferrybus", site / "untouched")
    config = (site / "ferrybus.yaml").read_text()
    site.write("ferrybus.yaml", f"{config}\nstate: untouched")
    before = on_storage(site, all_of)
    site.write("ferrybus.yaml", f"{config}\n{log}{SHARED}")

    def cut_off(*_):
        raise LogError("cut off")

    steps = [(retiring, "retire"), (retiring, "transaction"), (SharedContentStore, "put")]
    for owner, name in [*steps[:2], (moving.Move, "put_marks"), steps[2], (moving.Move, "finish")]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, cut_off)
            assert "cut off" in refusal(site, "move-log")
        assert "move-log" in refusal(site, "run", "kept")
    assert site.ok("move-log", "--json").json[0]["events"] == len(before[1])
    assert "already" in site.ok("move-log").out
    assert on_storage(site, all_of) == before
    folders = [each for each in (site / "shared").iterdir() if each.is_dir()]
    assert {each.name: each.stat().st_mode & 0o007 for each in folders} == {
        "mail": 0,
        "retained": 0,
        "spool": 0,
    }
    shutil.rmtree(site / ".ferrybus/content")
    site.ok("fetch", "retained.txt", "-o", "copy")
    site.write("kept/next.txt", "next")
    site.ok("run", "kept")
    site.ok("resolve", "d24a2225977cbc10", "--resend")
    site.ok("run", "doubt")
    assert (site.files("out"), site.files("unsure")) == (
        {"2-next.txt": b"next"},
        {"doubt.txt": b"the doubt file"},
    )
    site.ok("verify")


def test_two_nodes_store_for_one_holder_at_once_over_sftp(site, log, tmp_path_factory):
    async def chunks(last, meanwhile=None):
        yield b"the "
        if meanwhile:
            await meanwhile
        yield last

    async def work(storage):
        async with open_storage(read_home(site / "ferrybus.yaml"), create=True) as other:
            one, two = storage.content, other.content
            await one.put("spool/t/a", chunks(b"same", two.put("spool/t/a", chunks(b"same"))))
            sha256 = await one.put("spool/t/ab", chunks(b"other"))
            assert sorted(await two.holders("spool/t")) == ["a", "ab"]
            await two.release("spool/t/a")
            assert [await one.has("spool/t/a"), await one.has("spool/t/ab")] == [False, True]
            assert b"".join([each async for each in two.read("spool/t/ab", sha256)]) == b"the other"
            (stored,) = (site / "shared/spool/t").iterdir()
            stored.write_text("damage")
            with pytest.raises(ContentError, match="damaged"):
                _ = [each async for each in two.read("spool/t/ab", sha256)]

    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        store = json.dumps({"type": "sftp", **server.settings, "path": str(site / "shared")})
        site.set_up(f"{log}content: store\nconnections: {{store: {store}}}")
        on_storage(site, work)
