"""Every plug-in type that a configuration can name."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrybus.config.sections.inputs import INPUTS
from ferrybus.endpoints import ENDPOINTS, SendingEndpoint
from ferrybus.foundation.errors import describe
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


def installed_types(config_folder: Path) -> list[PluginType]:
    types = [each for registry in REGISTRIES for each in _types_of(registry, config_folder)]
    return types + [
        PluginType("module", name, error=error)
        for name, error in STEPS.beside_config(config_folder)[1].items()
    ]


def _types_of(registry: Registry[P], config_folder: Path) -> Iterator[PluginType]:
    for name in [*sorted(registry.installed()), *registry.beside_config(config_folder)[0]]:
        try:
            plugin = registry.load(name, config_folder)
            about = inspect.cleandoc(plugin.__doc__ or "").partition("\n")[0]
            model = plugin.settings_model()
            model.model_json_schema()  # models are built on first use, so a broken one shows only now
            yield PluginType(
                registry.kind, name, about, model, has_no_folders=issubclass(plugin, SendingEndpoint)
            )
        except Exception as error:
            yield PluginType(registry.kind, name, error=describe(error).partition("\n")[0])
