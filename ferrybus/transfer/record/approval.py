"""What a file asks its approvers, and whether it has enough of their answers."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ferrybus.foundation.users import folded


class Rule(NamedTuple):
    """Of one `approve` step, as it was when it asked."""

    approvers: int
    by: Sequence[str] = ()  # empty for all who have the right

    def admits(self, name: str) -> bool:
        return not self.by or folded(name) in map(folded, self.by)


class Subject(NamedTuple):
    """Bytes to approve. A copy is stored for as long as the file is open."""

    name: str
    size: int
    sha256: str
    values: Mapping[str, str]


class Approval(NamedTuple):
    user_id: str  # a name can pass to someone else
    by: str
    sha256: str  # of the request


class Request(NamedTuple):
    why: str
    files: list[Subject]
    rules: list[Rule]

    @property
    def sha256(self) -> str:
        """That of its only file, or else of a sorted list of their hashes, one on each line."""
        if len(self.files) == 1:
            return self.files[0].sha256
        lines = sorted(f"{each.sha256}\n" for each in self.files)
        return hashlib.sha256("".join(lines).encode()).hexdigest()

    def given(self, approvals: Iterable[Approval]) -> list[Approval]:
        """Those of these very bytes, one for each person."""
        sha256 = self.sha256
        return list({each.user_id: each for each in approvals if each.sha256 == sha256}.values())

    def shortfalls(self, approvals: Iterable[Approval]) -> list[tuple[Rule, int]]:
        """The rules that are not met, each with how many approvals it lacks."""
        names = [each.by for each in self.given(approvals)]
        lacking = ((rule, rule.approvers - sum(map(rule.admits, names))) for rule in self.rules)
        return [(rule, number) for rule, number in lacking if number > 0]

    def missing(self, approvals: Iterable[Approval]) -> int:
        return max((number for _, number in self.shortfalls(approvals)), default=0)
