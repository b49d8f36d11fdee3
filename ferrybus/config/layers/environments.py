"""Reading `environments`: which there are, which is chosen, and what each lays over the rest."""

from pathlib import Path

from ferrybus.config.layers.merging import Overlay, merged
from ferrybus.config.sections.reader import SectionReader
from ferrybus.foundation.environment import VARIABLE, is_live
from ferrybus.foundation.errors import ConfigError, Position, Problem, UsageError, suggest
from ferrybus.foundation.settings import OneOrMany, Settings
from ferrybus.foundation.validation import drop_empty_values, unknown_key
from ferrybus.foundation.yaml_file import Section, shown_path

KEY = "environments"
_TWICE = "Put both in one place."


class EnvironmentSettings(Settings):
    shares: OneOrMany[str] = []  # noqa: RUF012
    """The connections, transfers and other items that may use the same place as in another environment."""


class EnvironmentReader(SectionReader):
    """The main file names the environments, so a command that needs only the log reads no other file."""

    def __init__(
        self, main: Path, problems: list[Problem], chosen: str | None, kinds: list[str], top_keys: list[str]
    ) -> None:
        super().__init__(main.parent, problems)
        self._main, self._chosen, self._kinds, self._top_keys = main, chosen, kinds, top_keys
        self.overlays: dict[str, Overlay] = {}
        self.base = Section(Position(shown_path(main), 1))  # the main file's own values of `top_keys`

    def take_main(self, top: Section) -> Section:
        """Returns the rest of the file, under the chosen environment's state, log and other single settings."""
        own, top = top.split({KEY})
        known = len(self._problems)
        self._collect(declared := Section(own.where(KEY)), self._written(own))
        for name, node in declared.items():
            self.overlays[name] = Overlay(name, Section(declared.where(name)))
            self._take(self.overlays[name], node, declared.where(name), is_main=True)
        if len(self._problems) > known:  # with a misspelt `log`, a command would go on with the one below
            raise ConfigError(self._problems)
        self.base, _ = top.split(set(self._top_keys))
        return merged(top, overlay.top) if (overlay := self.chosen()) else top

    def take_included(self, top: Section) -> Section:
        own, top = top.split({KEY})
        written = self._written(own)
        for name, node in written.items():
            if name in self.overlays:
                self._take(self.overlays[name], node, written.where(name), is_main=False)
            else:
                advice = (
                    suggest(name, self.overlays) if self.overlays else f"Add '{KEY}: {{{name}: {{}}}}' there."
                )
                self._complain(written.where(name), f"the main file has no environment '{name}'. {advice}")
        return top

    def chosen(self) -> Overlay | None:
        file, names = shown_path(self._main), ", ".join(self.overlays)
        if self._chosen is None and self.overlays:
            raise UsageError(f"{file} has environments. Name one with --env or ${VARIABLE}: {names}.")
        if self._chosen is not None and self._chosen not in self.overlays:
            advice = (
                suggest(self._chosen, self.overlays)
                if names
                else "It has none. Check that it is the right file."
            )
            raise UsageError(f"{file} has no environment '{self._chosen}' (--env or ${VARIABLE}). {advice}")
        return self.overlays.get(self._chosen or "")

    def _written(self, own: Section) -> Section:
        section = self._as_section(own[KEY], own.where(KEY), KEY) if own.get(KEY) else None
        return Section(own.position) if section is None else section

    def _take(self, overlay: Overlay, node: object, position: Position, *, is_main: bool) -> None:
        known = len(self._problems)
        self._add(overlay, node, position, is_main=is_main)
        if is_live(self._chosen or "") and overlay.name != self._chosen:
            overlay.problems += self._problems[known:]
            del self._problems[known:]

    def _add(self, overlay: Overlay, node: object, position: Position, *, is_main: bool) -> None:
        section = self._as_section(node, position, f"the environment '{overlay.name}'") if node else None
        if section is None:
            return
        drop_empty_values(section, self._problems, frozenset({"steps", *self._kinds}), keep_null=True)
        for key, value in section.items():
            where = section.where(key)
            if key == "shares":
                settings = self._validate(EnvironmentSettings, section.split({key})[0])
                overlay.shares |= dict.fromkeys(settings.shares if settings else (), where)
            elif key in self._top_keys and is_main:
                overlay.top.put(key, value, where)
            elif key in self._top_keys:
                self._complain(where, f"'{key}' belongs in the main file. Move it there.")
            elif key == "smtp":  # it is its own only item
                self._collect(overlay.items.setdefault(key, Section(where)), section.split({key})[0], _TWICE)
            elif key in self._kinds:
                items = overlay.items.setdefault(key, Section(where))
                self._collect(items, self._as_section(value, where, key), _TWICE)
            elif key == "include":
                self._complain(
                    where, "every environment reads the same files. Move 'include' to the top level."
                )
            else:
                self._complain(where, unknown_key(key, [*self._kinds, *self._top_keys, "shares"]))
