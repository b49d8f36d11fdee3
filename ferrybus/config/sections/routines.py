"""Reading the section `routines`, and what makes each transfer a routine of one task."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from ferrybus.config.model import TransferConfig
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.reader import SectionReader, misspelling
from ferrybus.config.sections.schedules import ScheduleReader
from ferrybus.foundation.connection_data import ConnectionData, fill
from ferrybus.foundation.errors import Problem, describe, suggest
from ferrybus.foundation.secrets import CONNECTION
from ferrybus.foundation.validation import keys_of
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines.deadlines import Expectation
from ferrybus.routines.definition import (
    MOST_TASKS,
    NeedsSettings,
    Node,
    Routine,
    RoutineSettings,
    TaskSettings,
)
from ferrybus.routines.schedules import Schedule
from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.routines.tasks import TASKS, Task
from ferrybus.routines.tasks.transfer import TransferTask, TransferTaskSettings

_PARTS = frozenset({"schedule", "tasks"})


@dataclass
class Routines:
    """What has been read so far."""

    routines: dict[str, Routine] = field(default_factory=dict)
    expectations: dict[str, Expectation] = field(default_factory=dict)
    task_sections: dict[tuple[str, str], Section] = field(default_factory=dict)
    calendars: Mapping[str, Calendar] = field(default_factory=dict)


class RoutineReader(SectionReader):
    def __init__(
        self,
        folder: Path,
        problems: list[Problem],
        named: Mapping[str, Section],
        points: Mapping[str, ConnectionData | None],
        groups: Mapping[str, GroupSettings | None],
    ) -> None:
        super().__init__(folder, problems)
        self._named, self._points, self._groups = named, points, groups
        self._schedules = ScheduleReader(folder, problems, named["calendars"])
        self._found = Routines(calendars=self._schedules.calendars)
        self._needs_of_transfers: dict[str, frozenset[str]] = {}

    def read(self, transfers: Mapping[str, TransferConfig]) -> Routines:
        for name, node in self._named["transfers"].items():
            if isinstance(node, Section):
                self._transfer(name, node, transfers.get(name))
        for name, node in self._named["routines"].items():
            position = self._named["routines"].where(name)
            if name in self._named["transfers"]:
                other = self._named["transfers"].where(name)
                self._complain(position, f"'{name}' is also a transfer, at {other}. Rename one.")
            elif (section := self._as_section(node, position, name)) is not None:
                self._routine(name, section)
        return self._found

    def _require_calendar(self, name: str | None, section: Section) -> None:
        if name is not None and name not in (known := self._found.calendars):
            advice = suggest(name, known) if known else f"Add 'calendars: {{{name}: {{country: CODE}}}}'."
            self._complain(section.where("calendar"), f"there is no calendar '{name}'. {advice}")

    def _schedule(self, section: Section, zone: str | None) -> Schedule | None:
        if "schedule" not in section:
            return None
        return self._schedules.schedule(section["schedule"], section.where("schedule"), zone)

    def _transfer(self, name: str, section: Section, transfer: TransferConfig | None) -> None:
        zone = transfer.settings.timezone if transfer else None
        schedule = self._schedule(section, zone)
        placing = self._validate(NeedsSettings, section.split({"needs"})[0]) if "needs" in section else None
        needs = self._needs_of_transfers[name] = frozenset(placing.needs if placing else ())
        if "expect" in section:
            wanted = self._schedules.expectation(section["expect"], section.where("expect"), schedule, zone)
            if wanted and transfer:
                self._found.expectations[name] = wanted
                for route in (each for each in wanted.routes if each not in transfer.routes):
                    advice = "Remove this." if "" in transfer.routes else suggest(route, transfer.routes)
                    self._complain(
                        section["expect"].where("routes"), f"there is no route '{route}'. {advice}"
                    )
        if transfer is None:
            return
        self._require_calendar(transfer.settings.calendar, section)
        if schedule and transfer.settings.continuous:
            self._complain(section.where("schedule"), "a continuous transfer needs no schedule. Remove one.")
        task = TransferTask(TransferTaskSettings.model_construct(transfer=name))
        node = Node(name, "transfer", TaskSettings.model_construct(), {"": task}, needs=needs)
        settings = RoutineSettings.model_construct(timezone=zone)
        if not transfer.settings.enabled:  # they have been checked all the same
            schedule = None
            self._found.expectations.pop(name, None)
        self._found.routines[name] = Routine(name, settings, {name: node}, schedule, is_transfer=True)

    def _routine(self, name: str, section: Section) -> None:
        parts, rest = section.split(_PARTS)
        settings = self._validate(RoutineSettings, rest, sorted(_PARTS))
        schedule = self._schedule(parts, settings.timezone if settings else None)
        self._require_calendar(settings.calendar if settings else None, section)
        written = Section(section.position)
        if isinstance(parts.get("tasks"), list):
            self._complain(
                parts.where("tasks"), "tasks: give each a name, as in 'send: {type: ...}', without '- '."
            )
        elif parts.get("tasks"):
            self._collect(written, self._as_section(parts["tasks"], parts.where("tasks"), "tasks"))
        elif "tasks" in parts or not (parts.mentions("tasks") or misspelling("tasks", rest)):
            self._complain(section.position, "'tasks' is missing. Add it, with a name and a 'type' for each.")
        if len(written) > MOST_TASKS:
            self._complain(
                parts.where("tasks"), f"a routine holds at most {MOST_TASKS:,} tasks. Split this one."
            )
            return
        read = (self._node(name, task, node, written) for task, node in written.items())
        nodes = {node.name: node for node in read if node}
        try:
            TopologicalSorter({task: node.settings.after for task, node in nodes.items()}).prepare()
        except CycleError as error:
            circle = error.args[1]
            self._complain(
                written.where(circle[0]), f"{' -> '.join(circle)} wait for each other. Remove one 'after'."
            )
            return
        if settings and nodes and len(nodes) == len(written):
            nodes = {task: self._with_needs(node, settings) for task, node in nodes.items()}
            self._found.routines[name] = Routine(name, settings, nodes, schedule)

    def _with_needs(self, node: Node, routine: RoutineSettings) -> Node:
        used = (each for task in node.instances.values() for each in task.references())
        inherited = (
            self._needs_of_transfers.get(each.name, ()) for each in used if each.section == "transfers"
        )
        return replace(node, needs=frozenset(node.settings.needs).union(routine.needs, *inherited))

    def _node(self, routine: str, name: str, written: Any, siblings: Section) -> Node | None:
        section = self._as_section(written, siblings.where(name), name)
        if section is None:
            return None
        shared, own = section.split(set(keys_of(TaskSettings)))
        if (settings := self._validate(TaskSettings, shared)) is None:
            return None
        strangers = [each for each in settings.after if each not in siblings]
        for each in strangers:
            advice = suggest(each, set(siblings) - {name})
            self._complain(section["after"].where(each), f"there is no task '{each}' in {routine}. {advice}")
        point = settings.connection
        if point and own.get("type") == "transfer":
            self._complain(
                section.where("connection"), "a transfer names its connections itself. Move this into it."
            )
            return None
        if point and point not in self._groups and point not in self._named["connections"]:
            advice = suggest(point, [*self._named["connections"], *self._groups])
            self._complain(section.where("connection"), f"there is no connection '{point}'. {advice}")
        group = self._groups.get(point or "")
        points = {member: member for member in group.members} if group else {"": point}
        read = {member: self._instance(own, connection) for member, connection in points.items()}
        instances = {member: task for member, task in read.items() if task}
        if strangers or len(instances) < len(points):
            return None
        self._found.task_sections[routine, name] = section
        return Node(name, str(own["type"]), settings, instances, group.parallel if group else 1)

    def _instance(self, section: Section, connection: str | None) -> Task | None:
        if connection:
            if connection not in self._points:  # its own mistake has been reported
                return None
            filled = fill(section, connection, self._points[connection], self._problems, as_is=True)
            if filled is None:
                return None
            section = filled
        outside = CONNECTION.set(connection or "")
        loaded = self._plugin(TASKS, section, [key for key in keys_of(TaskSettings) if key != "connection"])
        CONNECTION.reset(outside)
        try:
            return loaded[0](loaded[1]) if loaded else None
        except Exception as error:
            self._complain(section.position, f"cannot set up this task: {describe(error)}")
            return None
