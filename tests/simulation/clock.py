"""Simulated time: the wall clock, the monotonic clock, sleeps, and the times of files.

It stands still until something waits. Files are real and the kernel stamps them with the real time, so each stamp is
translated, as it is read, into the simulated time at which it was made.
"""

import asyncio
import os
import selectors
import tempfile
import threading
import time
from bisect import bisect_right
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from unittest import mock

from ferrybus.foundation import clock as product_clock

SECOND = 10**9
MINUTE, HOUR, DAY = 60, 3600, 86400
# In the past, so that a time which somebody has set on a file cannot be taken for one of the kernel's stamps.
START = int(datetime(2021, 3, 1, 9, tzinfo=UTC).timestamp())

real_fstat, real_lstat, real_scandir = os.fstat, os.lstat, os.scandir


class Clock:
    """`steady` is the true time, which servers keep. `wall` is this machine's, which can be set. Both are seconds."""

    def __init__(self):
        self._file = tempfile.TemporaryFile(dir="/dev/shm" if os.path.isdir("/dev/shm") else None)  # noqa: SIM115
        self._probe = self._file.fileno()
        self.begin()

    def begin(self):
        # From which real stamp on the clocks showed what. A forked process hands this back to its parent.
        self.history = [(self._fresh_stamp(), START * SECOND, START * SECOND)]

    @property
    def steady_ns(self):
        return self.history[-1][1]

    @property
    def wall_ns(self):
        return self.history[-1][2]

    @property
    def steady(self):
        return self.steady_ns / SECOND

    @property
    def wall(self):
        return self.wall_ns / SECOND

    def now(self):
        return datetime.fromtimestamp(self.wall, UTC)

    def advance(self, seconds):
        step = int(seconds * SECOND) + 1000  # so that rounding never wakes a sleeper early
        self.history.append((self._fresh_stamp(), self.steady_ns + step, self.wall_ns + step))

    def jump(self, seconds):
        self.history.append((self._fresh_stamp(), self.steady_ns, self.wall_ns + seconds * SECOND))

    def translate(self, stamp, *, on_server=False):
        index = bisect_right(self.history, (stamp + 1,))
        return self.history[index - 1][1 if on_server else 2] if index else stamp

    def _fresh_stamp(self):
        """One that is later than that of any file so far."""
        stamps = set()
        while len(stamps) < 2:
            os.utime(self._probe)
            stamps.add(real_fstat(self._probe).st_mtime_ns)
        return max(stamps)


CLOCK = Clock()


@contextmanager
def simulated_time():
    """Enter it before the product's modules are imported, as some of them bind `now`."""

    def monotonic_ns():
        return CLOCK.steady_ns - (START - DAY) * SECOND

    replacements = [
        (product_clock, "now", CLOCK.now),
        (time, "time", lambda: CLOCK.wall),
        (time, "time_ns", lambda: CLOCK.wall_ns),
        (time, "monotonic", lambda: monotonic_ns() / SECOND),
        (time, "monotonic_ns", monotonic_ns),
        (time, "sleep", CLOCK.advance),
        (os, "scandir", _Scan),
        (ThreadPoolExecutor, "submit", _at_once),
        *((os, name, _translating(getattr(os, name))) for name in ("stat", "lstat", "fstat")),
    ]
    with ExitStack() as stack:
        for owner, name, replacement in replacements:
            stack.enter_context(mock.patch.object(owner, name, replacement))
        stack.callback(asyncio.set_event_loop_policy, asyncio.get_event_loop_policy())
        asyncio.set_event_loop_policy(_Policy())
        yield


def _translating(stat):
    def translated(*arguments, **keywords):
        status = stat(*arguments, **keywords)
        modified, changed = CLOCK.translate(status.st_mtime_ns), CLOCK.translate(status.st_ctime_ns)
        times = (modified, modified, changed)  # nothing reads the time of access
        return os.stat_result(
            (
                *status[:7],
                *(modified // SECOND, modified // SECOND, changed // SECOND),
                *(modified / SECOND, modified / SECOND, changed / SECOND),
                *times,
                *(status.st_blksize, status.st_blocks, status.st_rdev),
            )
        )

    return translated


class _Scan:
    def __init__(self, path="."):
        self._entries = real_scandir(path)
        self.close = self._entries.close

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def __iter__(self):
        return self

    def __next__(self):
        return _Entry(next(self._entries))


class _Entry:
    def __init__(self, entry):
        self._entry, self.stat = entry, _translating(entry.stat)

    def __getattr__(self, name):
        return getattr(self._entry, name)

    def __fspath__(self):
        return self._entry.path


class _SkippingSelector(selectors.DefaultSelector):
    """Skips to the next timer, unless a thread is at work."""

    def select(self, timeout=None):
        must_wait = timeout is None or any(map(_is_at_work, threading.enumerate()))
        ready = super().select(timeout if must_wait else 0)
        if timeout and not ready:
            CLOCK.advance(timeout)
        return ready


def _is_at_work(thread):
    """PostgreSQL's heartbeat keeps the server's time, which is real."""
    return thread is not threading.main_thread() and thread.name != "log-heartbeat"


def _at_once(executor, work, *arguments, future=None, **keywords):
    """In this thread, so that a seed replays in the same order."""
    future = Future() if future is None else future
    try:
        future.set_result(work(*arguments, **keywords))
    except Exception as error:
        future.set_exception(error)
    return future


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(_SkippingSelector())

    def run_in_executor(self, executor, work, *arguments):
        return _at_once(executor, work, *arguments, future=self.create_future())


class _Policy(asyncio.DefaultEventLoopPolicy):
    def new_event_loop(self):
        return _Loop()
