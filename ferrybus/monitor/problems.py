"""When a known problem is worth another mail. Times are seconds since 1970, and nothing here does I/O."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

_GROWTH = 4
_LONGEST_PAUSE = 86400.0
_CAUSES_KEPT = 256
# Causes that quote a file's content are all new. After this many mails, new ones slow down like reminders.
_PROMPT_ALERTS = 3
_BEGAN_TO_FAIL = "failing"  # stands in for a cause


@dataclass(frozen=True)
class Condition:
    """How a transfer or a routine is now."""

    faults: Mapping[str, int] = field(default_factory=dict)  # files `in_doubt`, `held` and `failed`
    error: str | None = None  # of the whole
    running: bool = False  # then there may be more than its ledger says yet

    @property
    def is_faulty(self) -> bool:
        return bool(self.faults or self.error)


@dataclass
class Problem:
    """What a monitor knows of one transfer, routine, addin or input that has been in trouble."""

    kind: str
    id: str
    name: str
    since: float
    causes: list[str] = field(default_factory=list)  # that have been mailed
    new_causes: list[str] = field(default_factory=list)
    has_repeats: bool = False  # that have not been mailed
    mailed_at: float = 0
    alerts: int = 0
    reminders: int = 0
    recoveries: int = 0
    failing: bool = False  # a notice of recovery is owed
    clean_since: float | None = None

    @property
    def holds_events(self) -> bool:
        return self.has_repeats or bool(self.new_causes)

    def see(self, cause: str | None, now: float) -> None:
        self.clean_since = None
        if self.recoveries and not (self.failing or self.causes or self.holds_events):
            self.since = now
        if cause is None or cause in self.new_causes:
            return
        if cause in self.causes or len(self.causes) + len(self.new_causes) >= _CAUSES_KEPT:
            self.has_repeats = True
        else:
            self.new_causes.append(cause)

    def observe(self, condition: Condition, now: float, *, saw_error: bool) -> None:
        if condition.is_faulty or (condition.running and saw_error):
            if self.has_repeats and not self.failing:  # the last mail said that nothing was failing
                self.new_causes.append(_BEGAN_TO_FAIL)
            self.failing, self.clean_since = True, None
        elif self.failing and not condition.running and self.clean_since is None:
            self.clean_since = now

    def due_at(self, first_pause: float) -> float:
        """When what it holds must go."""
        pauses = [nth_pause(first_pause, self.reminders)] if self.has_repeats else []
        if self.new_causes:
            pauses.append(nth_pause(first_pause, self.alerts - _PROMPT_ALERTS))
        return self.mailed_at + min(pauses, default=math.inf)

    def has_recovered(self, first_pause: float, now: float) -> bool:
        """One that comes and goes must stay well for longer each time, or each turn would be a mail."""
        settling = nth_pause(first_pause, self.recoveries - 1)
        return self.clean_since is not None and now >= self.clean_since + settling

    def is_over(self, first_pause: float, now: float) -> bool:
        quiet = now >= self.mailed_at + nth_pause(first_pause, self.reminders + 1) + first_pause
        return quiet and not (self.failing or self.holds_events)

    def note_mail(self, first_pause: float, now: float) -> None:
        """Any mail takes along all that is held."""
        if self.has_recovered(first_pause, now):
            self.causes, self.alerts, self.reminders = [], 0, 0
            self.failing, self.clean_since, self.recoveries = False, None, self.recoveries + 1
        elif self.new_causes:
            self.causes, self.alerts = self.causes + self.new_causes, self.alerts + 1
        elif now >= self.due_at(first_pause):
            self.reminders, self.alerts = self.reminders + 1, 0
        elif self.mailed_at and not self.has_repeats:
            return
        self.new_causes, self.has_repeats, self.mailed_at = [], False, now


def nth_pause(first: float, number: int) -> float:
    return 0 if number < 0 else min(first * float(_GROWTH ** min(number, 20)), max(first, _LONGEST_PAUSE))
