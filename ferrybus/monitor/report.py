"""What one mail has to say, before it is put into words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal, NamedTuple

from ferrybus.foundation.text import printable
from ferrybus.monitor.causes import Part
from ferrybus.monitor.digest import Digest
from ferrybus.monitor.problems import Condition

_SPACES = dict.fromkeys(map(ord, "\t\xa0\u202f"), " ")


@dataclass(frozen=True)
class State:
    """Of a transfer, a routine, or a source that cannot be read."""

    name: str
    verdict: Literal["failing", "still failing", "recovered", "clean", "unreadable"]
    since: datetime
    condition: Condition
    kind: str = ""  # as a Part's


class About(NamedTuple):
    """What the configuration says of a transfer."""

    description: str = ""
    owners: Sequence[str] = ()

    def __str__(self) -> str:
        owners = self.owners and f"Owner: {', '.join(self.owners)}"
        return printable(
            ". ".join(str(each) for each in (" ".join(self.description.split()).rstrip("."), owners) if each)
        )


def about_part(transfers: Mapping[str, About], part: "Part | State | None") -> About:
    """A member of a source group, `transfer@member`, goes with its transfer. So does the routine that schedules it."""
    if part and part.kind in ("transfer", "routine"):
        return transfers.get(part.name.partition("@")[0], About())
    return About()


@dataclass(frozen=True)
class Report:
    monitor: str
    log_name: str
    config_file: Path
    machine: str
    time: datetime
    digest: Digest
    states: Sequence[State] = ()
    notes: Sequence[str] = ()
    part: int = 0  # its number, if the events fill several mails
    console_url: str = ""  # without a slash at its end; empty if no console is known
    transfers: Mapping[str, About] = field(default_factory=dict)  # by name
    environment: str | None = None

    def link(self, page: str) -> str:
        return self.console_url + page if self.console_url and page else ""


def readable(text: str) -> str:
    """Lines stay lines, and whatever else is not printable is spelt out."""
    return "\n".join(printable(line.translate(_SPACES)) for line in text.replace("\r\n", "\n").split("\n"))
