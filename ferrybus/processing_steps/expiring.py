"""The hook for a step that rests on something with an end date, such as a key or a certificate."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable


@dataclass(frozen=True)
class Expiry:
    what: str  # the subject of a sentence, such as "the certificate in bank.pem"
    when: datetime  # with a time zone


@runtime_checkable
class Expiring(Protocol):
    def expiries(self) -> Iterable[Expiry]:
        """Every end date that matters, near or far. Blocking code, which may read local files."""
