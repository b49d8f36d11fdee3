"""How the readers of a configuration get at its files: on the disk, as in a version, or as an edit would leave them."""

import errno
import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO

_KEPT: ContextVar[Mapping[str, bytes]] = ContextVar("kept", default=MappingProxyType({}))
_PROPOSED: ContextVar[Mapping[str, bytes | None]] = ContextVar("proposed", default=MappingProxyType({}))


@contextmanager
def as_they_were(contents: Mapping[str, bytes]) -> Iterator[None]:
    """`contents` is by absolute path. The disk may hold another version by now."""
    outside = _KEPT.set(contents)
    try:
        yield
    finally:
        _KEPT.reset(outside)


@contextmanager
def as_proposed(changes: Mapping[str, bytes | None]) -> Iterator[None]:
    """Unlike `as_they_were`, this holds for globs and encrypted values too. None stands for a removed file."""
    outside = _PROPOSED.set(changes)
    try:
        yield
    finally:
        _PROPOSED.reset(outside)


def proposed() -> Mapping[str, bytes | None]:
    return _PROPOSED.get()


def is_kept(path: Path) -> bool:
    return str(path) in _KEPT.get() or proposed().get(str(path)) is not None


def open_config_file(path: Path) -> BinaryIO:
    if str(path) in proposed():
        if (content := proposed()[str(path)]) is None:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return io.BytesIO(content)
    return io.BytesIO(_KEPT.get()[str(path)]) if is_kept(path) else path.open("rb")
