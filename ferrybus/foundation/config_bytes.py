"""How the readers of a configuration get at its files: on the disk, or as they were when a version was made."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

_KEPT: ContextVar[Mapping[str, bytes]] = ContextVar("kept", default=MappingProxyType({}))


@contextmanager
def as_they_were(contents: Mapping[str, bytes]) -> Iterator[None]:
    """`contents` is by absolute path. The disk may hold another version by now."""
    outside = _KEPT.set(contents)
    try:
        yield
    finally:
        _KEPT.reset(outside)


def is_kept(path: Path) -> bool:
    return str(path) in _KEPT.get()


def open_config_file(path: Path) -> BinaryIO:
    return io.BytesIO(_KEPT.get()[str(path)]) if is_kept(path) else path.open("rb")
