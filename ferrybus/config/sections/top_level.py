"""Gathering the top-level keys of the main file and its includes, and reading the sections that have no reader."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.files import ConfigFiles
from ferrybus.config.home import Home
from ferrybus.config.layers.environments import EnvironmentReader
from ferrybus.config.layers.items import TEMPLATES, LayeredItems
from ferrybus.config.model import (
    AddinConfig,
    AuditConfig,
    ConsoleConfig,
    InputConfig,
    InputSettings,
    MailboxesConfig,
    RootSettings,
)
from ferrybus.config.sections.audit import AuditSettings
from ferrybus.config.sections.console import ConsoleSettings
from ferrybus.config.sections.housekeeping import read_housekeeping
from ferrybus.config.sections.inputs import INPUTS
from ferrybus.config.sections.mail import MAIL_KEYS, MailReader
from ferrybus.config.sections.mailboxes import MailboxesSettings
from ferrybus.config.sections.reader import SectionReader
from ferrybus.config.sections.service import ServiceSettings
from ferrybus.config.sections.teams import TeamSettings
from ferrybus.foundation.errors import ConfigError, Position, Problem, closest, suggest
from ferrybus.foundation.local_names import why_unspellable
from ferrybus.foundation.plugins import P, Registry
from ferrybus.foundation.settings import Settings, local_path
from ferrybus.foundation.validation import S, drop_empty_values, keys_of, locate, unknown_key
from ferrybus.foundation.yaml_file import Section, load_yaml, shown_path
from ferrybus.log_addins import ADDINS
from ferrybus.log_addins.settings import SubscriptionSettings
from ferrybus.routines.definition import Routine

_NAMED = ("connections", "groups", "transfers", "calendars", "routines", "addins", "inputs", "teams")
_SINGLE = ("service", "housekeeping", "audit", "console", "mailboxes")
HOME_KEYS = frozenset({"log", "content", "failover_after"})
_INHERITING = frozenset({"transfers", TEMPLATES})
_MAY_BE_EMPTY = frozenset({*_NAMED, TEMPLATES, *_SINGLE, "include", "steps"})


class TopLevelReader(SectionReader):
    def __init__(self, main: Path, problems: list[Problem], as_read: ConfigFiles | None = None) -> None:
        super().__init__(main.parent, problems)
        self.main = main
        self.as_read = as_read or ConfigFiles(main)
        self._single = Section(Position(shown_path(main), 1))
        self._home = self._single
        self.mail = MailReader(main)
        self.files: list[Path] = []
        self.named = {key: Section(Position(shown_path(main), 1)) for key in (*_NAMED, TEMPLATES)}
        self.environments = EnvironmentReader(
            main,
            problems,
            self.as_read.environment,
            [*self.named, *MAIL_KEYS],
            ["state", *HOME_KEYS, *_SINGLE],
        )
        self._real_paths: set[str] = set()
        self.saw_every_name = True  # else a connection that seems to be missing may not be

    def read(self) -> RootSettings:
        """All files. From here on, the named things have their templates and the environment laid in."""
        root, mail = self._read_file(self.main), self.mail
        written = self.named | {"monitors": mail.monitors, "smtp": mail.with_smtp}
        self.layered = LayeredItems(written, self.environments.chosen(), self.environments.overlays)
        found = self.layered.by_kind
        self.named = {key: found[key] for key in _NAMED}
        mail.monitors, mail.with_smtp = found["monitors"], found["smtp"]
        self._problems += self.layered.problems
        return root

    def _read_file(self, path: Path) -> RootSettings:
        self.files.append(path)
        self._real_paths.add(os.path.realpath(path))
        top = load_yaml(path, self._folder, self._problems, self.as_read.contents)
        _, top = top.split({key for key in top if key.startswith("x-")})  # room for anchors
        self.as_read.add_named_in(top)
        if path == self.main:
            self.take_home(top := self.environments.take_main(top))
        else:
            top = self.environments.take_included(top)
        mail, top = top.split(MAIL_KEYS)
        self.mail.take(mail)
        inheriting, top = top.split({key for key in _INHERITING if top.get(key)})
        drop_empty_values(inheriting, self._problems, _MAY_BE_EMPTY, keep_null=True)
        drop_empty_values(top, self._problems, _MAY_BE_EMPTY)
        named, rest = inheriting.over(top).split(set(self.named))
        for key, section in named.items():
            self._collect(self.named[key], self._as_section(section, named.where(key), key))
        for key in rest.keys() & {"state", *HOME_KEYS, *_SINGLE} if path != self.main else ():
            self._complain(rest.where(key), f"'{key}' belongs in the main file. Move it there.")
        single, rest = rest.split(set(_SINGLE))
        if path == self.main:
            self._single = single
        own, unknown = rest.split(set(keys_of(RootSettings)))
        for key in unknown:
            self.saw_every_name &= not closest(key.lower(), ["connections", "groups", "include"])
            self._complain(
                unknown.where(key),
                unknown_key(
                    key, [*self.named, "environments", *_SINGLE, *sorted(MAIL_KEYS), *keys_of(RootSettings)]
                ),
            )
        _, own = own.split(HOME_KEYS)
        state, include = own.split({"state"})  # apart, so that a wrong `state` hides no included file
        includes = self._validate(RootSettings, include)
        self.saw_every_name &= includes is not None
        for index, pattern in enumerate(includes.include if includes else ()):
            self._include(pattern, locate(include, ["include", index])[0])
        return self._validate(RootSettings, state) or RootSettings.parse({}, self._folder)

    def take_home(self, top: Section) -> None:
        self._home, _ = top.split(HOME_KEYS)

    def home(self, state: Path, connections: Mapping[str, EndpointConfig]) -> Home:
        """With a mistake in it there is no configuration at all: no command may go on with another log."""
        known = len(self._problems)
        drop_empty_values(self._home, self._problems, frozenset())
        root = self._validate(RootSettings, self._home)
        if (
            root
            and root.content is not None
            and (mistake := self._unfit_for_content(root, root.content, connections))
        ):
            self._complain(self._home.where("content"), f"content: {mistake}")
        if root is None or len(self._problems) > known:
            raise ConfigError(list(dict.fromkeys(self._problems)))
        content = connections.get(root.content or "")
        return Home(state, root.log, content, root.failover_after, self.main, self.as_read.environment)

    def _unfit_for_content(
        self, root: RootSettings, name: str, connections: Mapping[str, EndpointConfig]
    ) -> str:
        if root.log is None:
            return "this is for a log in PostgreSQL. Add 'log', or remove this."
        if name not in self.named["connections"]:
            return f"there is no connection '{name}'. {suggest(name, self.named['connections'])}"
        if name not in connections:
            return f"the connection '{name}' cannot be used as it is."
        if connections[name].without_folders or not connections[name].base:
            return f"'{name}' must be a connection to folders, with a 'path' that holds nothing else."
        if connections[name].closed_times or connections[name].bandwidth:
            return f"every transfer depends on '{name}', so it cannot have 'closed' or 'bandwidth'."
        return ""

    def service(self) -> ServiceSettings:
        section = self._single_section("service")
        return (section and self._validate(ServiceSettings, section)) or ServiceSettings.model_construct()

    def console(self) -> ConsoleConfig | None:
        if not (section := self._single_section("console")):
            return None
        settings = self._validate(ConsoleSettings, section)
        for name in settings.oidc.teams if settings and settings.oidc else ():
            if name not in (known := self.named["teams"]):
                advice = suggest(name, known) if known else f"Add 'teams: {{{name}: {{groups: [GROUP]}}}}'."
                self._complain(section["oidc"]["teams"].where(name), f"there is no team '{name}'. {advice}")
        return ConsoleConfig(settings, section) if settings else None

    def teams(self) -> dict[str, TeamSettings]:
        named, teams = self.named["teams"], {}
        for name, node in named.items():
            section = self._as_section(node, named.where(name), name)
            if section is not None and (settings := self._validate(TeamSettings, section)):
                teams[name] = settings
        return teams

    def audit(self) -> AuditConfig | None:
        if not (section := self._single_section("audit")):
            return None
        settings = self._validate(AuditSettings, section)
        return AuditConfig(settings, section) if settings else None

    def mailboxes(self) -> MailboxesConfig | None:
        if not (section := self._single_section("mailboxes")):
            return None
        settings = self._validate(MailboxesSettings, section)
        return MailboxesConfig(settings, section) if settings else None

    def addins(self) -> dict[str, AddinConfig]:
        if not self.named["addins"]:
            return {}
        found = self._service_parts("addins", ADDINS, SubscriptionSettings)
        return {name: AddinConfig(name, *parts) for name, parts in found}

    def inputs(self) -> dict[str, InputConfig]:
        if not self.named["inputs"]:
            return {}
        found = self._service_parts("inputs", INPUTS, InputSettings)
        return {name: InputConfig(name, *parts) for name, parts in found}

    def housekeeping(self, only: Collection[str]) -> dict[str, Routine]:
        section = self._single_section("housekeeping")
        if section is None and only and self.named["transfers"].keys() >= set(only):
            return {}  # spares a transfer's start its imports, and those of schedules
        return read_housekeeping(section, self._folder, self._problems, self.named["calendars"])

    def _single_section(self, key: str) -> Section | None:
        single = self._single
        return self._as_section(single[key], single.where(key), key) if key in single else None

    def _service_parts(
        self, kind: str, registry: Registry[P], model: type[S]
    ) -> Iterator[tuple[str, tuple[type[P], Settings, S, Section]]]:
        for name, node in self.named[kind].items():
            section = self._as_section(node, self.named[kind].where(name), name)
            if section is not None:
                shared, own = section.split(set(keys_of(model)))
                general = self._validate(model, shared)
                loaded = self._plugin(registry, own, keys_of(model))
                if general and loaded:
                    yield name, (*loaded, general, section)

    def _include(self, pattern: str, position: Position) -> None:
        if why := why_unspellable(pattern):
            self._complain(position, f"include: {why}")
            self.saw_every_name = False
            return
        spelt = os.path.expanduser(pattern)
        found = self.as_read.find(spelt)
        if not found and glob.escape(spelt) == spelt:
            self._complain(
                position, f"include: there is no {local_path(pattern, self._folder)}. Check the path."
            )
            self.saw_every_name = False
        for name in found:
            path = Path(local_path(name, self._folder))
            if path.is_dir():
                if glob.escape(spelt) == spelt:
                    self._complain(
                        position, f"include: this is a folder. Write '{pattern.rstrip('/')}/*.yaml'."
                    )
                    self.saw_every_name = False
            elif os.path.realpath(path) not in self._real_paths:
                try:
                    self._read_file(path)
                except ConfigError as error:
                    self._problems[:] = error.problems  # they include those found before
                    self.saw_every_name = False
