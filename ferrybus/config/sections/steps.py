"""Reading the `steps` of a transfer or of a route, with the connection data that they use."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from ferrybus.config.files import texts_in
from ferrybus.config.model import StepConfig
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.reader import SectionReader
from ferrybus.foundation.connection_data import ConnectionData, fill
from ferrybus.foundation.errors import Problem, describe, suggest
from ferrybus.foundation.plugins import PluginError
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import keys_of
from ferrybus.foundation.yaml_file import Items, Section
from ferrybus.processing_steps import STEPS


class StepSettings(Settings):
    in_tests: Literal["run", "skip"] | None = None
    """Whether `ferrybus test` runs this step. A `command` must say, and so must a plug-in that does not itself."""


class Sides(NamedTuple):
    """As they are written."""

    source: object
    destination: object
    of_route: bool = False  # then a step can run for each member of the destination's group


class StepReader(SectionReader):
    def __init__(
        self,
        folder: Path,
        problems: list[Problem],
        known: Collection[str],
        groups: Mapping[str, GroupSettings | None],
        points: Mapping[str, ConnectionData | None],
        *,
        saw_every_name: bool,
    ) -> None:
        """`known` names every connection, and `points` has the data of those that are sound."""
        super().__init__(folder, problems)
        self._known, self._groups, self._points = known, groups, points
        self._saw_every_name = saw_every_name

    def read(self, parts: Section, sides: Sides) -> list[StepConfig] | None:
        """`parts` is a transfer or a route."""
        items = parts.get("steps", Items())
        if not isinstance(items, Items):
            self._complain(parts.where("steps"), "steps: must be a list. Start each step with '- '.")
            return None
        built: list[StepConfig | None] = []
        for item, position in zip(items, items.positions, strict=True):
            section = self._as_section(item, position, "a step, such as '- {type: passthrough}',")
            if section is None:
                built.append(None)
            elif any("{CP:" in str(getattr(text, "written", text)) for _, text in texts_in(section)):
                built += self._steps_with_data(section, sides)
            else:
                built.append(self._step(section))
        return [each for each in built if each] if all(built) else None

    def _step(self, section: Section, member: str = "") -> StepConfig | None:
        shared, own = section.split({"in_tests"})
        general = self._validate(StepSettings, shared) if shared else None
        if (loaded := self._plugin(STEPS, own, ["in_tests"])) is None:
            return None
        try:
            step = loaded[0](loaded[1])
        except Exception as error:
            self._complain(section.position, f"cannot set up this step: {describe(error)}")
            return None
        if general and (step.in_tests, general.in_tests) == ("skip", "run"):
            self._complain(
                section.where("in_tests"), "in_tests: this type of step cannot run in a test. Remove this."
            )
        elif general:
            step.in_tests = general.in_tests
        return StepConfig(str(section["type"]), step, section, member)

    def _steps_with_data(self, section: Section, sides: Sides) -> Iterator[StepConfig | None]:
        """One for each member of the group that it reads, or else just one."""
        if (name := self._data_for_step(section, sides)) is None:
            yield None
            return
        with suppress(PluginError):  # reported with the step's other mistakes
            model = STEPS.load(str(section.get("type")), self._folder).settings_model()
            section = section if "connection" in keys_of(model) else section.split({"connection"})[1]
        group = self._groups.get(name)
        for point in group.members if group else [name]:
            filled = (
                fill(section, point, self._points[point], self._problems) if point in self._points else None
            )
            step = filled and self._step(filled, point if group else "")
            yield step or None
            if filled and not step:
                return  # the other members would most likely repeat the mistake

    def _data_for_step(self, step: Section, sides: Sides) -> str | None:
        """The connection, or the group, that `{CP:xpath}` reads. None after a mistake."""
        source, destination = _connection_of(sides.source), _connection_of(sides.destination)
        known, position = self._known, step.where("connection")
        if "connection" in step:
            if (name := self._text(step, "connection")) is None:
                return None
            names = [name]
        elif source in self._groups:
            names = [source]
        else:
            names = [each for each in dict.fromkeys((source, destination)) if self._may_have_data(each)]
        if destination in names and destination in self._groups and not sides.of_route:
            problem = (
                f"a step cannot read the data of the group '{destination}': steps run once, before the file is "
                "sent to the members. Put the step and the destination in one of 'routes', or name another "
                "'connection' in the step."
            )
        elif len(names) > 1:
            problem = (
                f"{{CP:...}} could read '{source}' or '{destination}'. Name one as the step's 'connection'."
            )
        elif not names:
            problem = "{CP:...} finds no data on either side. Name a 'connection' with data in the step."
        elif names[0] in self._groups and names[0] not in (source, destination):
            whose = "this route's destination or the" if sides.of_route else "this transfer's"
            problem = f"connection: the group '{names[0]}' is not {whose} source. Name one connection."
        elif names[0] not in known and names[0] not in self._groups and self._saw_every_name:
            problem = f"there is no connection '{names[0]}'. {suggest(names[0], known)}"
        else:
            return names[0]
        self._complain(position, problem)
        return None

    def _may_have_data(self, name: str) -> bool:
        """So may one that has a mistake of its own."""
        group = self._groups.get(name)
        return bool(name) and any(
            self._points.get(each, True) for each in (group.members if group else [name])
        )


def _connection_of(side: object) -> str:
    name = side.get("connection") if isinstance(side, Section) else None
    return name if isinstance(name, str) else ""
