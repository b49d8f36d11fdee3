"""Events from outside the bus, for monitors."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.foundation.plugins import Plugin, Registry

Memory = Mapping[str, Any]


class Scan(ABC):
    """One pass over what is new. Blocking, and read in a thread."""

    deadline = math.inf
    """By the monotonic clock. After it, a scan that can leave the rest for the next pass should do so."""

    is_partial = False
    """Set by a scan that has left something. It must have got further, and `memory` must say how far."""

    @abstractmethod
    def __iter__(self) -> Iterator[Event]:
        """Events of the type `external.event`, in the source's order, one at a time however many there are.

        Raises FerrybusError, naming the cause, if the source cannot be read. Then the whole pass counts for nothing.
        """

    @abstractmethod
    def memory(self) -> Memory:
        """After the last event: JSON, as small as it can be, with which the next pass gives none of them again."""


class EventSource(Plugin, ABC):
    has_window = True
    """Whether a monitor's first pass looks back only so far."""

    @property
    @abstractmethod
    def name(self) -> str:
        """Which log this is, for people. If it changes, the monitor starts with no memory."""

    @abstractmethod
    def scan(self, memory: Memory | None, since: datetime | None) -> Scan:
        """`memory` is None the first time. Then `since`, if given, is how far back to look."""


SOURCES: Registry[EventSource] = Registry(
    kind="event source",
    group="ferrybus.event_sources",
    base=EventSource,  # type: ignore[type-abstract]
    built_in={
        "evtx": "ferrybus.monitor.sources.evtx:EvtxSource",
        "journald": "ferrybus.monitor.sources.journald:JournaldSource",
        "xml": "ferrybus.monitor.sources.xml:XmlSource",
    },
)
