"""What the conformance suite cannot ask of every endpoint."""

import asyncio
import os
import time

import pytest

from ferrybus.endpoints import BlockingFolderEndpoint, EndpointError, Entry, Exists
from ferrybus.endpoints.blocking import as_async
from ferrybus.endpoints.conformance import Scratch, pieces, refused
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.foundation import disk
from ferrybus.foundation.settings import Settings

pytestmark = pytest.mark.anyio


@pytest.fixture
def here(tmp_path):
    return Scratch(FileEndpoint(FileSettings()), str(tmp_path))


@pytest.mark.parametrize("name", ["link", "pipe"])
async def test_links_and_pipes_are_neither_read_nor_written(here, tmp_path, name):
    (tmp_path / "precious").write_bytes(b"1")
    (tmp_path / "link").symlink_to("precious")
    os.mkfifo(tmp_path / "pipe")
    for attempt in (here.get(name), here.put(name, b"2", replace=True)):
        with pytest.raises(EndpointError, match="not a regular file"):
            await attempt
    assert (tmp_path / "precious").read_bytes() == b"1"


async def test_without_an_exclusive_rename_a_taken_name_is_still_refused(here, monkeypatch):
    monkeypatch.setattr(disk, "_exclusive_rename", lambda: None)
    await here.put("a", b"1")
    await here.put("b", b"2")
    with refused(Exists):
        await here.endpoint.rename(here / "a", here / "b", replace=False)
    assert (await here.get("a"), await here.get("b")) == (b"1", b"2")


class Touchy(BlockingFolderEndpoint):
    """Notices two threads inside it at once, and hides the faults of its chunks."""

    address = "touchy://"
    inside = 0
    most_inside = 0

    def work(self):
        self.inside += 1
        time.sleep(0.001)
        self.most_inside = max(self.most_inside, self.inside)
        self.inside -= 1

    def list(self, folder):
        self.work()
        return [Entry("a")]

    def read(self, path, *, offset=0, size=None):
        for _ in range(3):
            self.work()
            yield b"1"

    def write(self, path, chunks, *, replace):
        try:
            return sum(self.work() or len(chunk) for chunk in chunks)
        except ValueError:
            return 0

    def disconnect(self):
        raise OSError("already gone")


async def test_a_blocking_plug_in_can_feed_its_own_writes_one_call_at_a_time():
    plug_in = Touchy(Settings())
    endpoint = as_async(plug_in)

    async def checked():
        async for chunk in endpoint.read("a"):
            yield chunk
        await endpoint.stat("a")

    assert await asyncio.gather(*(endpoint.write("b", checked(), replace=True) for _ in range(8))) == [3] * 8
    assert plug_in.most_inside == 1
    await endpoint.close()


async def test_a_blocking_plug_in_cannot_hide_a_fault_of_the_source():
    async def failing():
        async for chunk in pieces(b"1"):
            yield chunk
        raise ValueError("bad input")

    with pytest.raises(ValueError, match="bad input"):
        await as_async(Touchy(Settings())).write("a", failing(), replace=True)
