"""Steps together with the engine: verdicts, slow work, and people's decisions on batches and sets."""

import gzip
import io
import subprocess
import sys
import threading
import zipfile
from datetime import timedelta
from functools import partial

import pytest

from ferrybus.bus import content, writer
from ferrybus.foundation import clock
from ferrybus.foundation.errors import ConfigError, Stopped, UsageError
from ferrybus.processing_steps.xslt_engine.detached import run_detached
from ferrybus.service.housekeeping.restoring import _hold_unfinished_files
from ferrybus.transfer.actions.replay import fetch_retained, find_record, prepare_replay
from ferrybus.transfer.actions.resolve import resolve
from tests.support.servers import wait_until
from tests.transfer.bundle_scenarios import unzipped
from tests.transfer.content.test_bundles import CHECKSUM, SETS, put
from tests.transfer.continuous.test_continuous import watched
from tests.transfer.scenarios import OTHER, PAYMENT

SHEET = """<xsl:stylesheet version="{}" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
<xsl:template match="/"><r><xsl:value-of select="{}"/></r></xsl:template></xsl:stylesheet>"""
LATIN = {"type": "encoding", "from": "utf-8", "to": "latin1"}


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, name)
    return buffer.getvalue()


def exits_with(code):
    return {"type": "command", "command": [sys.executable, "-S", "-c", f"raise SystemExit({code})"]}


@pytest.mark.parametrize(
    ("step", "payload", "is_rejected"),
    [
        ({"type": "gunzip"}, gzip.compress(PAYMENT)[:-3], True),
        ({"type": "gunzip", "max_size": "1B"}, gzip.compress(PAYMENT), False),
        ({"type": "unzip"}, zipped("a")[:-3], True),
        ({"type": "unzip"}, zipped("../a"), True),
        ({"type": "unzip", "max_files": 1}, zipped("a", "b"), False),
        (LATIN, b"\xe4 ", True),
        (LATIN, "€".encode(), True),
        (LATIN | {"to_records": 2}, b"abc", True),
        (LATIN | {"from": "utf-16"}, b"a\0", False),
        (exits_with(65), b"", True),
        (exits_with(1), b"", False),
        ({"type": "xslt", "stylesheet": "1.0"}, b"<", True),
        ({"type": "xslt", "stylesheet": "3.0"}, b"<", True),
        ({"type": "xslt", "stylesheet": "1.0"}, b"<a>missing.xml</a>", False),
    ],
    ids=lambda value: value["type"] if isinstance(value, dict) else "",
)
def test_only_bad_content_is_rejected(world, tmp_path, step, payload, is_rejected):
    if version := step.get("stylesheet"):
        (tmp_path / "s.xsl").write_text(SHEET.format(version, "document(string(a))"))
        step = step | {"stylesheet": str(tmp_path / "s.xsl")}
    world.configure(source={"reject_to": str(world.source.path / "bad")}, steps=[step])
    put(world, {"a": payload})
    assert world.run().state == "failed"
    assert world.source.names() == (["bad/a", "bad/a.reason.txt"] if is_rejected else ["a"])


@pytest.mark.parametrize(
    ("source", "steps", "message"),
    [
        ({"batch": {"after_step": 2}}, CHECKSUM, "the transfer has 1 step"),
        ({"batch": {"after_step": 0}}, CHECKSUM, "gets the batch's archive"),
        ({"batch": {}}, [{"type": "gzip"}, *CHECKSUM], "after_step: 2"),
        ({}, [*CHECKSUM, {"type": "validate", "checksum": "*.md5"}], "one pattern"),
    ],
)
def test_steps_that_do_not_fit_the_source_are_refused(world, source, steps, message):
    with pytest.raises(ConfigError, match=message):
        world.configure(source=source, steps=steps).run()


@pytest.mark.parametrize("steps", [[], [{"type": "encoding", "from": "ibm1047", "to": "ibm1047"}]])
def test_append_adds_ebcdics_line_ending_where_it_lacks(world, steps):
    world.configure(destination={"name": "all", "if_exists": "append", "append_newline": "nel"}, steps=steps)
    put(world, {"1": b"\xc1", "2": b"\xc2\x15", "3": b"\xc3"})
    world.run()
    assert world.destination.files() == {"all": b"\xc1\x15\xc2\x15\xc3"}


def test_the_stored_files_of_an_archive_are_not_listed_anew_for_each(world, monkeypatch):
    looks = []
    monkeypatch.setattr(content, "_remove_partial_files", looks.append)
    world.configure(steps=[{"type": "unzip"}])
    put(world, {"a.zip": zipped(*"abcde")})
    assert (len(world.run().delivered), len(looks)) == (5, 1)


def test_a_lease_is_renewed_while_a_step_is_slow(world, monkeypatch):
    async def store_type(storage):
        return type(storage.log)

    world.plugin("""
import threading
class Slow(Step):
    def process(self, file, context):
        if not all(threading.renewals.acquire(timeout=20) for _ in range(4)):
            raise StepError("the lease was left to run out")
        yield file
""")
    world.configure(steps=[{"type": "own:Slow"}]).run()
    store, renewals = world.with_storage(store_type), threading.Semaphore(0)
    renew = store.renew

    async def counted(*arguments):
        await renew(*arguments)
        renewals.release()

    monkeypatch.setattr(writer, "LEASE_SECONDS", 0.3)
    monkeypatch.setattr(store, "renew", counted)
    monkeypatch.setattr(threading, "renewals", renewals, raising=False)
    put(world, {"a": PAYMENT})
    assert world.run().state == "succeeded"


def test_a_time_limit_ends_a_run_within_an_endless_sheet(world, tmp_path):
    (tmp_path / "s.xsl").write_text(SHEET.format("1.0", "count(//a[count(//a[count(//a) > 0]) > 0])"))
    world.configure(time_limit="500ms", steps=[{"type": "xslt", "stylesheet": str(tmp_path / "s.xsl")}])
    put(world, {"a.xml": b"<r>" + b"<a/>" * 5000 + b"</r>"})
    command = [sys.executable, "-m", "ferrybus", "run", "job"]
    ended = subprocess.run(command, cwd=world.root, capture_output=True, text=True, timeout=30)
    assert (ended.returncode, world.source.names()) == (1, ["a.xml"])
    assert "time_limit" in ended.stdout + ended.stderr


def test_work_that_a_stop_left_behind_is_not_started_again_beside_it():
    started, may_end = [], threading.Event()

    def stop():
        raise Stopped("stopped")

    def work():
        started.append(1)
        return may_end.wait(20)

    for _ in range(3):
        with pytest.raises(Stopped):
            run_detached(work, "key", stop)
    may_end.set()
    assert (run_detached(work, "key", lambda: None), len(started)) == (True, 2)


def stuck_and_restored(world, source):
    world.configure(source=source)
    world.destination.put("a", b"in the way")
    put(world, {"1.lst": b"a\nb", "a": PAYMENT, "b": OTHER})
    world.run()
    world.with_storage(lambda storage: _hold_unfinished_files(storage.log, "job"))
    world.destination.take("a")


@pytest.mark.parametrize("source", [SETS, {"batch": {"name": "a"}}], ids=["set", "batch"])
@pytest.mark.parametrize("decision", ["resend", "delivered"])
def test_after_a_restore_one_decision_settles_a_whole_bundle(world, source, decision):
    stuck_and_restored(world, source)
    assert (len(world.run().held), world.destination.visible()) == (1, [])
    world.resolve(decision)
    world.drain()
    assert (world.source.names(), world.concerns()) == ([], [])
    assert bool(world.received()) == (decision == "resend")


def test_a_decision_on_a_file_of_a_bundle_is_pointed_to_the_bundle(world):
    stuck_and_restored(world, SETS)
    tie = world.events("file.bundled")[0]
    with pytest.raises(UsageError, match=f"resolve {tie.data['bundle_id']}"):
        world.with_storage(lambda storage: resolve(storage.log, tie.headers["pickup"], "discard"))


def test_a_file_that_went_before_its_set_was_discarded_is_not_resent_unawares(world):
    def resend(name):
        (concern,) = (each for each in world.concerns() if each.name == name)
        world.with_storage(lambda storage: resolve(storage.log, concern.id, "resend"))

    world.configure(source=SETS).destination.put("b", b"in the way")
    put(world, {"1.lst": b"a\nb", "a": PAYMENT, "b": OTHER})
    world.run()
    world.resolve("discard")
    world.run()
    resend("b")
    with pytest.raises(UsageError, match="a had already gone to"):
        resend("a")


@pytest.mark.parametrize("use", [prepare_replay, partial(fetch_retained, by="ann")])
def test_replay_and_fetch_of_a_file_name_the_batch_that_it_went_in(world, use):
    async def attempt(storage):
        await use(storage, await find_record(storage, "a"), "")

    world.configure(source={"batch": {"name": "all.zip"}}, retain=True)
    put(world, {"a": PAYMENT})
    world.run()
    with pytest.raises(UsageError, match=world.events("file.bundled")[0].data["bundle_id"]):
        world.with_storage(attempt)


def test_a_watch_names_each_batch_by_the_time_at_which_it_is_made(world, monkeypatch):
    source = {"batch": {"name": "%Date%.zip"}, "quiet_for": "30ms", "match": "%Year%*"}
    world.configure(source=source, continuous=True, timezone="UTC")
    start = clock.now().replace(month=6, day=1, hour=12)
    monkeypatch.setattr(clock, "now", lambda: start + timedelta(days=day))
    day = 0
    with watched(world):
        for day in range(2):
            put(world, {f"{start.year}-{day}": PAYMENT})
            wait_until(lambda: world.source.names() == [], "the batch")
    assert {name: list(unzipped(each)) for name, each in world.destination.files().items()} == {
        f"{start.year}-06-0{day + 1}.zip": [f"{start.year}-{day}"] for day in range(2)
    }
