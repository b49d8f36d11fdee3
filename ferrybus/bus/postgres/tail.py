"""Waiting for new events without polling: each commit sends a notification."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from ferrybus.bus.postgres.link import DatabaseLink, Deadline
from ferrybus.bus.postgres.presence import Background
from ferrybus.bus.postgres.store import PostgresStore
from ferrybus.bus.tail import Tail

_LONGEST_TRUST = 5.0  # seconds. Only a question shows that a link has gone silent.


class NotifiedTail(Tail):
    def __init__(self, log: PostgresStore) -> None:
        super().__init__(log)
        self._store = log

    async def follow(self) -> None:
        loop = asyncio.get_running_loop()

        def tell(position: int) -> None:
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._reach, position)

        listener = _Listener(self._store.another_link("LISTEN ferrybus"), tell)
        try:
            await asyncio.Event().wait()
        finally:
            listener.stop()


class _Listener(Background):
    def __init__(self, link: DatabaseLink, tell: Callable[[int], None]) -> None:
        self._tell = tell
        super().__init__(link, "log-listener")

    def step(self) -> None:
        head = "SELECT coalesce(max(position), 0) FROM ferrybus.events"
        self._tell(self._link.run("read", head, deadline=self._deadline, answer_within=_LONGEST_TRUST)[0][0])
        trust = Deadline.after(_LONGEST_TRUST)
        while not (trust.has_passed or self._deadline.has_passed):
            if positions := [int(each) for each in self._link.notifications() if each.isdecimal()]:
                self._tell(max(positions))
            if not self._link.is_connected:
                return
            self._link.idle(1, self._wake)
