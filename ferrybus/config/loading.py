"""From YAML files to a Config. Every mistake is collected, so that they can be reported together."""

import glob
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.files import ConfigFiles
from ferrybus.config.home import Home
from ferrybus.config.layers.environments import EnvironmentReader
from ferrybus.config.layers.items import TEMPLATES, LayeredItems
from ferrybus.config.model import (
    DEFAULT_FILE,
    AddinConfig,
    AuditConfig,
    Config,
    ConsoleConfig,
    InputConfig,
    InputSettings,
    MailboxesConfig,
    RootSettings,
)
from ferrybus.config.sections.audit import AuditSettings
from ferrybus.config.sections.connections import ConnectionReader
from ferrybus.config.sections.console import ConsoleSettings
from ferrybus.config.sections.housekeeping import read_housekeeping
from ferrybus.config.sections.inputs import INPUTS
from ferrybus.config.sections.mail import MAIL_KEYS, MailReader
from ferrybus.config.sections.mailboxes import MailboxesSettings
from ferrybus.config.sections.reader import SectionReader
from ferrybus.config.sections.routines import RoutineReader
from ferrybus.config.sections.service import ServiceSettings
from ferrybus.config.sections.teams import TeamSettings
from ferrybus.config.sections.transfers import TransferReader
from ferrybus.foundation.config_bytes import is_kept
from ferrybus.foundation.errors import ConfigError, Position, Problem, UsageError, closest, suggest
from ferrybus.foundation.local_names import why_unspellable
from ferrybus.foundation.plugins import P, Registry
from ferrybus.foundation.secrets import VAULT
from ferrybus.foundation.settings import Settings, local_path
from ferrybus.foundation.validation import S, drop_empty_values, keys_of, locate, unknown_key, validate
from ferrybus.foundation.vault import Vault
from ferrybus.foundation.yaml_file import Section, load_yaml, shown_path
from ferrybus.log_addins import ADDINS
from ferrybus.log_addins.settings import SubscriptionSettings
from ferrybus.routines.definition import Routine

_NAMED = ("connections", "groups", "transfers", "calendars", "routines", "addins", "inputs", "teams")
_SINGLE = ("service", "housekeeping", "audit", "console", "mailboxes")
_HOME = frozenset({"log", "content", "failover_after"})
_INHERITING = frozenset({"transfers", TEMPLATES})
_MAY_BE_EMPTY = frozenset({*_NAMED, TEMPLATES, *_SINGLE, "include", "steps"})


def read_config(
    path: Path, problems: list[Problem], as_read: ConfigFiles | None = None, *, only: Collection[str] = ()
) -> Config:
    """All that is sound. What is not is left out, and goes into `problems` or, for the service's parts, `warnings`.

    `as_read` learns which files were read, even if this raises. If `only` names transfers alone, housekeeping
    is left out unless the file has settings for it to check.
    """
    # So that VAULT is set for this reading alone.
    return copy_context().run(_read_config, path, problems, as_read, only)


def _read_config(
    path: Path, problems: list[Problem], as_read: ConfigFiles | None, only: Collection[str]
) -> Config:
    loader = _Loader(_require_file(path), problems, as_read)
    root = loader.read()
    loader.as_read.add_beside()
    if overlay := loader.layered.overlay:
        from ferrybus.config.layers.sharing import Sharing  # most configurations have no environments

        problems += Sharing(loader.layered, overlay, loader.environments.base, loader.main.parent).problems()
    VAULT.set(Vault(loader.main.parent, root.state_folder))
    smtp, monitors = loader.mail.read()
    reader = ConnectionReader(
        loader.main.parent,
        root.state_folder,
        problems,
        loader.named,
        saw_every_name=loader.saw_every_name,
        smtp=smtp and smtp.settings,
    )
    known = len(problems)
    connections = reader.read()
    transfers = TransferReader(loader.main.parent, problems, loader.named, reader).read()
    problems[known:] = loader.layered.naming_heirs(problems[known:], transfers)
    routines = RoutineReader(loader.main.parent, problems, loader.named, reader.points, reader.groups).read(
        transfers
    )
    housekeeping, service = loader.housekeeping(only), loader.service()
    console, teams = loader.console(), loader.teams()
    mailboxes = loader.mailboxes()
    audit, known = loader.audit(), len(problems)
    addins, inputs = loader.addins(), loader.inputs()
    warnings, problems[known:] = problems[known:], []
    return Config(
        loader.files,
        loader.home(root.state_folder, connections),
        connections,
        transfers,
        addins,
        inputs,
        warnings,
        smtp,
        monitors,
        loader.mail.problems,
        routines.routines | housekeeping,
        routines.task_sections,
        routines.expectations,
        service,
        loader.named,
        as_read=loader.as_read,
        written_console=console,
        written_audit=audit,
        mailboxes=mailboxes,
        calendars=routines.calendars,
        teams=teams,
        layered=loader.layered,
    )


def read_names(path: Path) -> dict[str, list[str]]:
    """The names in each section, whatever is wrong with their settings."""
    loader = _Loader(_require_file(path), [])
    loader.read()
    names = {
        kind: list(section) for kind, section in (loader.named | {"monitors": loader.mail.monitors}).items()
    }
    names["routines"] += read_housekeeping(None, loader.main.parent, [])
    return names


def read_written(path: Path) -> dict[str, Section]:
    """The named things as they stand in the files, whatever is wrong with their settings."""
    loader = _Loader(_require_file(path), [])
    loader.read()
    return loader.named


def read_files(path: Path) -> ConfigFiles:
    """The files that a configuration names, found without running a plug-in."""
    loader = _Loader(path, [])
    with suppress(UsageError):
        loader.read()
    loader.as_read.add_beside()
    return loader.as_read


def read_home(path: Path) -> Home:
    """For commands that only need the log: a mistake in some transfer must not hide it."""
    return copy_context().run(_read_home, _require_file(path))


def _read_home(path: Path) -> Home:
    top, problems = _read_top(path), list[Problem]()
    state = _state_folder(top, path)
    VAULT.set(Vault(path.parent, state))
    loader, connections = _Loader(path, problems), dict[str, EndpointConfig]()
    home, _ = top.split(_HOME)
    if isinstance(name := home.get("content"), str):
        loader.read()
        problems.clear()
        named = {
            key: section.split({name} if key == "connections" else set())[0]
            for key, section in loader.named.items()
        }
        connections = ConnectionReader(path.parent, state, problems, named, saw_every_name=False).read()
    loader.take_home(home)
    return loader.home(state, connections)


def read_state_folder(path: Path) -> Path:
    """For what needs only this machine's own folder."""
    path = _require_file(path)
    return _state_folder(_read_top(path), path)


def read_environments(path: Path) -> list[str]:
    """Their names, whichever is chosen."""
    path = _require_file(path)
    written = load_yaml(path, path.parent, []).get("environments")
    return list(written) if isinstance(written, Section) else []


def _read_top(path: Path) -> Section:
    return _Loader(path, []).environments.take_main(load_yaml(path, path.parent, []))


def _state_folder(top: Section, path: Path) -> Path:
    problems = list[Problem]()
    state, _ = top.split({"state"})
    drop_empty_values(state, problems, frozenset())
    root = validate(RootSettings, state, path.parent, problems)
    if root is None or problems:
        raise ConfigError(problems)
    return root.state_folder


def _require_file(path: Path) -> Path:
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name the file, as in -c {path / DEFAULT_FILE}.")
    if not (is_kept(path) or path.exists()):
        for name in (f"{path.stem}.yml", f"{path.stem}.yaml", f"{path.name}.txt"):
            if path.with_name(name).exists():
                raise UsageError(f"there is no {path}, but there is {name}. Rename it, or name it with -c.")
        raise UsageError(f"there is no {path}. Name the configuration with -c FILE, or run `ferrybus init`.")
    return Path(os.path.abspath(path))


class _Loader(SectionReader):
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
            main, problems, self.as_read.environment, [*self.named, *MAIL_KEYS], ["state", *_HOME, *_SINGLE]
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
        for key in rest.keys() & {"state", *_HOME, *_SINGLE} if path != self.main else ():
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
        _, own = own.split(_HOME)
        state, include = own.split({"state"})  # apart, so that a wrong `state` hides no included file
        includes = self._validate(RootSettings, include)
        self.saw_every_name &= includes is not None
        for index, pattern in enumerate(includes.include if includes else ()):
            self._include(pattern, locate(include, ["include", index])[0])
        return self._validate(RootSettings, state) or RootSettings.parse({}, self._folder)

    def take_home(self, top: Section) -> None:
        self._home, _ = top.split(_HOME)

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
