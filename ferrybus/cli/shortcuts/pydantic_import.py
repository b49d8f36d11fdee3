"""Keeping pydantic from looking for observers."""

import os
import sys
from importlib import import_module
from types import ModuleType

_LOADER = "pydantic.plugin._loader"


def skip_observers() -> None:
    """Else pydantic searches every installed package for them, and shows them the settings.

    Even when told not to, it imports the means to search, with email, zipfile and csv.
    """
    if os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__") == "__all__":
        loader = sys.modules[_LOADER] = ModuleType(_LOADER)
        vars(loader).update(get_plugins=tuple, __getattr__=_from_the_real_one)


def _from_the_real_one(name: str) -> object:
    """For a later pydantic that takes more from its loader."""
    if name.startswith("__"):  # asked of every module
        raise AttributeError(name)
    del sys.modules[_LOADER]
    return getattr(import_module(_LOADER), name)
