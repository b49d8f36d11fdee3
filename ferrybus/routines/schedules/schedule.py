"""One or several rules. A time that several of them name is due once."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.schedules.rule import Rule
from ferrybus.routines.schedules.settings import ScheduleSettings
from ferrybus.routines.schedules.times import local
from ferrybus.routines.schedules.wording import describe

ON_TIME = 60  # seconds of delay that are no miss


class Schedule:
    """Takes aware times. Those it gives have the offset of their rule's zone, and are safe to compare."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = rules

    @classmethod
    def of(
        cls,
        *rules: ScheduleSettings,
        calendars: Mapping[str, Calendar] | None = None,
        default_zone: str | None = None,
    ) -> Self:
        return cls([Rule.of(each, calendars or {}, default_zone) for each in rules])

    def next_after(self, moment: datetime) -> datetime | None:
        """Strictly later. None if it is never due again."""
        return min(self._shown(rule.next_after(moment.timestamp()) for rule in self.rules), default=None)

    def last_until(self, moment: datetime, after: datetime) -> datetime | None:
        """The latest due time that is later than `after`, and not later than `moment`."""
        found = (rule.last_until(moment.timestamp(), after.timestamp()) for rule in self.rules)
        return max(self._shown(found), default=None)

    def worth_catching_up(self, due: datetime, now: datetime) -> bool:
        """By the `catch_up` of the rules that name `due`."""
        late = now.timestamp() - due.timestamp()
        if late <= ON_TIME:
            return True
        return any(rule.catch_up is True or late <= rule.catch_up for rule in self._owners(due))

    def is_set_time(self, due: datetime) -> bool:
        return not all(rule.is_interval for rule in self._owners(due))

    def window_end(self, due: datetime) -> datetime:
        return datetime.fromtimestamp(
            max(rule.window_end(due.timestamp()) for rule in self._owners(due)), UTC
        )

    def _owners(self, due: datetime) -> Sequence[Rule]:
        return [rule for rule in self.rules if rule.names(due.timestamp())] or self.rules

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the rules' days, times and zones: not with their spelling, `catch_up` or a calendar's dates."""
        meanings = sorted({describe(rule) for rule in self.rules})
        return hashlib.sha256("\n".join(meanings).encode()).hexdigest()[:16]

    def describe(self) -> str:
        return "; ".join(map(describe, self.rules))

    def _shown(self, instants: Iterable[int | None]) -> list[datetime]:
        return [local(at, rule.zone) for at, rule in zip(instants, self.rules, strict=True) if at is not None]
