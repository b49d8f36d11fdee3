"""Comparing a delivered file with the expected one. Archives count by what they hold."""

import gzip
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import BinaryIO, cast

from ferrybus.foundation.text import first_few
from ferrybus.processing_steps import File
from ferrybus.service.sample_tests.differences import describe_difference, first_difference

_DEEPEST = 3  # as a workbook in a batch that is gzipped
_NOT_AN_ARCHIVE = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, RuntimeError)
_NAMES_SHOWN = 10


def compare(expected: File, actual: File, depth: int = 0) -> list[str]:
    """How they differ; empty if they do not. Two builds of zlib pack the same content into different bytes."""
    if (offset := first_difference(expected, actual)) is None:
        return []
    with suppress(*_NOT_AN_ARCHIVE), ExitStack() as stack:
        wanted, got = _members(expected, stack), _members(actual, stack)
        if wanted and got and depth < _DEEPEST:
            if list(wanted) != list(got):
                return [f"expected an archive of {listed(list(wanted))}, got one of {listed(list(got))}"]
            for name, member in wanted.items():
                if lines := compare(member, got[name], depth + 1):
                    return [f"in {name}:", *lines]
            return []
    return describe_difference(expected, actual, offset)


def listed(names: list[str]) -> str:
    return first_few(names, _NAMES_SHOWN) or "nothing"


def _members(file: File, stack: ExitStack) -> dict[str, File]:
    reader = stack.enter_context(file.open())
    magic = reader.read(4)
    if magic == b"PK\3\4":
        archive = stack.enter_context(zipfile.ZipFile(reader))
        return {
            each.filename: _member(each.filename, each.file_size, partial(archive.open, each))
            for each in archive.infolist()
        }
    if magic.startswith(b"\x1f\x8b"):

        def unpack() -> gzip.GzipFile:
            return gzip.GzipFile(fileobj=stack.enter_context(file.open()))

        with unpack() as unpacked:
            return {"the gzip file": _member("", unpacked.seek(0, 2), unpack)}
    return {}


def _member(name: str, size: int, opener: Callable[[], object]) -> File:
    return File(name, size, "", cast(Callable[[], BinaryIO], opener))
