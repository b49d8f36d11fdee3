"""The matcher's events, and the troubles that they leave open.

Each answer has the stream `reply/TRANSFER/FILE/TAG`. It is open only while a person must look at it, and its last event
has all that is needed then. So `status` reads nothing of the files that are waiting or accepted.
"""

from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple, Self

from ferrybus.bus.event_types import ReplyEvent
from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.bus.trail.records import PROVENANCE
from ferrybus.foundation.text import printable

STREAMS = "reply/"
MATCHING = (
    "replies/matching"  # the lease for all of these streams, and the mark of how far the matcher has read
)
TROUBLES = (ReplyEvent.REFUSED, ReplyEvent.OVERDUE, ReplyEvent.UNCLEAR, ReplyEvent.UNMATCHED)


class Subject(NamedTuple):
    """One delivery of a sent file, or one reply in a fetched file."""

    transfer_id: str
    tag: str  # tells it from the file's others
    headers: Mapping[str, str]
    facts: Mapping[str, Any]
    provenance: Mapping[str, Any]

    @classmethod
    def of_trouble(cls, event: Event) -> Self:
        _, transfer_id, _, tag = str(event.stream).split("/")
        facts = {
            key: each for key, each in event.data.items() if key not in ("reason", "by_file", PROVENANCE)
        }
        return cls(transfer_id, tag, event.headers, facts, event.data[PROVENANCE])

    @property
    def id(self) -> str:
        return f"{self.headers['pickup']}/{self.tag}"

    def event(self, type: str, message: str, data: Mapping[str, Any], level: Level = "info") -> Event:
        """A note leaves the stream as it is, so it is not in it."""
        is_trouble = type in TROUBLES
        return Event(
            type=type,
            message=printable(f"{self.headers['file']}: {message}"),
            level="error" if is_trouble else level,
            headers=self.headers,
            data={**self.facts, **data, PROVENANCE: self.provenance},
            stream=None if type == ReplyEvent.NOTED else f"{STREAMS}{self.transfer_id}/{self.id}",
            effect="snapshot" if is_trouble else "add" if type == ReplyEvent.NOTED else "close",
        )


def state_of(trouble: Event) -> str:
    return trouble.type.removeprefix("reply.")


def count_mark(transfer_id: str) -> str:
    return f"{STREAMS}{transfer_id}/awaited"


async def awaited(log: LogStore) -> dict[str, int]:
    """How many deliveries wait and are not overdue, by transfer or by member of its source."""
    return {name.split("/")[1]: mark["count"] async for name, mark in log.all_marks(STREAMS)}


async def troubles(log: LogStore, prefix: str = "") -> AsyncIterator[Event]:
    """`prefix` is the start of TRANSFER/FILE/TAG."""
    async for _, events in log.all_open_streams(STREAMS + prefix):
        yield events[0]
