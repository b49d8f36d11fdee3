"""A run that is cut off leaves nothing at work that would call its servers again."""

import asyncio

import pytest

from ferrybus.config.checks.cross_checks import load_config
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.transfer import run
from ferrybus.transfer.group_run import run_parts


@pytest.mark.parametrize(
    "hanging",
    [("peek", "witness"), ("peek", "source"), ("sync_folder", "source")],
    ids=["place check", "server's clock", "sync of a claim"],
)
def test_what_a_run_asked_on_the_side_ends_with_it(new_world, monkeypatch, hanging):
    world, (verb, word) = new_world("sftp>file"), hanging
    world.source.put("a", b"1")
    stop, waits = asyncio.Event(), []
    ask, find = getattr(Connection, verb), Connection.find

    async def hang():
        waits.append(asyncio.Future())
        stop.set()
        await waits[-1]

    async def asking(self, path):
        return await (hang() if word in path.rpartition("/")[2] else ask(self, path))

    async def finding(self, path):
        # The file is held up elsewhere, so nobody is waiting for that answer.
        is_held_up = path.endswith("/a" if word == "witness" else ".claim")
        return await (hang() if is_held_up else find(self, path))

    async def cut_off(storage):
        await run_parts(load_config(world.config).parts("job"), storage, stop=stop)
        return [each.cancelled() for each in waits]

    monkeypatch.setattr(run, "STOP_GRACE", 0.1)
    monkeypatch.setattr(Connection, verb, asking)
    monkeypatch.setattr(Connection, "find", finding)
    assert set(world.with_storage(cut_off)) == {True}


@pytest.mark.anyio
async def test_a_folder_sync_that_nobody_waits_for_is_not_begun(monkeypatch):
    connection, begun, release = Connection(FileEndpoint(FileSettings()), "file"), [], asyncio.Event()

    async def sync(self, path):
        begun.append(path)
        return await release.wait()

    monkeypatch.setattr(FileEndpoint, "sync_folder", sync)
    first = asyncio.create_task(connection.sync_folder("in"))
    while not begun:
        await asyncio.sleep(0)
    second = asyncio.create_task(connection.sync_folder("in"))
    await asyncio.sleep(0)
    second.cancel()
    release.set()
    assert (await first, begun) == (True, ["in"])
