"""Importing the modules of plugins/ as a version of the configuration has them, whatever the disk holds by now."""

import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType

_sources: dict[str, bytes] = {}


def keep_modules(contents: Mapping[str, bytes]) -> None:
    """`contents` is by absolute path. It holds for good, since a task may import a module only when it runs."""
    _sources.update(contents)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _KeptFinder())


class KeptLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        if (source := _sources.get(self.path)) is None:
            return super().get_code(fullname)
        return self.source_to_code(source, self.path)


class _KeptFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if spec and spec.origin and spec.origin in _sources:
            spec.loader = KeptLoader(name, spec.origin)
        return spec
