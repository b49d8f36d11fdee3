"""The people who approve files, and the oracle's check that nothing goes without enough of them.

An approval is of the records that its giver found in the copy that `fetch` gave, whatever ferrybus says about it.
"""

import hashlib
from collections import Counter, defaultdict

from tests.simulation.configuration import APPROVERS
from tests.simulation.oracle import Violation
from tests.simulation.records import records_in

PEOPLE = ("dana", "sam", "kim")
_PASSWORD = "correct horse battery"


class Approvers:
    def __init__(self, world):
        self._world = world
        self._entitled = set(PEOPLE)
        self._given = defaultdict(set)  # who has approved, by the file's id and the bytes that they saw
        self._granted = Counter()  # by record: how often enough people have approved it

    def enrol(self):
        for name in PEOPLE if self._world.configuration.approval else ():
            self._command("user", "add", name, "--role", "operator")

    def set_role(self, name, role):
        if self._is_possible and self._command("user", "role", name, "--role", role):
            self._entitled = self._entitled | {name} if role == "operator" else self._entitled - {name}

    def after_restore(self):
        """As the manual says: first repeat the changes since the backup, then confirm."""
        self._given.clear()
        if self._world.configuration.approval:
            self.confirm(self._entitled)

    def confirm(self, entitled=PEOPLE):
        if self._is_possible:
            for name in PEOPLE:
                self.set_role(name, "operator" if name in entitled else "viewer")
            self._command("user", "confirm", "--all")

    def approve(self, file_id, names=PEOPLE):
        copy = self._world.root / "seen"
        copy.unlink(missing_ok=True)
        if (fetched := self._world.ferrybus("fetch", file_id, "-o", copy)).code:
            if self._world.state_is_there:
                raise Violation("unseen", f"the approvers of {file_id} cannot fetch it: {fetched.err}")
            return
        seen = copy.read_bytes()
        for name in names:
            if self._command(
                "approve", file_id, "--user", name, "--sha256", hashlib.sha256(seen).hexdigest()
            ):
                (people := self._given[file_id, seen]).add(name)
                if len(people & self._entitled) >= APPROVERS:
                    self._granted.update(records_in(seen))
                    people.clear()

    def decline(self, file_id, name):
        return self._command("decline", file_id, "--user", name)

    def check(self, record, times):
        """`times` is how often it has been sent to one place, without what a person had sent again."""
        granted = self._granted[record._replace(output="main")]
        if self._world.configuration.needs_approval(record.text) and granted < max(times, 1):
            raise Violation(
                "unapproved", f"{record} has gone {times} times, and was approved {granted} times"
            )

    @property
    def _is_possible(self):
        return self._world.configuration.approval and self._world.state_is_there

    def _command(self, *arguments):
        return self._world.ferrybus(*arguments, typed=_PASSWORD).code == 0
