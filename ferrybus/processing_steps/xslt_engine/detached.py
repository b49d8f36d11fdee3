"""Work that cannot be interrupted, in threads that a stop and the end of the process need not wait for."""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from ferrybus.foundation.threads import DaemonThread

T = TypeVar("T")

_LOOK_EVERY = 0.05
_idle: list[DaemonThread] = []  # kept for the sheets they have compiled
_left_behind: dict[Hashable, Future[Any]] = {}


def run_detached(work: Callable[[], T], key: Hashable, check_stop: Callable[[], None]) -> T:
    """Work that a stop has left behind must end before the same `key` starts again, so it cannot pile up."""
    if earlier := _left_behind.get(key):
        _wait_for(earlier, check_stop)
    try:
        thread = _idle.pop()
    except IndexError:
        thread = DaemonThread("xslt")

    def work_and_rest() -> T:
        try:
            return work()
        finally:
            _idle.append(thread)  # before the answer, so that the next file finds this thread

    future = thread.submit(work_and_rest)
    try:
        _wait_for(future, check_stop)
    except Exception:
        _left_behind[key] = future
        future.add_done_callback(lambda _: _left_behind.pop(key, None))
        raise
    return future.result()


def _wait_for(future: Future[Any], check_stop: Callable[[], None]) -> None:
    while wait([future], _LOOK_EVERY).not_done:
        check_stop()


def _forget_the_parents() -> None:
    _idle.clear()
    _left_behind.clear()


os.register_at_fork(after_in_child=_forget_the_parents)
