"""Every plug-in type that a configuration can name."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrybus.config.sections.inputs import INPUTS
from ferrybus.endpoints import ENDPOINTS, QueueEndpoint, SendingEndpoint
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.plugins import P, Registry
from ferrybus.foundation.settings import Settings
from ferrybus.log_addins import ADDINS
from ferrybus.monitor.sources import SOURCES
from ferrybus.processing_steps import STEPS
from ferrybus.routines.tasks import TASKS

REGISTRIES: tuple[Registry[Any], ...] = (ENDPOINTS, STEPS, TASKS, ADDINS, INPUTS, SOURCES)


@dataclass(frozen=True)
class PluginType:
    kind: str
    name: str
    about: str = ""
    settings: type[Settings] | None = None
    error: str | None = None  # why it cannot be used here
    has_no_folders: bool = False
    is_queue: bool = False


def installed_types(config_folder: Path) -> list[PluginType]:
    types = [each for registry in REGISTRIES for each in _types_of(registry, config_folder)]
    return types + [
        PluginType("module", name, error=error)
        for name, error in STEPS.beside_config(config_folder)[1].items()
    ]


def types_with(config_folder: Path, named: Iterable[str]) -> list[PluginType]:
    """`named` are the `module:Class` types in the files, which need not be in any catalogue."""
    types = installed_types(config_folder)
    for name in set(named) - {each.name for each in types}:
        for registry in REGISTRIES:
            with suppress(FerrybusError):
                model = registry.load(name, config_folder).settings_model()
                types.append(PluginType(registry.kind, name, "", model))
    return types


def _types_of(registry: Registry[P], config_folder: Path) -> Iterator[PluginType]:
    for name in [*sorted(registry.installed()), *registry.beside_config(config_folder)[0]]:
        try:
            plugin = registry.load(name, config_folder)
            about = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
            model = plugin.settings_model()
            model.model_json_schema()  # models are built on first use, so a broken one shows only now
            sends, is_queue = issubclass(plugin, SendingEndpoint), issubclass(plugin, QueueEndpoint)
            yield PluginType(registry.kind, name, about, model, has_no_folders=sends, is_queue=is_queue)
        except Exception as error:
            yield PluginType(registry.kind, name, error=describe(error).partition("\n")[0])
