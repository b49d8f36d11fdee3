"""Why a connection may not be used just now: a `closed` window, or a pause."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from ferrybus.endpoints.errors import Unreachable
from ferrybus.foundation import clock
from ferrybus.foundation.text import first_few


class Closure(NamedTuple):
    connection: str
    why: str  # goes on from "it is", and says until when
    until: datetime | None  # None if no end is set

    @property
    def is_over(self) -> bool:
        return self.until is not None and self.until <= clock.now()

    @property
    def is_pause(self) -> bool:
        return self.why.startswith("paused")

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Closure":
        return cls(data["connection"], data["why"], data["until"] and datetime.fromisoformat(data["until"]))

    def as_data(self) -> dict[str, str | None]:
        return self._asdict() | {"until": clock.timestamp(self.until) if self.until else None}


def longest(closures: Iterable[Closure | None]) -> Closure | None:
    """Of those that are in force."""
    in_force = (each for each in closures if each and not each.is_over)
    return max(in_force, key=lambda each: (each.until is None, each.until), default=None)


def until_text(until: datetime | None) -> str:
    return until.strftime(f" until %Y-%m-%d %H:%M{':%S' * bool(until.second)} %Z") if until else ""


def in_words(closures: Iterable[Closure], verb: str = "is") -> str:
    in_order = sorted(closures, key=lambda each: each.connection)
    return first_few([f"{each.connection} {verb} {each.why}" for each in in_order], 5, are_clauses=True)


class Closed(Unreachable):
    """The operation was not sent, as in an outage. But it is no fault: the work waits, and nobody is alerted."""

    def __init__(self, *closures: Closure) -> None:
        self.closures = tuple({each.connection: each for each in closures}.values())
        super().__init__(in_words(self.closures))
