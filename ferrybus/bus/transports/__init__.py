"""Sending events to a broker, for the client and for the addins that forward the log."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError


class TransportDown(FerrybusError):
    """The broker did not take the events, or it is not known whether it did. Send them again later."""


class Sender(ABC):
    """Blocking, and used from one thread at a time. It connects when needed, also after a failure."""

    @abstractmethod
    def send(self, events: Sequence[Event]) -> None:
        """Return once the broker has stored them all, in order, in messages made by `wire.encode`.

        Raises TransportDown within a bounded time, or BadEvent if one event can never fit a message. A repeat is
        harmless, because the receiving side drops it by its id. No error shows a secret.
        """

    @abstractmethod
    def close(self) -> None: ...
