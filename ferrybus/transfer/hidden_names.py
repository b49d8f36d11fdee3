"""The names of ferrybus's own files in other people's folders. Recovery reads them back."""

import hashlib
import itertools
import re
from typing import NamedTuple

from ferrybus.foundation.names import OWN_PREFIX, shorten

WITNESS = "witness"
FIRST_CLAIM = "0"
EARLY_CLAIM = "early"
_NAME = re.compile(re.escape(OWN_PREFIX) + r"(\w{8})-(\w{6})-(\w+)-(\w+)\.(?:(.*)\.)?(tmp|claim)", re.DOTALL)


class HiddenName(NamedTuple):
    log: str
    owner: str  # stands for the transfer
    pickup: str  # or WITNESS
    attempt: str
    label: str | None  # of a claim: the file's name, which may be cut short
    kind: str  # tmp or claim


def parse(name: str) -> HiddenName | None:
    found = _NAME.fullmatch(name)
    return HiddenName(*found.groups()) if found else None


def owner_for(transfer_id: str) -> str:
    return hashlib.sha256(transfer_id.encode()).hexdigest()[:6]


class HiddenNames:
    """Names for one run. None is ever used twice, so no act of an old run can hit a new run's file."""

    def __init__(self, log_id: str, transfer_id: str, run_id: str) -> None:
        self.log = log_id
        self.owner = owner_for(transfer_id)
        self._run = run_id[:8]
        self.early_claim = EARLY_CLAIM + self._run  # the attempt of a claim before reading
        self._attempts = itertools.count(1)

    def new_attempt(self) -> str:
        return f"{self._run}{next(self._attempts):x}"

    def temporary(self, pickup_id: str, attempt: str, role: str = "") -> str:
        return f"{OWN_PREFIX}{self.log}-{self.owner}-{pickup_id}-{attempt}{role and '.' + role}.tmp"

    def claim(self, pickup_id: str, attempt: str, file_name: str) -> str:
        # The file's name is there for people. Recovery takes it from the log, where it is whole.
        return f"{OWN_PREFIX}{self.log}-{self.owner}-{pickup_id}-{attempt}.{shorten(file_name, 80)}.claim"

    def is_ours(self, name: HiddenName) -> bool:
        return (name.log, name.owner) == (self.log, self.owner)

    def is_of_this_run(self, name: HiddenName) -> bool:
        return name.attempt.startswith(self._run)
