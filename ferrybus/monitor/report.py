"""What one mail has to say, before it is put into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from ferrybus.foundation.text import printable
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

    def link(self, page: str) -> str:
        return self.console_url + page if self.console_url and page else ""


def readable(text: str) -> str:
    """Lines stay lines, and whatever else is not printable is spelt out."""
    return "\n".join(printable(line.translate(_SPACES)) for line in text.replace("\r\n", "\n").split("\n"))
