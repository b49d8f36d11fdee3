"""Reading a connection's `closed` and `bandwidth`."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ferrybus.config.sections.schedules import ScheduleReader
from ferrybus.foundation.errors import Position, Problem
from ferrybus.foundation.settings import Size
from ferrybus.foundation.yaml_file import Items, Section
from ferrybus.routines.schedules.closed_times import ClosedSettings, ClosedTimes, Window

_LEAST = 1000


def _in_bytes(value: object) -> object:
    """Links are sold in bits and files are counted in bytes, and a mix-up is wrong by eight times."""
    if not isinstance(value, str):
        return value
    size = re.sub(r"(?i)\s*/\s*s(ec|econd)?$", "", value.strip())
    if bits := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kKmMgG])(?:(?i:bits?)|bps)", size):
        return round(float(bits[1]) * 1000 ** (1 + "kmg".index(bits[2].lower())) / 8)
    if unclear := re.fullmatch(r"([\d.]+) ?([KMG])b", size):
        number, prefix = unclear.groups()
        raise ValueError(f"write {number}{prefix}B for bytes a second, or {number}{prefix}bit for bits.")
    return size


def _usable(rate: int) -> int:
    if rate < _LEAST:
        raise ValueError("write at least 1KB a second, such as 5MB. For no limit, remove this.")
    return rate


Rate = Annotated[Size, BeforeValidator(_in_bytes), AfterValidator(_usable)]
"""Bytes a second."""


class ClosedReader(ScheduleReader):
    def __init__(self, folder: Path, problems: list[Problem], calendars: Section) -> None:
        super().__init__(folder, [], calendars)  # their own mistakes are reported with the schedules
        self._problems = problems

    def closed_times(self, connection: str, section: Section) -> ClosedTimes | None:
        """None if there are none, or if they have a mistake."""
        node = section["closed"]
        nodes = (
            zip(node, node.positions, strict=True)
            if isinstance(node, Items)
            else [(node, section.where("closed"))]
        )
        windows = [self._window(each, where) for each, where in nodes]
        return (
            ClosedTimes(connection, [each for each in windows if each]) if windows and all(windows) else None
        )

    def _window(self, node: Any, position: Position) -> Window | None:
        section = self._mapping(
            node, position, "closed: each window", "{weekdays: sun, between: 01:00-05:00}"
        )
        if section is None or not (settings := self._validate(ClosedSettings, section)):
            return None
        window = self._built(section, lambda: Window.of(settings, self.calendars))
        if window and not window.days.exist():
            self._complain(
                position, "closed: there is no such day. A day must pass all the keys, so remove one."
            )
            return None
        return window
