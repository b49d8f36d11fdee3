"""Which of the local endpoint's calls go to a thread, and what goes on there meanwhile."""

import asyncio
import errno
import os
import random
import threading
import time

import pytest

from ferrybus.endpoints import file
from ferrybus.endpoints.conformance import Scratch, pieces
from ferrybus.endpoints.file import FileEndpoint, FileSettings
from ferrybus.endpoints.file_handles import Handle
from ferrybus.foundation import disk
from ferrybus.foundation.threads import WORTH_A_THREAD

pytestmark = pytest.mark.anyio
LARGE = random.Random(0).randbytes(WORTH_A_THREAD)


@pytest.fixture
async def here(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "is_on_own_disk", lambda path: not path.endswith("share"))
    endpoint = FileEndpoint(FileSettings())
    await endpoint.list(str(tmp_path))
    await endpoint.make_folder(str(tmp_path / "share"))
    return Scratch(endpoint, str(tmp_path))


def calls_on_the_loop(monkeypatch, *names):
    seen, loop_thread = [], threading.current_thread()

    def noting(name, call):
        def noted(*arguments, **keywords):
            if threading.current_thread() is loop_thread:
                seen.append(name)
            return call(*arguments, **keywords)

        return noted

    for name in names:
        monkeypatch.setattr(os, name, noting(name, getattr(os, name)))
    return seen


def test_what_has_no_block_device_is_no_disk_of_ours():
    assert not disk.is_on_own_disk("/dev")


@pytest.mark.parametrize(
    ("folder", "expected"), [("", {"open", "write", "lstat", "replace"}), ("share/", set())]
)
async def test_the_loop_never_waits_for_a_share_a_sync_or_a_removal(here, monkeypatch, folder, expected):
    seen = calls_on_the_loop(monkeypatch, "open", "write", "lstat", "replace", "fsync", "unlink", "pread")
    await here.put(f"{folder}a", b"1")
    await here.endpoint.rename(here / f"{folder}a", here / f"{folder}b", replace=True)
    assert ((await here.endpoint.stat(here / f"{folder}b")).size, await here.get(f"{folder}b")) == (1, b"1")
    await here.endpoint.remove(here / f"{folder}b")
    assert set(seen) == expected


async def test_after_one_slow_call_the_rest_go_to_threads(here, monkeypatch):
    lstat = os.lstat
    monkeypatch.setattr(file, "_TOO_SLOW", 0.001)
    monkeypatch.setattr(os, "lstat", lambda path: time.sleep(0.002) or lstat(path))
    seen = calls_on_the_loop(monkeypatch, "lstat")
    for _ in range(3):
        await here.endpoint.stat(here / "share")
    assert seen == ["lstat"]


@pytest.mark.parametrize("in_memory", [0, 4096])
async def test_a_small_file_that_is_not_all_in_memory_is_read_whole(here, tmp_path, monkeypatch, in_memory):
    def partly(descriptor, buffers, offset, flags):
        if not in_memory:
            raise BlockingIOError(errno.EAGAIN, "not cached")
        return in_memory

    (tmp_path / "a").write_bytes(LARGE[:9000])
    monkeypatch.setattr(os, "preadv", partly)
    assert await here.get("a") == LARGE[:9000]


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
