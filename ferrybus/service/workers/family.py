"""A process and its descendants. Only Linux can keep hold of those whose own parent has gone."""

import ctypes
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_KERNEL_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *arguments: 0


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def die_with_parent(*, wanted: bool = True) -> None:
    _prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL if wanted else 0, 0, 0, 0)))


def fork(work: Callable[[], None]) -> int:
    """The child does `work`, and never returns."""
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


class ChildAlarm:
    """For `select`: readable once a child has ended."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)

    def fileno(self) -> int:
        return self._reader.fileno()

    def reap(self) -> dict[int, int]:
        """The exit code of each child that has ended; a signal's number is negative."""
        with suppress(BlockingIOError):
            self._reader.recv(2**16)
        ended = {}
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG))[0]:
                ended[found[0]] = os.waitstatus_to_exitcode(found[1])
        return ended

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._reader.close()
        self._writer.close()


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError, psutil.Error):
        if not _KERNEL_LISTS_CHILDREN:
            return [
                each.pid for each in psutil.Process(pid).children()
            ]  # this looks at every process there is
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                found += map(int, file.read().split())
    return found


def descendants(*, sparing: Collection[int] = ()) -> list[int]:
    found = [pid for pid in children(os.getpid()) if pid not in sparing]
    for pid in found:
        found += children(pid)
    return found


def kill_descendants(*, sparing: Collection[int] = ()) -> None:
    """Returns once they are gone, but for any that belong to another user."""
    out_of_reach = set(sparing)
    while doomed := descendants(sparing=out_of_reach):
        for pid in doomed:
            try:
                os.kill(pid, signal.SIGKILL)
            except OSError:
                out_of_reach.add(pid)
        for pid in set(doomed) - out_of_reach:
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)


def holds_more_than(limit: int) -> bool:
    """Resident memory of all descendants. Mapped files do not count, and pages that they share count once."""
    sizes = {}
    for pid in descendants():
        with suppress(psutil.Error):
            memory = (process := psutil.Process(pid)).memory_info()
            sizes[process] = memory.rss - getattr(memory, "shared", 0)
    if sum(sizes.values()) > limit and len(sizes) > 1:
        for process, size in sizes.items():
            with suppress(psutil.Error):  # this is the slow way to ask
                sizes[process] = min(size, getattr(process.memory_full_info(), "pss", size))
    return sum(sizes.values()) > limit


def describe_end(code: int) -> str:
    if code >= 0:
        return f"ended with exit code {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    hint = (
        "by a person, or by the system for lack of memory"
        if -code == signal.SIGKILL
        else signal.strsignal(-code)
    )
    return f"was killed by {name} ({hint})"
