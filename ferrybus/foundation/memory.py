"""One budget for all work in this process that holds a whole document in memory."""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

_LARGEST_BUDGET = 512 * 2**20  # enough to keep many cores at work on ordinary files
_WORTH_RETURNING = 16 * 2**20
_LOOK_EVERY = 0.1


class _Budget:
    def __init__(self) -> None:
        self.limit: int | None = None
        self.taken = 0
        self.waiting: deque[threading.Event] = deque()
        self.lock = threading.Lock()

    def take(self, size: int, turn: threading.Event) -> bool:
        with self.lock:
            turn.clear()
            if self.waiting[0] is not turn or (self.taken and self.taken + size > budget()):
                return False
            self.taken += size
            return True

    def wake_the_next(self) -> None:
        with suppress(IndexError):
            self.waiting[0].set()


_shared = _Budget()
os.register_at_fork(after_in_child=_shared.__init__)  # type: ignore[misc]


def set_limit(size: int) -> None:
    """For a process that is killed when it holds more, together with its children."""
    _shared.limit = size


def limit() -> int:
    return min(_shared.limit or _of_this_machine(), _of_this_machine())


def budget() -> int:
    return min(limit() // 4, _LARGEST_BUDGET)


@contextmanager
def reserved(size: int, check_stop: Callable[[], None]) -> Iterator[None]:
    """Blocks until `size` bytes of the budget are free, in order of arrival. Larger work runs alone. Never nest it."""
    turn = threading.Event()
    _shared.waiting.append(turn)
    try:
        while not _shared.take(size, turn):
            turn.wait(_LOOK_EVERY)
            check_stop()
    finally:
        with _shared.lock:
            _shared.waiting.remove(turn)
        _shared.wake_the_next()
    try:
        yield
    finally:
        if size >= _WORTH_RETURNING:
            _return_freed_memory()
        with _shared.lock:
            _shared.taken -= size
        _shared.wake_the_next()


@cache
def _of_this_machine() -> int:
    """Or of its container or systemd unit."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = [Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition("::/")[2].strip())
        groups += [Path("/sys/fs/cgroup", each, "memory.max") for each in (own, *own.parents)]
    for path in groups:
        with suppress(OSError, ValueError):  # "max" stands for no limit
            limits.append(int(path.read_text()))
    return min(limits)


def _return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, and the next file is in another."""
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
