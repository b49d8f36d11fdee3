"""What the constructors of a file's events give. The journal makes each an event of that file's stream."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ferrybus.bus.events import Effect, Level
from ferrybus.transfer.record.state import Pickup, Remembered
from ferrybus.transfer.record.version import Reading


class Fact(NamedTuple):
    file: Pickup | Remembered
    type: str
    message: str
    data: Mapping[str, Any] = {}
    level: Level = "info"
    effect: Effect = "add"


class SourceRead(NamedTuple):
    """What reading the source has shown. It goes with the first event that depends on it."""

    reading: Reading
    after: Mapping[str, str] | None
    mode: int | None


class Ruling(NamedTuple):
    """A person's decision."""

    decision: str
    by: str
    reason: str


def data_of(read: SourceRead | None) -> dict[str, Any]:
    return {"reading": read.reading._asdict(), "after": read.after, "mode": read.mode} if read else {}
