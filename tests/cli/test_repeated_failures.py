"""A file that keeps failing, or that kills the process, costs the others nothing."""

import asyncio
import json
import os
from datetime import timedelta

import pytest

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.config.loading import read_home
from ferrybus.foundation import clock
from ferrybus.service.gateway.shapes import is_readable
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.record.fold import fold
from ferrybus.transfer.record.ledger import Ledger
from ferrybus.transfer.record.snapshots import as_plain
from ferrybus.transfer.record.state import Pickup

CRASHING = """
import os
from ferrybus.processing_steps import Step

class Crash(Step):
    def process(self, file, context):
        if file.read() == b"poison" and not os.path.exists("mended"):
            os._exit(9)
        yield file
"""


def read_log(project):
    """The ledger, how many events it took to read, and the files' whole stories."""

    async def read():
        async with open_storage(read_home(project / "ferrybus.yaml"), create=False) as storage:
            log = storage.log
            streams = await log.open_streams("transfer/t/file/")
            stories = [[each async for each in log.read_all(stream=name)] for name in streams]
            return await Ledger.load(log, "t"), max(map(len, streams.values())), stories

    return asyncio.run(read())


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [{}, {"extra": "retain: true\nsteps: [{type: passthrough}]"}, {"source": "batch: {name: a}"}],
    ids=str,
)
def test_a_run_reads_few_events_of_a_file_however_often_it_has_failed(project, parts):
    project.configure(**parts)
    for name in ("a", os.fsdecode(b"caf\xe9"))[: 1 if "source" in parts else 2]:
        project.write(f"in/{name}")
        project.write(f"out/{name}", "in the way")
    for _ in range(20):
        assert project.ferrybus("run", "t").code == 1
    ledger, events_read, stories = read_log(project)
    assert events_read <= 12
    assert all(is_readable(event) for story in stories for event in story)  # as a gateway would send them
    assert max(each.failures for each in ledger.pickups.values()) == 20
    from_the_start = [fold(each) for each in sorted(stories, key=lambda story: story[0].position)]
    for summarised, whole in zip(ledger.pickups.values(), from_the_start, strict=True):
        assert as_plain(summarised) == as_plain(whole)
    assert "20 times" in project.ferrybus("status").out
    assert project.ferrybus("verify").code == 0
    for path in (project / "out").iterdir():
        path.unlink()
    assert project.ferrybus("run", "t").code == 0
    assert project.names("in") == []
    assert project.ferrybus("verify").code == 0


def test_the_rest_of_a_failing_set_is_summarised_too(project):
    project.configure(source="marker: READY\nset: {by: marker}", extra="steps: [{type: validate, xml: true}]")
    for name, content in {"a": "<a/>", "b": "<b>", "READY": ""}.items():
        project.write(f"in/{name}", content)
    for _ in range(15):
        assert project.ferrybus("run", "t").code == 1
    assert read_log(project)[1] <= 12


@pytest.mark.slow
def test_cleaning_the_log_keeps_the_beginning_of_a_file_that_still_fails(project, monkeypatch):
    project.configure(extra="retain: true")
    project.write("in/a")
    blocker = project.write("out/a", "in the way")
    for _ in range(7):
        project.ferrybus("run", "t")
    later = clock.now() + timedelta(days=800)
    monkeypatch.setattr(clock, "now", lambda: later)
    for _ in range(2):
        for routine in ("housekeeping:log", "housekeeping:content"):
            assert project.ferrybus("run", routine).code == 0
    (story,) = read_log(project)[2]
    assert (story[0].type, any(each.type == FileEvent.SUMMARISED for each in story)) == ("file.found", True)
    blocker.unlink()
    assert project.ferrybus("run", "t").code == 0


def test_a_stored_summary_is_still_read():
    """If this fails, a field was renamed that logs hold under its old name."""
    with open(os.path.join(os.path.dirname(__file__), "stored_summary.json")) as file:
        event = Event(
            type=FileEvent.SUMMARISED, message="", effect="snapshot", data={"summary": json.load(file)}
        )
    pickup = fold([event])
    assert isinstance(pickup, Pickup)
    assert (pickup.failures, pickup.reading.size, pickup.deliveries["1"].planned.name) == (4, 7, "a")


@pytest.mark.slow_except("any-b")
@pytest.mark.parametrize(("order", "left"), [("any", "b"), ("name", "bcd")])
def test_a_file_that_kills_the_process_fails_as_that_file_and_the_others_go(project, order, left):
    project.write("plugins/crash.py", CRASHING)
    project.configure(extra=f"order: {order}\nsteps: [{{type: crash:Crash}}]")
    for name in "abcd":
        project.write(f"in/{name}", "poison" if name == "b" else name)
    assert [project.start("run", "t").wait() for _ in range(3)] == [9, 9, 9]
    assert project.names("in") == list(left)
    status = project.ferrybus("status")
    assert (status.code, "only this file was in its steps" in status.out) == (1, True)
    project.write("in/e")
    assert project.start("run", "t").wait() == 1
    assert project.names("in") == ["b"]
    project.write("mended")
    assert project.start("run", "t").wait() == 0
    assert project.names("out") == list("abcde")
    assert project.ferrybus("verify").code == 0
