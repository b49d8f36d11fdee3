"""Reading `calendars`, and what stands under `schedule` and `expect`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ferrybus.config.sections.reader import SectionReader
from ferrybus.foundation.errors import Position, Problem, SettingError
from ferrybus.foundation.yaml_file import Items, Section
from ferrybus.routines.deadlines import Expectation, ExpectSettings
from ferrybus.routines.schedules import CalendarSettings, Schedule, ScheduleSettings
from ferrybus.routines.schedules.calendars import Calendar, holidays_of
from ferrybus.routines.schedules.rule import Rule
from ferrybus.routines.schedules.wording import describe

T = TypeVar("T")


class ScheduleReader(SectionReader):
    def __init__(self, folder: Path, problems: list[Problem], calendars: Section) -> None:
        super().__init__(folder, problems)
        self.calendars = {
            name: self._calendar(name, node, calendars.where(name)) for name, node in calendars.items()
        }

    def schedule(self, node: Any, position: Position, default_zone: str | None) -> Schedule | None:
        if node == []:
            self._complain(position, "schedule: this is empty. Give it a rule, or remove it.")
            return None
        nodes = zip(node, node.positions, strict=True) if isinstance(node, Items) else [(node, position)]
        rules = [self._rule(each, where, default_zone) for each, where in nodes]
        return Schedule([each for each in rules if each]) if all(rules) else None

    def expectation(
        self, node: Any, position: Position, schedule: Schedule | None, default_zone: str | None
    ) -> Expectation | None:
        section = self._mapping(node, position, "expect", '{by: "07:00", at_least: 1}')
        if section is None or not (settings := self._validate(ExpectSettings, section)):
            return None
        found = self._built(section, lambda: Expectation.of(settings, schedule, self.calendars, default_zone))
        if found and not any(rule.days.exist() for rule in found.deadlines.rules):
            self._no_such_day(position, "expect", found.describe())
            return None
        return found

    def _rule(self, node: Any, position: Position, default_zone: str | None) -> Rule | None:
        section = self._mapping(
            node, position, "schedule", '{at: "06:30"}, {every: 5m} or {cron: "0 2 * * *"}'
        )
        if section is None or not (settings := self._validate(ScheduleSettings, section)):
            return None
        rule = self._built(section, lambda: Rule.of(settings, self.calendars, default_zone))
        if rule and not rule.days.exist():
            self._no_such_day(position, "schedule", describe(rule))
            return None
        return rule

    def _calendar(self, name: str, node: Any, position: Position) -> Calendar:
        """An empty one after a mistake, so that its users are not blamed too."""
        section = self._mapping(node, position, name, "{country: FI, dates: [2027-12-31]}")
        if section is None or not (settings := self._validate(CalendarSettings, section)):
            return Calendar(name, (), ())
        return Calendar(
            name, [holidays_of(each, settings.subdivision) for each in settings.country], settings.dates
        )

    def _mapping(self, node: Any, position: Position, what: str, example: str) -> Section | None:
        if isinstance(node, Section):
            return node
        self._complain(position, f"{what} must be a mapping, such as {example}.")
        return None

    def _built(self, section: Section, build: Callable[[], T]) -> T | None:
        try:
            return build()
        except SettingError as error:
            self._complain(section.where(error.key), f"{error.key}: {error}")
            return None

    def _no_such_day(self, position: Position, key: str, words: str) -> None:
        advice = "A day must pass all the keys, so remove or widen one."
        self._complain(position, f"{key}: '{words}' is never due, because there is no such day. {advice}")
