"""When the owner of a transfer gets a reminder. Times are seconds since 1970, and nothing here does I/O.

A monitor's mail takes along all repeats. If that held for owners, each would be reminded whenever anyone's transfer
failed. So each has pauses of their own, and a place in the log from which their next mail goes on.
"""

from collections.abc import Collection
from typing import NamedTuple

from ferrybus.monitor.problems import nth_pause


class OwnerNote(NamedTuple):
    mailed_at: float
    reminders: int = 0
    owed_after: int | None = None  # the position from which their repeats wait


class Owners:
    """For one pass. It changes `notes`, which are by address."""

    def __init__(self, notes: dict[str, OwnerNote], mailed: int, first_pause: float, now: float) -> None:
        self._notes, self._mailed, self._now = notes, mailed, now
        self._with_news = set[str]()
        self._pausing = {
            owner
            for owner, each in notes.items()
            if 0 <= now - each.mailed_at < nth_pause(first_pause, each.reminders)
        }
        self._owed = {owner: each.owed_after for owner, each in notes.items() if each.owed_after is not None}
        self._told = set[str]()

    def have_news(self, owners: Collection[str]) -> None:
        self._with_news.update(owners)
        self._pausing.difference_update(owners)

    @property
    def due(self) -> dict[str, int]:
        """Those whose waiting repeats go now, each with the position after which they begin."""
        return {owner: after for owner, after in self._owed.items() if owner not in self._pausing}

    def gets(self, reader: str, position: int) -> bool:
        """Whether that event goes in the reader's mail now. If it is for a later one, that is noted."""
        if position <= self._owed.get(reader, self._mailed):
            return False
        if reader not in self._pausing:
            self._told.add(reader)
            return True
        if self._notes[reader].owed_after is None:
            self._notes[reader] = self._notes[reader]._replace(owed_after=position - 1)
        return False

    def note_mail(self, in_trouble: Collection[str]) -> None:
        for owner in self._told.union(self.due):
            before = None if owner in self._with_news else self._notes.get(owner)
            self._notes[owner] = OwnerNote(self._now, before.reminders + 1 if before else 0)
        for owner, each in list(self._notes.items()):
            if owner not in in_trouble and each.owed_after is None:
                del self._notes[owner]
