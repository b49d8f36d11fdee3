"""The section `housekeeping`, as built-in routines. Like a plug-in, each one's module is found by its name."""

import asyncio
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from ferrybus.config.sections.housekeeping_settings import HousekeepingSettings
from ferrybus.config.sections.schedules import ScheduleReader
from ferrybus.foundation.errors import Position, Problem, Stopped
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import S, unknown_key
from ferrybus.foundation.waiting import wait_for_work
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines.definition import Node, Routine, RoutineSettings, TaskSettings
from ferrybus.routines.schedules import Schedule, ScheduleSettings
from ferrybus.routines.tasks.base import Task, TaskContext, TaskResult

PREFIX = "housekeeping:"  # no user's name can hold a colon


def _daily(minute: int) -> dict[str, Any]:
    return {"at": (4 * 3600 + minute * 60,)}


# The backup comes first, so that it still holds what the cleaners then delete.
_SCHEDULES = {
    "backup": _daily(10),
    "archives": _daily(20),
    "content": _daily(30),
    "audit": _daily(35),
    "log": _daily(40),
    "users": _daily(45),
    "versions": _daily(50),
    "expiry": _daily(55),
    "statistics": {"every": 15 * 60},
}


class Chore(Task):
    repeatable = True

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(settings)
        self._name = name

    async def execute(self, context: TaskContext) -> TaskResult:
        module = import_module(f"ferrybus.service.housekeeping.{self._name}")
        # Each is safe to break off at any point, so none has to look for a request to stop.
        work = asyncio.create_task(module.run(context.facilities, self.settings, context))
        try:
            await wait_for_work(work, context.cancellation.event)
            if not work.done():
                raise Stopped("stopped on request")
            result: TaskResult = work.result()
            return result
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)


def read_housekeeping(
    section: Section | None, folder: Path, problems: list[Problem], calendars: Section | None = None
) -> dict[str, Routine]:
    """A part with a mistake is left out: its defaults might delete what the user meant to keep."""
    nothing = Section(Position("", 0))
    return _Reader(folder, problems, (calendars if section else None) or nothing).read(section or nothing)


def settings_of(routines: Mapping[str, Routine], name: str, model: type[S]) -> S:
    settings = routines[PREFIX + name].nodes[name].instances[""].settings
    assert isinstance(settings, model)
    return settings


class _Reader(ScheduleReader):
    def read(self, section: Section) -> dict[str, Routine]:
        unknown = [key for key in section if key not in _SCHEDULES]
        for key in unknown:
            self._complain(section.where(key), unknown_key(key, list(_SCHEDULES)))
        routines = [self._routine(name, section) for name in _SCHEDULES]
        return {} if unknown else {each.name: each for each in routines if each}

    def _routine(self, name: str, section: Section) -> Routine | None:
        settings = HousekeepingSettings.model_fields[name].default
        schedule: Schedule | None = Schedule.of(ScheduleSettings.model_construct(**_SCHEDULES[name]))
        if name in section:
            example = '{schedule: {at: "05:00"}}; housekeeping can be tuned, but not switched off'
            if (part := self._mapping(section[name], section.where(name), name, example)) is None:
                return None
            timing, own = part.split({"schedule"})
            settings = self._validate(type(settings), own, ["schedule"])
            if timing:
                schedule = self.schedule(timing["schedule"], timing.where("schedule"), None)
        if not (settings and schedule):
            return None
        node = Node(name, "housekeeping", TaskSettings.model_construct(), {"": Chore(name, settings)})
        return Routine(
            PREFIX + name,
            RoutineSettings.model_construct(),
            {name: node},
            schedule,
            is_quiet=name == "statistics",
        )
