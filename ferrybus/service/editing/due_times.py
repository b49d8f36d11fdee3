"""What a schedule means, while someone is still typing it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ferrybus.config.model import Config
from ferrybus.config.sections.schedules import ScheduleReader
from ferrybus.foundation.clock import now
from ferrybus.foundation.errors import Position, Problem
from ferrybus.foundation.yaml_file import Items, Section
from ferrybus.service.editing.drafts import as_text

_NOWHERE = Position("", 0)
_SHOWN = 5


@dataclass(frozen=True)
class DueTimes:
    meaning: str = ""
    times: list[datetime] = field(default_factory=list)
    mistakes: list[str] = field(default_factory=list)


def due_times(config: Config, written: Any, zone: str | None) -> DueTimes:
    if "${" in f"{written}{zone}":
        return DueTimes("The times depend on a ${...} reference.")
    rules = as_text(written if isinstance(written, list) else [written])
    rules = [{"timezone": zone} | each if zone and isinstance(each, dict) else each for each in rules]
    problems: list[Problem] = []
    reader = ScheduleReader(config.files[0].parent, problems, config.written["calendars"])
    if (schedule := reader.schedule(_as_read(rules), _NOWHERE, None)) is None:
        return DueTimes(mistakes=[each.message for each in problems])
    times: list[datetime] = []
    while len(times) < _SHOWN and (due := schedule.next_after(times[-1] if times else now())):
        times.append(due)
    return DueTimes(schedule.describe(), times)


def _as_read(value: Any) -> Any:
    if isinstance(value, dict):
        section = Section(_NOWHERE)
        for key, each in value.items():
            section.put(key, _as_read(each), _NOWHERE)
        return section
    if isinstance(value, list):
        items = Items()
        items.extend(map(_as_read, value))
        items.positions = [_NOWHERE] * len(value)
        return items
    return value
