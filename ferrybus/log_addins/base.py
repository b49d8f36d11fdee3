"""The contract of an addin: something that is handed the log's events."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.plugins import Plugin


class Unavailable(FerrybusError):
    """What the addin writes to is down. The events are offered again, for as long as it takes.

    An OSError, an endpoint's error and a time-out count as this too.
    """


class CannotHandle(FerrybusError):
    """One of the events can never be handled. It is found, set aside at once, and the rest go on."""


@dataclass(frozen=True)
class AddinContext:
    name: str
    log_id: str
    """Positions are comparable only within one log. It is empty in a Faust worker, where they mean nothing."""
    folder: Path
    """The addin's own, inside the state folder. It does not exist until the addin creates it."""
    connect: Callable[[str], tuple[Connection, str]]
    """A connection of the configuration by its name, and the folder at which its paths start."""


class Addin(Plugin, ABC):
    """It sees events in order and at least once: after a crash or a failure, some come again.

    Each method may be plain or `async`. All are called from one thread of the addin's own, one at a time.
    An instance is also made whenever the configuration is checked, so connect in `handle`.
    """

    context: AddinContext  # set before `resume_after`, `handle` or `rewind` is called

    @property
    def batch_size(self) -> int:
        """The most events in one call. Like `gather_for`, it is read once."""
        return 500

    @property
    def gather_for(self) -> float:
        """Seconds that `serve` may wait for a batch to fill."""
        return 0

    def connections(self) -> dict[str, str]:
        """The folder connections that it will ask for, each under the key that names it. `check` tests them."""
        return {}

    @abstractmethod
    def handle(self, events: Sequence[Event]) -> Awaitable[None] | None:
        """Return only when the result is durable: the cursor then moves past these events.

        An event that was set aside and is retried comes alone, after events with higher positions. An event
        that keeps raising any other exception than Unavailable, while later ones succeed, is set aside too.
        """

    def resume_after(self) -> Awaitable[int | None] | int | None:
        """For an addin that stores its position with its results: that position, or 0 if they are gone.

        Asked at each start. If it is behind the cursor, the events from there on come again.
        """
        return None

    def rewind(self, position: int) -> Awaitable[None] | None:
        """A person has asked for the events from `position` on again. Forget what would make you skip them."""
        return None

    def close(self) -> Awaitable[None] | None:
        return None
