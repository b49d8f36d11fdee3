"""Finding uploads that the transfers on their folder will never take."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property

from ferrybus.config.checks.overlap import reaches
from ferrybus.config.checks.places import example_macros
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.names import folder_of, name_of, path_below
from ferrybus.transfer.definition import Source
from ferrybus.transfer.source.selection import Selector, marker_selector


class Readers:
    def __init__(self, config: Config) -> None:
        self.config = config

    @cached_property
    def _sources(self) -> list[tuple[Source, MacroValues, str]]:
        """The local ones, each with its real folder."""
        parts: list[tuple[Source, MacroValues]] = []
        for name, transfer in self.config.transfers.items():
            if all(endpoint.type == "file" for endpoint, _ in transfer.sources.values()):
                with suppress(FerrybusError):  # such as a secret that only a worker can read
                    parts += [(each.source, example_macros(each)) for each in self.config.parts(name)]
        return [
            (source, values, os.path.realpath(source.locate(source.settings.path, values)))
            for source, values in parts
        ]

    def passed_over(self, root: str) -> Callable[[str], bool]:
        """A test of paths below `root`. If no transfer reads there, some other program does, and none fails it."""

        @cache
        def selectors(folder: str) -> list[Selector]:
            top = os.path.realpath(root)
            return [
                _selector(source, values, os.path.realpath(folder))
                for source, values, own in self._sources
                if path_below(top, own) is not None or reaches(source, values, ("file://", top))
            ]

        def test(path: str) -> bool:
            found = selectors(folder_of(path))
            return bool(found) and not any(each(name_of(path)) for each in found)

        return test


def _selector(source: Source, values: MacroValues, folder: str) -> Selector:
    """The names in `folder` that the source may take, wait for, or have put there."""
    settings = source.settings
    is_archive = any(
        path_below(os.path.realpath(each), folder) is not None for each in source.archive_folders
    )
    varies = "%" in f"{settings.path}{settings.match}{settings.mask}"
    if is_archive or varies or settings.after.rename_to or settings.files:
        return lambda name: True
    if not reaches(source, values, ("file://", folder)):
        return lambda name: False
    takes, marker = source.selector(values), settings.marker and marker_selector(settings.marker)
    return lambda name: takes(name) or bool(marker and marker(name))
