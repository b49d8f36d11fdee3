"""Which records of one Windows log have been read."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

_MOST_SPANS = 5000  # a filtered export has gaps everywhere. Beyond this many, the oldest gaps are forgotten
_MOST_REUSES = 20  # of one id that are compared, which keeps the work linear where all records have the same


class Span(NamedTuple):
    """A run of record ids without a gap, with the times that they had: a cleared log uses the same ids again, later."""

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
    """What is added counts only after `settle`, so that the records of one file never pass for each other."""

    def __init__(self, saved: Iterable[Sequence[float]] = ()) -> None:
        self.spans = [
            Span(earliest, latest, int(first), int(last)) for earliest, latest, first, last in saved
        ]
        self._added: list[Span] = []
        self._newest = max(self.spans, key=_end, default=None)

    def near(self, records: Sequence[Span]) -> list[Span]:
        """The few spans that could hold any of these."""
        all_of = reduce(Span.joined, records)
        return [
            span
            for span in self.spans
            if span.first <= all_of.last and all_of.first <= span.last
            if span.earliest <= all_of.latest and all_of.earliest <= span.latest
        ]

    def add(self, record: Span) -> None:
        self._newest = max(record, self._newest or record, key=_end)
        if self._added and self._added[-1].touches(record):
            record = record.joined(self._added.pop())
        self._added.append(record)

    def settle(self) -> None:
        if not self._added:
            return
        ended, reachable = list[Span](), list[Span]()
        for span in sorted([*self.spans, *self._added], key=lambda each: each.first):
            others, reachable = reachable, []
            for other in others:
                if other.touches(span):
                    span = span.joined(other)
                else:
                    (reachable if other.last + 1 >= span.first else ended).append(other)
            reachable.append(span)
            if len(reachable) > _MOST_REUSES:
                ended.append(reachable.pop(0))
        self.spans, self._added = sorted([*ended, *reachable]), []
        if (excess := len(self.spans) - _MOST_SPANS) > 0:
            self.spans[: excess + 1] = [reduce(Span.joined, self.spans[: excess + 1])]

    def expected_after(self, time: float) -> int | None:
        """The id that comes next, if `time` is after all that has been read."""
        return self._newest.last + 1 if self._newest and self._newest.latest <= time else None


def _end(span: Span) -> tuple[float, int]:
    return span.latest, span.last
