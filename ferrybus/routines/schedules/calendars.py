"""Dates on which nothing is due."""

from collections.abc import Container, Sequence
from datetime import date
from functools import cache

from ferrybus.foundation.errors import suggest
from ferrybus.routines.schedules.notation import Period

TARGET = "TARGET"


class Calendar:
    """Shown and compared by name only, so that a schedule stays the same when its calendar is edited."""

    def __init__(self, name: str, holidays: Sequence[Container[date]], periods: Sequence[Period]) -> None:
        self.name = name
        self._holidays = holidays
        self._dates = {each.first for each in periods if each.first == each.last}
        self._periods = [each for each in periods if each.first != each.last]

    def __repr__(self) -> str:
        return self.name

    def includes(self, day: date) -> bool:
        return (
            (day.year, day.month, day.day) in self._dates
            or (0, day.month, day.day) in self._dates
            or any(each.includes(day) for each in self._periods)
            or any(day in each for each in self._holidays)
        )


@cache
def holidays_of(place: str, subdivision: str | None = None) -> Container[date]:
    """`place` is a country's code or name, a code such as DE-BY, or TARGET."""
    import holidays
    from holidays.registry import COUNTRIES

    wanted = place.strip().upper()
    if wanted in (TARGET, "TARGET2", "T2", "ECB"):
        if subdivision:
            raise ValueError(f"{TARGET} has no subdivisions. Remove '{subdivision}'.")
        return holidays.financial_holidays("ECB")
    if wanted[2:3] == "-" and not subdivision:
        return holidays_of(wanted[:2], wanted[3:])
    codes = {name.upper(): names[1] for names in COUNTRIES.values() for name in names}
    if not (code := codes.get(wanted.replace(" ", ""))):
        raise ValueError(f"'{place}' is not a known country. Write a code such as FI or DE-BY, or {TARGET}.")
    country = holidays.country_holidays(code)
    if not subdivision:
        return country
    known = {name.casefold(): name for name in (*country.subdivisions, *country.subdivisions_aliases)}
    if not (name := known.get(subdivision.casefold().removeprefix(f"{code.lower()}-"))):
        raise ValueError(
            f"{code} has no subdivision '{subdivision}'. {suggest(subdivision, country.subdivisions)}"
        )
    return holidays.country_holidays(code, subdiv=name)
