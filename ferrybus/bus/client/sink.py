"""Where a client's events become durable."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogError

THREAD_PREFIX = "ferrybus-log-"  # the logging handler passes over what these threads log
POLL = 0.01  # seconds between looks at a delivery

logger = logging.getLogger("ferrybus.client")


class SpoolFull(LogError):
    """As much as the limit allows waits on disk for the broker. The event was not taken."""


@dataclass(frozen=True)
class Backlog:
    """What waits on this machine's disk for the broker, from all processes that share the spool."""

    events: int = 0
    bytes: int = 0
    problem: str | None = None
    """Why this client's last try failed, if it did."""


class Sink(ABC):
    """`write`, `before_fork` and `close` are never called at the same time."""

    address: str  # without secrets

    is_last_stop = True
    """False if what is written must still be carried on."""

    looks_full = False
    """If so, `require_room` must be asked before an event is taken."""

    @abstractmethod
    def write(self, events: Sequence[Event]) -> None:
        """Return once they are durable, else raise LogError. It is safe to repeat."""

    @abstractmethod
    def before_fork(self) -> None:
        """Close databases. SQLite in a child would believe in its parent's locks, and lose commits."""

    @abstractmethod
    def close(self) -> None: ...

    def after_fork(self, *, in_child: bool) -> None:
        return None

    def require_room(self) -> None:
        return None

    def backlog(self) -> Backlog:
        return Backlog()

    def watch_delivery(self) -> Callable[[], bool]:
        """Something that tells whether all that is written by now has reached its end."""
        return lambda: True

    def linger(self) -> None:
        """The client is about to end: give what is on its way a chance to arrive."""
        return


def wait_for(condition: Callable[[], bool], timeout: float | None) -> bool:
    started = time.monotonic()
    while not condition():
        if timeout is not None and time.monotonic() - started >= timeout:
            return False
        time.sleep(POLL)
    return True
