"""Starting Saxon processes, and keeping them for further files."""

import atexit
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from subprocess import DEVNULL
from typing import Any

from ferrybus.foundation.programs import KeptProcess
from ferrybus.processing_steps.base import StepError
from ferrybus.processing_steps.xslt_engine.saxon import program

_MOST_IDLE = 8  # as many as there are threads for steps
_PASSED_ON = ("TZ", "TMPDIR", "LD_LIBRARY_PATH")  # the rest of the environment may hold secrets


class Process:
    def __init__(self, key: str, memory: int) -> None:
        self.key = key
        self.has_sheet = False
        self.is_worth_keeping = True
        self._connection, theirs = Pipe()
        command = [sys.executable, "-I", "-S", program.__file__]
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ} | {
            "LC_ALL": "C.UTF-8"
        }
        with theirs:
            self._kept = KeptProcess(command, environment, stdin=theirs, stdout=DEVNULL, stderr=DEVNULL)
        self._connection.send((sys.path, memory))

    @property
    def has_ended(self) -> bool:
        """For one that is idle, and so has nothing else to say."""
        return self._connection.poll()

    def ask(self, method: str, *arguments: object, keep_waiting: Callable[[], None]) -> dict[str, Any]:
        try:
            self._connection.send((method, arguments))
            while not self._connection.poll(0.05):
                keep_waiting()
            answer: dict[str, Any] = self._connection.recv()
        except (EOFError, OSError):
            raise StepError(
                "Saxon's process ended without an answer, as it does when memory runs out. "
                "Look for a loop in the sheet, or raise the step's 'max_size', which gives it more memory."
            ) from None
        return answer

    def end(self) -> None:
        self._connection.close()
        self._kept.close()


_idle: list[Process] = []
_lock = threading.Lock()


@contextmanager
def borrowed(key: str, memory: int) -> Iterator[Process]:
    """One that has compiled the sheet `key`, or else a new one. An exception ends it, since it may be busy."""
    with _lock:
        if process := next((each for each in reversed(_idle) if each.key == key), None):
            _idle.remove(process)
    if process and process.has_ended:
        process.end()
        process = None
    process = process or Process(key, memory)
    spare: Process | None = process
    try:
        yield process
        if process.is_worth_keeping:
            with _lock:
                _idle.append(process)
                spare = _idle.pop(0) if len(_idle) > _MOST_IDLE else None
    finally:
        if spare:
            spare.end()


def within(seconds: float, check_stop: Callable[[], None]) -> Callable[[], None]:
    """A `keep_waiting` that raises once the time is up, or the run is being stopped."""
    deadline = time.monotonic() + seconds

    def keep_waiting() -> None:
        check_stop()
        if time.monotonic() > deadline:
            raise StepError(
                f"the sheet has not ended after {seconds:g} s. Look for a loop in it, or raise the step's 'timeout'."
            )

    return keep_waiting


@atexit.register
def end_idle() -> None:
    with _lock:
        while _idle:
            _idle.pop().end()


def _forget_the_parents() -> None:
    """A forked child must neither talk to them nor end them."""
    global _lock
    _lock = threading.Lock()
    _idle.clear()


os.register_at_fork(after_in_child=_forget_the_parents)
