"""The way to a broker. Every event goes through the spool, so that none can overtake one that waits there."""

import fcntl
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO

from ferrybus.bus.client.cutting import cut
from ferrybus.bus.client.sink import THREAD_PREFIX, Backlog, Sink, SpoolFull, logger, wait_for
from ferrybus.bus.client.spool import Spool
from ferrybus.bus.events import Event
from ferrybus.bus.sqlite.file import try_lock
from ferrybus.bus.transports import Sender
from ferrybus.bus.wire import BadEvent
from ferrybus.foundation.errors import describe
from ferrybus.foundation.text import byte_size, count

# Seconds.
_LOOK_EVERY = 1.0  # for what other processes have left
_LONGEST_PAUSE = 30.0
_WHILE_ANOTHER_SENDS = 0.1

_parents_senders: list[Sender] = []  # never finalized in a child, which would close the parent's connections


class Outbox(Sink):
    is_last_stop = False

    def __init__(
        self,
        address: str,
        make_sender: Callable[[], Sender],
        *,
        spool: str | os.PathLike[str] | None,
        limit: int,
        linger: float,
    ) -> None:
        self.address = address
        self._make_sender = make_sender
        self._limit = limit
        self._linger = linger
        self._spool = Spool(spool, address)
        self._is_closed = False
        self._start_afresh()
        self._measure()
        self._wake_courier()

    def _start_afresh(self) -> None:
        self._sender: Sender | None = None
        self._turn: BinaryIO | None = None
        self._has_courier = False
        self._wake = threading.Event()
        self._failures = 0
        self._gave_up_on: int | None = None
        self._problem: str | None = None

    def write(self, events: Sequence[Event]) -> None:
        self._spool.add(events)
        self._measure()
        if not self._problem:  # else it is backing off
            self._wake_courier()

    def require_room(self) -> None:
        self._measure()
        if self.looks_full:
            raise SpoolFull(
                f"the event was not taken: the spool {self._spool.folder} has reached its limit of "
                f"{byte_size(self._limit)}. Restore the way to {self.address}, or raise spool_limit."
                + (f" The last try: {self._problem}" if self._problem else "")
            )

    def backlog(self) -> Backlog:
        totals = self._spool.totals()
        return Backlog(totals.events, totals.bytes, self._problem if totals.events else None)

    def watch_delivery(self) -> Callable[[], bool]:
        last = self._spool.totals().last
        self._wake_courier()
        return lambda: (first := self._spool.totals().first) is None or first > last

    def linger(self) -> None:
        last = self._spool.totals().last
        if last == self._gave_up_on:  # at exit, `logging` closes its handlers after we have waited already
            return
        failures, is_delivered = self._failures, self.watch_delivery()
        wait_for(lambda: is_delivered() or self._failures > failures or not self._has_courier, self._linger)
        if not is_delivered():
            self._gave_up_on = last
            logger.warning(
                "ferrybus: %s for %s will wait in %s until a client runs again. %s",
                count(self._spool.totals().events, "event"),
                self.address,
                self._spool.folder,
                self._problem or "The broker did not take them in time.",
            )

    def before_fork(self) -> None:
        self._spool.lock.acquire()
        self._spool.disconnect()

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            if self._turn:  # our copy would keep the lock alive after the parent's death
                self._turn.close()
            if self._sender:
                _parents_senders.append(self._sender)
            self._start_afresh()
        self._spool.lock.release()

    def close(self) -> None:
        self._is_closed = True
        self._wake.set()
        self._spool.disconnect()

    def _measure(self) -> None:
        self.looks_full = self._spool.totals().bytes >= self._limit

    def _wake_courier(self) -> None:
        self._wake.set()
        with self._spool.lock, suppress(RuntimeError):  # the interpreter is ending
            if not (self._has_courier or self._is_closed):
                threading.Thread(target=self._carry, name=f"{THREAD_PREFIX}courier", daemon=True).start()
                self._has_courier = True

    def _carry(self) -> None:
        pause = 0.0
        while True:
            self._wake.wait(pause)
            self._wake.clear()
            if self._is_closed:
                break
            try:
                pause = self._carry_some()
                self._problem = None
            except Exception as error:
                pause = min(2 * pause, _LONGEST_PAUSE) if self._problem else _LOOK_EVERY / 2
                self._problem = describe(error)
                self._failures += 1
        self._has_courier = False
        self._spool.disconnect()
        if self._sender:
            self._sender.close()

    def _carry_some(self) -> float:
        """One process at a time sends, oldest first. Returns how long to pause."""
        if not self._spool.totals().events:
            return _LOOK_EVERY
        with self._spool.lock:  # no fork may come between opening and recording
            self._turn = turn = self._spool.lock_file("sending")
        try:
            if not try_lock(turn, fcntl.LOCK_EX):
                return _WHILE_ANOTHER_SENDS
            last, events = self._spool.oldest()
            if events:
                self._send(events)
                self._spool.remove(last)
            return 0
        finally:
            with self._spool.lock:
                turn.close()

    def _send(self, events: Sequence[Event]) -> None:
        """An event that the broker can never take is cut, since it would else hold up all the rest for good."""
        self._sender = self._sender or self._make_sender()
        try:
            self._sender.send(events)
        except BadEvent:
            if len(events) > 1:
                self._send(events[: len(events) // 2])
                self._send(events[len(events) // 2 :])
            elif (shorter := cut(events[0])) != events[0]:
                self._send([shorter])
            else:
                raise
