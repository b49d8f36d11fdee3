"""What reading any section of the configuration needs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ferrybus.foundation.errors import Position, Problem, closest
from ferrybus.foundation.plugins import P, PluginError, Registry
from ferrybus.foundation.references import StandIn, Unresolved
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.validation import S, unknown_key, validate
from ferrybus.foundation.yaml_file import Section
from ferrybus.transfer.settings import check_identifier


def misspelling(wanted: str, section: Section) -> str | None:
    return next((key for key in section if closest(key.lower(), [wanted], 0.75)), None)


class SectionReader:
    """A mistake goes into `problems`, and what has one reads as None."""

    def __init__(self, folder: Path, problems: list[Problem]) -> None:
        self._folder = folder
        self._problems = problems

    def _collect(self, collected: Section, section: Section | None, if_twice: str = "Rename one.") -> None:
        for name, node in (section or {}).items():
            assert section
            if name in collected:
                self._complain(
                    section.where(name), f"'{name}' is also defined at {collected.where(name)}. {if_twice}"
                )
                continue
            try:
                collected.put(check_identifier(name), node, section.where(name))
            except ValueError as error:
                self._complain(section.where(name), f"'{name}' cannot be a name: {error}")

    def _plugin(
        self, registry: Registry[P], section: Section, other_keys: list[str]
    ) -> tuple[type[P], Settings] | None:
        if "type" not in section:
            self._explain_missing_type(registry, section, may_connect="connection" in other_keys)
            return None
        name = self._text(section, "type")
        if name is None:
            return None
        try:
            plugin = registry.load(name, self._folder)
            model = plugin.settings_model()
        except PluginError as error:
            self._complain(section.where("type"), str(error))
            return None
        settings = self._validate(model, section.split({"type"})[1], ["type", *other_keys])
        return None if settings is None else (plugin, settings)

    def _explain_missing_type(self, registry: Registry[P], section: Section, *, may_connect: bool) -> None:
        for wanted in ["type", "connection"] if may_connect else ["type"]:
            if key := misspelling(wanted, section):
                self._complain(section.where(key), unknown_key(key, [wanted]))
                return
        if not section.mentions("type"):
            alternative = ", or name a 'connection'" if may_connect else ""
            choices = ", ".join(registry.built_in)
            self._complain(section.position, f"'type' is missing. Add one of {choices}{alternative}.")

    def _validate(self, model: type[S], section: Section, other_keys: Iterable[str] = ()) -> S | None:
        return validate(model, section, self._folder, self._problems, other_keys=other_keys)

    def _text(self, section: Section, key: str) -> str | None:
        value = section[key]
        if isinstance(value, str) and not isinstance(value, StandIn):
            return str(value)
        self._complain(
            section.where(key),
            f"{key}: {value.reason if isinstance(value, Unresolved | StandIn) else 'must be a name.'}",
        )
        return None

    def _as_section(self, node: Any, position: Position, what: str) -> Section | None:
        if isinstance(node, Section):
            return node
        self._complain(
            position, f"{what} must be a mapping: 'key: value' lines, with a space after each colon."
        )
        return None

    def _complain(self, position: Position, message: str) -> None:
        self._problems.append(Problem(position, message))
