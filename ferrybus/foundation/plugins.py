"""Finding the class behind a `type:`, and loading it only when it is used."""

import importlib
import importlib.util
import inspect
import re
import sys
import threading
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from ferrybus.foundation.config_bytes import is_kept
from ferrybus.foundation.errors import UsageError, describe, suggest
from ferrybus.foundation.kept_modules import KeptLoader
from ferrybus.foundation.settings import Settings

_IMPORTING = threading.RLock()


class PluginError(UsageError):
    pass


class Extra(NamedTuple):
    name: str  # as in pyproject.toml
    module: str  # which it installs

    @property
    def is_installed(self) -> bool:
        try:
            return importlib.util.find_spec(self.module) is not None
        except ModuleNotFoundError:
            return False


class Plugin:
    """A class with one settings model, which it names by annotating `settings`."""

    settings: Settings

    extra: ClassVar[Extra | None] = None
    """A type that needs an extra imports that library only when it is used, so that a check stays quick."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings

    @classmethod
    def settings_model(cls) -> type[Settings]:
        owner = next(base for base in cls.__mro__ if "settings" in inspect.get_annotations(base))
        try:
            model = inspect.get_annotations(owner, eval_str=True)["settings"]
        except Exception as error:
            raise PluginError(f"cannot read the annotations of {cls.__name__}: {describe(error)}") from error
        if not (isinstance(model, type) and issubclass(model, Settings)):
            raise PluginError(f"{cls.__name__}.settings must be annotated with a subclass of Settings.")
        return model

    def check(self) -> None:
        """Raise SettingError if the settings cannot work. May read local files, but not the network."""


P = TypeVar("P", bound=Plugin)


@dataclass(frozen=True)
class Registry(Generic[P]):
    """The types of one kind of plug-in."""

    kind: str
    group: str  # of entry points
    base: type[P]
    built_in: Mapping[str, str]

    def installed(self) -> dict[str, str]:
        """Every type that has a name, with its `module:Class`."""
        return {point.name: point.value for point in entry_points(group=self.group)} | dict(self.built_in)

    def load(self, name: str, config_folder: Path) -> type[P]:
        target = self.built_in.get(name) or (name if ":" in name else self.installed().get(name))
        if target is None:
            raise PluginError(f"there is no {self.kind} type '{name}'. {suggest(name, self.installed())}")
        module_name, _, class_name = target.partition(":")
        if not re.fullmatch(r"\w[\w.-]*:\w+", target):
            raise PluginError(
                f"'{name}' is not a type. Write module:Class, as mine:Mine for plugins/mine.py."
            )
        try:
            module = _import(module_name, config_folder / "plugins")
        except (Exception, SystemExit) as error:
            raise PluginError(self._explain(name, module_name, error)) from error
        found = getattr(module, class_name, None)
        if not (isinstance(found, type) and issubclass(found, self.base)):
            classes = suggest(class_name, self._classes_in(module))
            raise PluginError(f"{module_name} has no {self.kind} called '{class_name}'. {classes}")
        if inspect.isabstract(found):
            missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
            raise PluginError(f"{target} lacks these methods: {missing}. Add them.")
        if found.extra and not found.extra.is_installed:
            raise PluginError(
                f"'{name}' needs an extra. In ferrybus's folder: pip install '.[{found.extra.name}]'"
            )
        return found

    def beside_config(self, config_folder: Path) -> tuple[list[str], dict[str, str]]:
        """The `module:Class` of each type in `plugins/`, and what is wrong with each broken module there."""
        found, broken = [], {}
        for path in sorted((config_folder / "plugins").glob("[!_.]*.py")):
            try:
                found += [f"{path.stem}:{name}" for name in self._classes_in(_import(path.stem, path.parent))]
            except (Exception, SystemExit) as error:
                broken[path.stem] = self._explain(path.name, path.stem, error)
        return found, broken

    def _classes_in(self, module: ModuleType) -> list[str]:
        return [
            name
            for name, value in inspect.getmembers(module, inspect.isclass)
            if issubclass(value, self.base) and value.__module__ == module.__name__
        ]

    def _explain(self, name: str, module_name: str, error: BaseException) -> str:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            return f"there is no module '{module_name}'. Install it, or add plugins/{module_name}.py."
        frame = traceback.extract_tb(error.__traceback__)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
        return f"cannot load '{name}': {describe(error)}{where}"


def _import(module_name: str, plugins_folder: Path) -> ModuleType:
    with _IMPORTING:  # or another thread could get a module that is half loaded
        return _import_alone(module_name, plugins_folder)


def _import_alone(module_name: str, plugins_folder: Path) -> ModuleType:
    if plugins_folder.is_dir() and str(plugins_folder) not in sys.path:
        sys.path.append(str(plugins_folder))  # last, so that plugins/csv.py cannot hide the standard module
    path = plugins_folder / f"{module_name}.py"
    if not (is_kept(path) or path.is_file()):
        return importlib.import_module(module_name)
    private_name = f"ferrybus_plugin_{abs(hash(path)):x}_{module_name}"
    if private_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(
            private_name, path, loader=KeptLoader(private_name, str(path))
        )
        if not (spec and spec.loader):
            raise ImportError(f"{path} is not a module")
        sys.modules[private_name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[private_name]
            raise
    return sys.modules[private_name]
