"""What is costly to set up, and so is set up once for all the files of a run."""

import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, TypeVar

T = TypeVar("T")


class Shared:
    """Blocking code, for any thread."""

    def __init__(self) -> None:
        self._opened: dict[Hashable, Any] = {}
        self._stack = ExitStack()
        self._locks: dict[Hashable, threading.Lock] = {}

    @property
    def is_empty(self) -> bool:
        return not self._opened

    def get(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._opened:
                self._opened[key] = self._stack.enter_context(make())
            opened: T = self._opened[key]
        return opened

    def close(self) -> None:
        """Once no step is at work."""
        with self._stack:
            self._opened.clear()
