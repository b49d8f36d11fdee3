"""Large local writes, which go on in a thread while the next chunk is fetched."""

import asyncio
import errno
import random
import threading

import pytest

from ferrybus.endpoints.conformance import Scratch, pieces
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.endpoints.local.handles import Handle
from ferrybus.foundation.threads import WORTH_A_THREAD

pytestmark = pytest.mark.anyio
LARGE = random.Random(0).randbytes(WORTH_A_THREAD)


@pytest.fixture
def here(tmp_path):
    return Scratch(FileEndpoint(FileSettings()), str(tmp_path))


@pytest.mark.parametrize("failing", [0, 1, 2])
async def test_a_write_that_fails_behind_its_caller_fails_the_file(here, monkeypatch, failing):
    write, turns = Handle.write, iter(range(3))

    def or_fail(self, data):
        if next(turns) == failing:
            raise OSError(errno.ENOSPC, "full")
        write(self, data)

    monkeypatch.setattr(Handle, "write", or_fail)
    with pytest.raises(OSError, match="full"):
        await here.endpoint.write(here / "a", pieces(LARGE, LARGE, LARGE), replace=False)


async def test_a_cancelled_file_is_not_closed_under_its_write(here, tmp_path, monkeypatch):
    write, entered, release = Handle.write, threading.Event(), threading.Event()
    monkeypatch.setattr(Handle, "write", lambda *given: (entered.set(), release.wait(30), write(*given)))
    writing = asyncio.create_task(here.endpoint.write(here / "a", pieces(LARGE, LARGE), replace=False))
    await asyncio.to_thread(entered.wait, 30)
    for _ in range(3):
        writing.cancel()
        await asyncio.sleep(0.001)
    release.set()
    await asyncio.wait([writing])
    assert (writing.cancelled(), (tmp_path / "a").read_bytes()) == (True, LARGE)
