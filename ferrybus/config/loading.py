"""From YAML files to a Config. Every mistake is collected, so that they can be reported together."""

import os
from collections.abc import Collection
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.files import ConfigFiles
from ferrybus.config.home import Home
from ferrybus.config.model import DEFAULT_FILE, Config, RootSettings
from ferrybus.config.sections.connections import ConnectionReader
from ferrybus.config.sections.housekeeping import read_housekeeping
from ferrybus.config.sections.routines import RoutineReader
from ferrybus.config.sections.top_level import HOME_KEYS, TopLevelReader
from ferrybus.config.sections.transfers import TransferReader
from ferrybus.foundation.config_bytes import is_kept
from ferrybus.foundation.errors import ConfigError, Problem, UsageError
from ferrybus.foundation.secrets import VAULT
from ferrybus.foundation.validation import drop_empty_values, validate
from ferrybus.foundation.vault import Vault
from ferrybus.foundation.yaml_file import Section, load_yaml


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
    loader = TopLevelReader(_require_file(path), problems, as_read)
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
    loader = TopLevelReader(_require_file(path), [])
    loader.read()
    names = {
        kind: list(section) for kind, section in (loader.named | {"monitors": loader.mail.monitors}).items()
    }
    names["routines"] += read_housekeeping(None, loader.main.parent, [])
    return names


def read_written(path: Path) -> dict[str, Section]:
    """The named things as they stand in the files, whatever is wrong with their settings."""
    loader = TopLevelReader(_require_file(path), [])
    loader.read()
    return loader.named


def read_files(path: Path) -> ConfigFiles:
    """The files that a configuration names, found without running a plug-in."""
    loader = TopLevelReader(path, [])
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
    loader, connections = TopLevelReader(path, problems), dict[str, EndpointConfig]()
    home, _ = top.split(HOME_KEYS)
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
    return TopLevelReader(path, []).environments.take_main(load_yaml(path, path.parent, []))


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
