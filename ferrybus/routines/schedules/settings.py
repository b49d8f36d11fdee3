"""The keys of `schedule` and `calendars`."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, TypeAdapter, ValidationError, model_validator

from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.settings import Duration, OneOrMany, Settings, TimeZone
from ferrybus.routines.schedules import notation
from ferrybus.routines.schedules.calendars import holidays_of
from ferrybus.routines.schedules.cron import Cron, read_cron
from ferrybus.routines.schedules.notation import DAY, Date, Period

EARLIEST, LATEST = Date(1970, 1, 1), Date(2999, 12, 31)


def typed(read: Callable[[Any], object], shape: object = str | list[str]) -> PlainValidator:
    return PlainValidator(read, json_schema_input_type=shape)


def _interval(seconds: float) -> float:
    if seconds < 1 or seconds % 1:
        raise ValueError("write whole seconds, 1s or more. To send files at once, use 'continuous: true'.")
    if seconds > DAY and seconds % DAY:
        raise ValueError("an interval longer than a day must be whole days, such as 2d.")
    return seconds


def _catch_up(value: object) -> bool | float:
    text = notation.words(value)
    if text in ("true", "yes", "on", "false", "no", "off"):
        return text in ("true", "yes", "on")
    try:
        return TypeAdapter[float](Duration).validate_python(value)
    except ValidationError:
        raise ValueError("write true, false, or a duration such as 2h.") from None


_NUMBERS = str | int | list[str | int]
TimesOfDay = Annotated[tuple[int, ...], typed(notation.times_of_day)]


class DaySettings(Settings):
    """The keys that choose days. A day must pass all that are given."""

    weekdays: Annotated[frozenset[int] | None, typed(notation.weekdays)] = None
    """Names or ranges, such as `[mon, wed]` or `mon-fri`. Default: all."""
    days: Annotated[frozenset[int | str] | None, typed(notation.days_of_month, _NUMBERS)] = None
    """Days of the month: 1 to 31, ranges, `last`, `first working day` or `last working day`.
    A month that lacks the day is passed over."""
    months: Annotated[frozenset[int] | None, typed(notation.months, _NUMBERS)] = None
    """Names, numbers or ranges, such as `[jan, jul]` or `nov-feb`. Default: all."""
    first: Annotated[Date | None, typed(notation.one_date, str)] = Field(None, alias="from")
    """The first day: a date such as `2027-11-01`, or `1 Nov` for every year."""
    until: Annotated[Date | None, typed(notation.one_date, str)] = None
    """The last day, which is included. A yearly season may run over the new year."""
    excepted: OneOrMany[str] | None = Field(None, alias="except")
    """Names of calendars, or dates, on which nothing is due."""
    timezone: TimeZone | None = None
    """Such as Europe/Helsinki. Default: that of the transfer or routine, else this machine's."""

    @property
    def season(self) -> Period | None:
        if not (self.first or self.until):
            return None
        return notation.period(self.first or EARLIEST, self.until or LATEST)

    @model_validator(mode="after")
    def _check_season(self) -> Self:
        if self.first and self.until:
            try:
                notation.period(self.first, self.until)
            except ValueError as error:
                raise SettingError("until", str(error)) from None
        elif (given := self.first or self.until) and not given.year:
            key, other = ("from", "until") if self.first else ("until", "from")
            raise SettingError(
                key, f"a yearly season needs both ends. Add '{other}', or give {given} a year."
            )
        return self


class ScheduleSettings(DaySettings):
    at: TimesOfDay | None = None
    """Times of day, such as `06:30` or `["06:30", "18:00"]`."""
    every: Annotated[Duration, AfterValidator(_interval)] | None = None
    """An interval, from 1s. Whole days can be combined with `at`, and count from the date in `from`."""
    between: Annotated[tuple[int, int] | None, typed(notation.window)] = None
    """A daily window for `every`, such as `08:00-17:00`. It includes both ends, and may cross midnight."""
    cron: Annotated[Cron | None, typed(lambda value: read_cron(notation.words(value)), str)] = None
    """Five fields: minute, hour, day of month, month and weekday, where Sunday is 0 or 7."""
    catch_up: Annotated[bool | float, typed(_catch_up, bool | str)] = True
    """Whether to run once for times missed while the service was down, or how late that may be, such as `2h`."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.cron:
            for key in ("at", "every", "between", "weekdays", "days", "months"):
                if getattr(self, key):
                    raise SettingError(key, "'cron' already says this. Remove one, or list two rules.")
        elif self.between and not (self.every and self.every < DAY):
            raise SettingError("between", "a window needs an interval of less than a day. Add 'every: 15m'.")
        elif not (self.at or self.every):
            raise ValueError("this schedule has no time. Add 'at', 'every' or 'cron'.")
        elif self.at and self.every and self.every < DAY:
            raise SettingError(
                "at", "'every' already gives the times. To set its start and end, use 'between'."
            )
        return self


class CalendarSettings(Settings):
    country: OneOrMany[str] = []  # noqa: RUF012
    """Whose public holidays count: codes such as `FI` or `DE-BY`, or `TARGET` for the euro's closing days."""
    subdivision: str | None = None
    """A state or region of the country, such as `BY`."""
    dates: Annotated[tuple[Period, ...], typed(notation.periods)] = Field([], validate_default=True)
    """Own dates: `2027-12-31`, `24 Dec` for every year, or a range such as `2027-07-05..2027-07-30`."""

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        if self.subdivision and len(self.country) != 1:
            raise SettingError(
                "subdivision", "this needs one 'country'. With several, write them like DE-BY."
            )
        for country in self.country:
            for key, subdivision in (("country", None), ("subdivision", self.subdivision)):
                try:
                    holidays_of(country, subdivision)
                except ValueError as error:
                    raise SettingError(key, str(error)) from None
        return self
