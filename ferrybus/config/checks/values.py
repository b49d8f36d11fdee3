"""Values that a transfer uses, and that no step before that place extracts."""

from collections.abc import Collection, Iterator, Sequence

from ferrybus.config.model import RouteConfig, StepConfig
from ferrybus.foundation.errors import Position, closest
from ferrybus.foundation.macros import values_in
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import find_values, locate
from ferrybus.foundation.yaml_file import Section
from ferrybus.processing_steps.approve import Approve
from ferrybus.transfer.settings import SourceSettings

Misfits = Iterator[tuple[Position, str]]


def unknown_values(
    source: SourceSettings, section: Section, steps: Sequence[StepConfig], routes: Collection[RouteConfig]
) -> Misfits:
    """`section` is that of the source."""
    for_files = source.batch.steps_before([each.type for each in steps]) if source.batch else len(steps)
    of_files = KnownValues()
    yield from of_files.through(steps[:for_files])
    yield from of_files.used_in(source, section)
    shared = KnownValues(lost=of_files.names) if source.batch else of_files
    yield from shared.through(steps[for_files:])
    for each in routes:
        for name in (each.route.condition and each.route.condition.value) or ():
            yield from shared.require(name, *locate(each.section, ("when", "value")))
        own = KnownValues(shared.names, shared.lost)
        yield from own.through(each.steps)
        for endpoint, settings in each.destinations.values():
            yield from own.used_in(settings, each.section["destination"])
            if endpoint.without_folders:
                yield from own.used_in(endpoint.settings, endpoint.section)


def values_after(source: SourceSettings, steps: Sequence[StepConfig]) -> "KnownValues":
    """Those that reach the routes."""
    lost = source.batch.steps_before([each.type for each in steps]) if source.batch else 0
    before, after = (
        {name for each in part for name in each.step.value_names} for part in (steps[:lost], steps[lost:])
    )
    return KnownValues(after, before)


class KnownValues:
    def __init__(
        self, names: Collection[str] = (), lost: Collection[str] = (), step: str = "earlier step"
    ) -> None:
        self._step = step
        self.names = set(names)
        self.lost = lost  # when the files were packed into one

    def through(self, steps: Sequence[StepConfig]) -> Misfits:
        for each in steps:
            yield from self.used_in(each.step.settings, each.section)
            when = each.step.settings.when if isinstance(each.step, Approve) else None
            for name in (when and when.value) or ():
                yield from self.require(name, *locate(each.section, ("when", "value")))
            self.names.update(each.step.value_names)

    def used_in(self, settings: Settings, section: Section) -> Misfits:
        for location, text in find_values(str, settings):
            for name in values_in(text):
                yield from self.require(name, *locate(section, location))

    def require(self, name: str, position: Position, key: str) -> Misfits:
        if name in self.names:
            return
        if name in self.lost:
            yield (
                position,
                f"{key}: a batch's archive has no values, as each file in it has its own. Remove this.",
            )
            return
        by_case = {each.casefold(): each for each in self.names}
        close = closest(name.casefold(), by_case)
        advice = f"Did you mean '{by_case[close]}'?" if close else "Add it to a step of the type 'extract'."
        yield position, f"{key}: no {self._step} extracts '{name}'. {advice}"
