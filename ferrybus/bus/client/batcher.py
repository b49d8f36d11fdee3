"""The events that wait in memory, and the commits that make them durable.

Whoever needs them durable commits them: a thread in the background, or a caller who would else wait for it.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from ferrybus.bus import wire
from ferrybus.bus.client.sink import THREAD_PREFIX, Sink
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count

MOST_EVENTS = 2048  # in memory, and so in one transaction
MOST_CHARACTERS = 4 * 2**20
_GATHER = 0.002  # seconds
_IDLE_ROUNDS = 25  # before the thread ends
_RETRY_AFTER = 1


class Batcher:
    def __init__(self, open_sink: Callable[[], Sink]) -> None:
        self._is_closed = False
        self._start_afresh()
        with _registry_lock:  # no fork may come between opening and registering
            self.sink = open_sink()
            _registry.add(self)
        if not self.sink.is_last_stop:
            _kept_until_closed.add(self)

    def _start_afresh(self) -> None:
        # Both locks are re-entrant, because a signal handler or a finalizer may log at any point.
        self._state = threading.RLock()
        self._turn = threading.RLock()  # to commit
        self._is_committing = False
        self._queue: list[Event] = []
        self._characters = 0
        self._has_thread = False
        self._failure: LogError | None = None
        self._has_complained = False

    def offer(self, event: Event) -> bool:
        """Queue it if that takes no waiting."""
        with self._state:
            is_full = len(self._queue) >= MOST_EVENTS or self._characters >= MOST_CHARACTERS
            if is_full or self._failure or self.sink.looks_full or not self._start_thread():
                return False
            self._add(event)
        return True

    def put(self, event: Event) -> None:
        """Queue it, after making room. If this raises, it was not queued."""
        while not self.offer(event):
            self.require_open()
            if (failure := self._failure) and self._has_thread:
                raise LogError(f"{failure}. The event was not taken.") from failure
            self.sink.require_room()
            with self._turn:
                if self._is_committing:  # this call has interrupted a commit of our own thread
                    self._add(event)
                    return
                self.flush()
                if not self._start_thread():  # the interpreter is ending
                    self._add(event)
                    self.flush()
                    return

    def flush(self) -> None:
        """Commit all that was queued before this call."""
        with self._turn:
            if self._is_committing:
                raise LogError("a signal handler cannot wait for the commit that it has interrupted.")
            try:
                self._is_committing = True
                self._commit()
            finally:
                self._is_committing = False

    def close(self) -> None:
        with self._state:
            if self._is_closed:
                return
            self._is_closed = True
        try:
            self.flush()
            self.sink.linger()
        except LogError as error:
            raise LogError(self._loss(error)) from error
        finally:
            with self._turn:
                if not self._is_committing:
                    if self._queue:  # another thread's flush must not take the empty queue for success
                        self._failure = self._failure or LogError("closing the log client was interrupted.")
                    self._queue.clear()
                    self.sink.close()
                    _kept_until_closed.discard(self)

    def require_open(self) -> None:
        if self._is_closed:
            raise UsageError("the log client is closed.")

    def _add(self, event: Event) -> None:
        with self._state:
            self.require_open()
            self._characters += wire.characters(event)
            self._queue.append(event)

    def _commit(self) -> None:
        with self._state:
            batch, characters = list(self._queue), self._characters
        if not batch:
            if self._failure:
                raise self._failure
            return
        try:
            self.sink.write(batch)
        except LogError as error:
            self._failure = error
            raise
        with self._state:
            self._failure, self._has_complained = None, False
            self._characters -= characters
            del self._queue[: len(batch)]

    def _start_thread(self) -> bool:
        """It is no daemon, so Python waits for it, even in a `multiprocessing` child, which skips atexit."""
        if _is_exiting.is_set() or self._is_closed:
            return False
        with self._state:
            if not self._has_thread:
                with suppress(RuntimeError):
                    threading.Thread(target=self._work, name=f"{THREAD_PREFIX}commit", daemon=False).start()
                    self._has_thread = True
            return self._has_thread

    def _work(self) -> None:
        idle = 0
        try:
            while True:
                time.sleep(_GATHER)
                with self._state:
                    idle = 0 if self._queue else idle + 1
                    if idle > _IDLE_ROUNDS:
                        self._has_thread = False
                        return
                    if idle:
                        continue
                try:
                    self.flush()
                except LogError as error:
                    if not threading.main_thread().is_alive():
                        self._complain(error)
                        self._has_thread = False
                        return
                    time.sleep(_RETRY_AFTER)
        except BaseException:
            self._has_thread = False
            raise

    def _at_exit(self) -> None:
        if self._is_closed:
            return
        try:
            self.flush()
            self.sink.linger()
        except LogError as error:
            self._complain(error)

    def _complain(self, error: LogError) -> None:
        """There is no caller left to raise to."""
        if not (self._has_complained or self._is_closed):
            self._has_complained = True
            print(f"ferrybus: {self._loss(error)}", file=sys.stderr)

    def _loss(self, error: LogError) -> str:
        return f"{count(len(self._queue), 'event')} may be lost: {error}"

    def _before_fork(self) -> None:
        self._turn.acquire()
        with suppress(LogError):  # they stay the parent's, which hears of it at its next call
            self.flush()
        self.sink.before_fork()

    def _after_fork(self, *, in_child: bool) -> None:
        self.sink.after_fork(in_child=in_child)
        if in_child:
            self._start_afresh()
        else:
            self._turn.release()


_registry: weakref.WeakSet[Batcher] = weakref.WeakSet()
_kept_until_closed: set[Batcher] = set()  # the exit must wait for the broker even if the program has let go
_registry_lock = threading.RLock()
_forking: list[Batcher] = []
_is_exiting = threading.Event()


def _before_fork() -> None:
    _registry_lock.acquire()
    for batcher in list(_registry):
        _forking.append(batcher)
        batcher._before_fork()


def _after_fork(*, in_child: bool) -> None:
    while _forking:
        _forking.pop()._after_fork(in_child=in_child)
    _registry_lock.release()


@atexit.register
def _at_exit() -> None:
    _is_exiting.set()  # what later exit handlers send is committed at once
    with _registry_lock:
        batchers = list(_registry)
    for batcher in batchers:
        batcher._at_exit()


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _after_fork(in_child=False),
    after_in_child=lambda: _after_fork(in_child=True),
)
