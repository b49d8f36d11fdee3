"""Which records of one Windows log have been read."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_MOST_SPANS = 100  # a filtered export has gaps everywhere


class Span(NamedTuple):
    """A run of record ids, with the times that they had: a cleared log uses the same ids again, later."""

    earliest: float
    latest: float
    first: int
    last: int

    def holds(self, record_id: int, time: float) -> bool:
        return self.first <= record_id <= self.last and self.earliest <= time <= self.latest

    def touches(self, other: "Span") -> bool:
        lower, upper = sorted((self, other), key=lambda span: span.first)
        if upper.first == lower.last + 1:
            return lower.earliest <= upper.latest
        return upper.first <= lower.last and self.earliest <= other.latest and other.earliest <= self.latest

    def joined(self, other: "Span") -> "Span":
        return Span(
            min(self.earliest, other.earliest),
            max(self.latest, other.latest),
            min(self.first, other.first),
            max(self.last, other.last),
        )


class Spans:
    def __init__(self, saved: Iterable[Sequence[float]] = ()) -> None:
        self.spans = [
            Span(earliest, latest, int(first), int(last)) for earliest, latest, first, last in saved
        ]

    def holds(self, record_id: int, time: float) -> bool:
        return any(span.holds(record_id, time) for span in reversed(self.spans))

    def add(self, new: Span) -> None:
        apart = []
        for span in reversed(self.spans):
            if span.touches(new):
                new = new.joined(span)
            else:
                apart.append(span)
        self.spans = sorted([*apart, new])
        if len(self.spans) > _MOST_SPANS:
            self.spans[:2] = [self.spans[0].joined(self.spans[1])]

    def expected_after(self, time: float) -> int | None:
        """The id that comes next, if `time` is after all that has been read."""
        newest = max(self.spans, key=lambda span: span.latest, default=None)
        return newest.last + 1 if newest and newest.latest <= time else None
