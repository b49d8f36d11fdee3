"""Cron expressions. cronsim reads them; clock changes are handled as for any other rule."""

from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache

from cronsim import CronSim, CronSimError

from ferrybus.foundation import clock

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELDS = "minute (0-59), hour (0-23), day of month (1-31), month (1-12) and weekday (0-7, Sunday is 0 or 7)"


@dataclass(frozen=True)
class Cron:
    text: str
    seconds: tuple[int, ...] = field(repr=False)  # since midnight
    every_hour: bool = field(repr=False)
    is_interval: bool = field(repr=False)  # as opposed to set times of day
    _parsed: CronSim = field(repr=False, compare=False)

    def includes(self, day: date) -> bool:
        return self.has_month(day.month) and self._parsed.match_day(day)

    def has_month(self, month: int) -> bool:
        return month in self._parsed.months


@lru_cache(maxsize=1024)
def read_cron(text: str) -> Cron:
    text = _NICKNAMES.get(text, text)
    if len(text.split()) != 5:
        # Dialects with six fields disagree on where the seconds stand, and on the number of Sunday.
        raise ValueError(f"write five fields: {_FIELDS}. For seconds, use 'every' or 'at'.")
    try:
        parsed = CronSim(text.replace("?", "*"), clock.now())
    except CronSimError as error:
        raise ValueError(f"'{text}' has a {str(error).lower()}. The fields are {_FIELDS}.") from None
    seconds = sorted(hour * 3600 + minute * 60 for hour in parsed.hours for minute in parsed.minutes)
    every_hour = len(parsed.hours) == 24
    stepped = len(parsed.minutes) > 1 and any(sign in text.split()[0] for sign in "*/-")
    return Cron(text, tuple(seconds), every_hour, every_hour or stepped, parsed)
