"""The `zip` step, and the archive writer that batches share."""

import io
import stat
import zipfile
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import IO, Any, cast

from pydantic import Field

from ferrybus.foundation.macros import expand_name
from ferrybus.foundation.settings import NamePattern, Settings
from ferrybus.foundation.text import printable
from ferrybus.processing_steps.base import File, Output, Step, StepContext, StepError
from ferrybus.processing_steps.encoding.charsets import can_encode

_EARLIEST = (1980, 1, 1, 0, 0, 0)  # that the format can hold
_UNIX = 3


class ZipSettings(Settings):
    name: NamePattern = "*.zip"
    """The archive's name. By default `a.csv` becomes `a.zip`."""

    member: NamePattern = "*"
    """The file's name inside the archive. By default it keeps its name."""

    level: int = Field(default=6, ge=0, le=9)
    """From 0, which does not compress, to 9, which is smallest and slowest."""


class Zip(Step):
    """Puts each file into a zip archive of its own."""

    settings: ZipSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        member = File(expand_name(self.settings.member, context.macros), file.size, file.sha256, file.opener)
        content = zip_chunks(
            [member], modified=context.macros.time, level=self.settings.level, mode=context.mode
        )
        yield Output(expand_name(self.settings.name, context.macros), content)


def zip_chunks(
    files: Iterable[File], *, modified: datetime | None = None, level: int = 6, mode: int | None = None
) -> Iterator[bytes]:
    """An archive of `files` in their order, as ZIP64 only where it must be. Equal arguments give equal bytes.

    A name may hold folders, with `/`. Unpacked, no member is more readable than `mode`.
    Raises StepError for a name that is there twice, or is not text.
    """
    date_time = max(modified.timetuple()[:6], _EARLIEST) if modified else _EARLIEST
    sink, names = _Sink(), set()
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as archive:
        for file in files:
            if file.name in names:
                raise StepError(f"two files for one archive are named '{printable(file.name)}'. Rename one.")
            names.add(file.name)
            with archive.open(
                _entry(file, date_time, level, 0o644 & ((mode or 0o644) | 0o600)), "w"
            ) as member:
                for chunk in file.chunks():
                    member.write(chunk)
                    yield sink.take()
    yield sink.take()


def _entry(
    file: File, date_time: tuple[int, int, int, int, int, int], level: int, mode: int
) -> zipfile.ZipInfo:
    if not can_encode(file.name, "utf-8") or "\\" in file.name:
        raise StepError(
            f"the name '{printable(file.name)}' is not UTF-8 or holds a backslash, so readers of the archive "
            "would take it for another. Rename the file."
        )
    entry = zipfile.ZipInfo(file.name, date_time)
    entry.file_size = file.size  # decides on ZIP64
    # Deflate even at level 0: Java's streaming reader refuses a stored member whose size follows it.
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry._compresslevel = level  # type: ignore[attr-defined]  # public only from Python 3.13
    entry.create_system, entry.external_attr = _UNIX, (stat.S_IFREG | mode) << 16
    return entry


class _Sink(io.RawIOBase):
    """It cannot seek, so zipfile never goes back to what has been handed on."""

    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        written, self._written = self._written, []
        return b"".join(written)
