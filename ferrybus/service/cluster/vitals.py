"""Whether a node can start workers. What becomes of a single task does not count: it would fail anywhere."""

import time
from collections import deque

from ferrybus.service.workers.pool import Workers

_DEATHS, _WITHIN = 3, 120.0
_LONGEST_ABSENCE = 30.0


class Vitals:
    def __init__(self) -> None:
        self._deaths = deque[float](maxlen=_DEATHS)
        self._workers: Workers | None = None
        self._parent: int | None = None
        self._seen_at = time.monotonic()

    def is_ailing(self, workers: Workers) -> bool:
        """It sees only the deaths of parents that were there at an earlier call, so call it often."""
        now, parent = time.monotonic(), parent_of(workers)
        if workers is self._workers and self._parent not in (None, parent):
            self._deaths.append(now)
        if parent or workers is not self._workers:
            self._seen_at = now
        self._workers, self._parent = workers, parent
        keeps_dying = len(self._deaths) == _DEATHS and now - self._deaths[0] < _WITHIN
        return keeps_dying or now - self._seen_at > _LONGEST_ABSENCE


def parent_of(workers: Workers) -> int | None:
    return next((pid for pid, each in workers.processes.items() if each["kind"] == "parent"), None)
