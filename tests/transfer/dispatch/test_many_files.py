import asyncio
import gc
import json
import os
import shutil
import threading
from functools import partial
from itertools import accumulate, islice

import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.endpoints.local.endpoint import FileEndpoint
from ferrybus.foundation.errands import Errands
from ferrybus.foundation.randomness import clustered_ids, random_hex
from ferrybus.transfer.concurrency import SMALL_FILE, small_files_in_flight
from ferrybus.transfer.feeds import Baseline
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.source import intake


@pytest.mark.anyio
async def test_calls_that_share_a_trip_each_get_their_own_outcome():
    errands = Errands()
    outcomes = await asyncio.gather(
        *(errands.run(partial(divmod, 6, number)) for number in (4, 0, 3)), return_exceptions=True
    )
    assert outcomes[::2] == [(1, 2), (2, 0)]
    assert isinstance(outcomes[1], ZeroDivisionError)


@pytest.mark.anyio
async def test_a_call_that_hangs_holds_up_neither_those_before_it_nor_those_after():
    errands, release = Errands(), threading.Event()
    before, hanging, after = (
        asyncio.create_task(errands.run(work)) for work in (int, partial(release.wait, 30), str)
    )
    assert (await before, await after, hanging.done()) == (0, "", False)
    release.set()
    assert await hanging


@pytest.mark.anyio
@pytest.mark.parametrize("times", [1, 3])
async def test_a_cancelled_call_ends_before_its_caller_goes_on(times):
    errands, release, order = Errands(), threading.Event(), []
    caller = asyncio.create_task(errands.run(lambda: release.wait(30) and order.append("call")))
    caller.add_done_callback(lambda _: order.append("caller"))
    await asyncio.sleep(0)
    for _ in range(times):
        caller.cancel()
        await errands.run(int)
    release.set()
    await asyncio.wait([caller])
    assert (order, caller.cancelled()) == (["call", "caller"], True)


@pytest.mark.anyio
async def test_a_trips_hints_go_before_its_work_and_cannot_fail_it():
    errands, order = Errands(), []
    await asyncio.gather(
        errands.run(partial(order.append, "work"), hint=partial(os.close, -1)),
        errands.run(partial(order.append, "work"), hint=partial(order.append, "hint")),
    )
    assert order == ["hint", "work", "work"]


def test_ids_of_a_small_run_can_be_abbreviated_and_those_of_a_large_one_lie_together():
    ids = list(islice(clustered_ids(), 64 + 2048))
    assert (len(set(ids)), set(map(len, ids))) == (len(ids), {16})
    assert len({each[:4] for each in ids[:64]}) > 55
    assert len({each[:3] for each in ids[64:]}) <= 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_does_not_repeat_its_parents_ids():
    random_hex()
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        os.write(writing, random_hex().encode())
        os._exit(0)
    os.waitpid(child, 0)
    os.close(writing)
    with open(reading) as pipe:
        assert len({pipe.read(), *(random_hex() for _ in range(600))}) == 601


@pytest.mark.slow_except("10-settings0-70")
@pytest.mark.parametrize(
    ("size", "settings", "most"),
    [
        (10, {}, 70),
        (10, {"parallel": 3}, 3),
        (10, {"steps": [{"type": "passthrough"}]}, 70),
        (10, {"steps": [{"type": "passthrough"}], "duplicates": "1d"}, 64),
        (SMALL_FILE + 1, {}, 64),
    ],
)
def test_only_small_and_cheap_files_go_more_than_64_at_a_time(world, monkeypatch, size, settings, most):
    monkeypatch.setattr(FileEndpoint, "files_in_flight", 512)
    world.configure(**settings).eager_receiver = False
    files, thresholds = (
        [(f"{number}.txt", bytes([number]) * size) for number in range(70)],
        gc.get_threshold(),
    )
    for name, content in files:
        world.source.put(name, content)
    world.drain()
    world.assert_each_arrived_once(files)
    changes = (1 if each.type == "file.found" else -1 for each in world.events("file.found", "file.disposed"))
    assert (max(accumulate(changes)), gc.get_threshold()) == (most, thresholds)


def test_a_baseline_of_several_commits_covers_every_file(world, monkeypatch):
    monkeypatch.setattr(intake, "EVENTS_AT_ONCE", 2)
    for name in "abcde":
        world.source.put(name, b"old")
    assert world.run(feed=Baseline()).finished == 5
    assert world.run().state == "empty"


def test_transfers_side_by_side_share_the_places_for_small_files(world, monkeypatch):
    """Each place may hold a descriptor, and the limit on those is the process's."""
    monkeypatch.setattr(FileEndpoint, "files_in_flight", 80)
    transfers = {}
    for name in "abc":
        for number in range(80):
            world.source.put(f"{name}/{number}", b"x")
        transfers[name] = {
            "source": {"type": "file", "path": f"source/{name}", "after": "delete", "quiet_for": "0s"},
            "destination": {"type": "file", "path": f"destination/{name}"},
        }
    world.config.write_text(json.dumps({"transfers": transfers}))
    config, write, writers, all_came = load_config(world.config), FileEndpoint.write, set(), asyncio.Event()

    async def together(self, path, chunks, *, replace):
        if "witness" not in path:
            writers.add(os.path.dirname(path))
            if len(writers) == len(transfers):
                all_came.set()
            await all_came.wait()
        return await write(self, path, chunks, replace=replace)

    async def run_all(storage):
        return await asyncio.gather(*(run_parts(config.parts(name), storage) for name in transfers))

    monkeypatch.setattr(FileEndpoint, "write", together)
    world.with_storage(run_all)
    assert (len(world.destination.names()), world.source.names()) == (240, [])
    changes = (1 if each.type == "file.found" else -1 for each in world.events("file.found", "file.disposed"))
    assert max(accumulate(changes)) <= 80 + 2 * 64


def test_a_producer_may_remove_the_folder_of_a_delivered_file_and_its_marker(world, monkeypatch):
    world.configure(source={"marker": "*.done", "subfolders": True})
    world.source.put("day/a.txt", b"a")
    world.source.put("day/a.done", b"")
    rename = FileEndpoint.rename

    async def then_clear_up(self, source, target, *, replace):
        await rename(self, source, target, replace=replace)
        shutil.rmtree(world.source.path / "day")

    monkeypatch.setattr(FileEndpoint, "rename", then_clear_up)
    assert world.run().state == "succeeded", world.account()
    assert len(world.events("file.vanished")) == 1


@pytest.mark.parametrize("setting", [{"publish": "direct"}, {"if_exists": "append"}], ids=str)
def test_no_more_files_are_written_in_place_than_the_server_takes_at_once(project, setting):
    """The others would wait while staged, and so be in doubt after a crash."""
    source = {"type": "file", "path": "in", "after": "delete"}
    server = {"type": "ftp", "host": "127.0.0.1", "user": "acme", "password": "dummy", "sessions": 3}
    transfer = {"source": source, "destination": server | {"path": "out"} | setting}
    (part,) = project.load(json.dumps({"transfers": {"t": transfer}})).parts("t")
    assert small_files_in_flight(part) == 3
