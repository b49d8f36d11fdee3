"""The `gzip` and `gunzip` steps."""

import gzip
import re
import zlib
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from ferrybus.foundation.macros import expand_name
from ferrybus.foundation.settings import NamePattern, Settings
from ferrybus.processing_steps.archives.unpack_limits import UnpackLimits
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, Output, Step, StepContext
from ferrybus.processing_steps.signatures import HEAD_SIZE, what_it_is

_GZIP_FRAME = 16 + zlib.MAX_WBITS  # its header has no name and no time, so a repeat gives the same bytes


class GzipSettings(Settings):
    name: NamePattern = "%SourceFileName%%SourceFileExtension%.gz"
    """The new name. By default `a.csv` becomes `a.csv.gz`."""

    level: int = Field(default=6, ge=0, le=9)
    """From 0, which does not compress, to 9, which is smallest and slowest."""


class Gzip(Step):
    """Compresses a file with gzip."""

    settings: GzipSettings

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        yield Output(expand_name(self.settings.name, context.macros), self._compress(file))

    def _compress(self, file: File) -> Iterator[bytes]:
        compressor = zlib.compressobj(self.settings.level, wbits=_GZIP_FRAME)
        yield from map(compressor.compress, file.chunks())
        yield compressor.flush()


class GunzipSettings(UnpackLimits):
    name: NamePattern | None = None
    """The new name. By default `.gz` or `.gzip` is taken off, and `.tgz` becomes `.tar`."""

    trailing_bytes: Literal["error", "ignore"] = "error"
    """What to do about bytes other than zeros after the compressed data. They may be a damaged further part."""


class Gunzip(Step):
    """Unpacks a gzip file."""

    settings: GunzipSettings

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        with file.open() as reader:
            head = reader.read(HEAD_SIZE)
        if not head.startswith(b"\x1f\x8b"):
            raise BadContent(f"this is not a gzip file. {what_it_is(head)}")
        pattern = self.settings.name
        name = expand_name(pattern, context.macros) if pattern else _unpacked_name(file.name)
        yield Output(name, self._unpack(file, context))

    def _unpack(self, file: File, context: StepContext) -> Iterator[bytes]:
        size = 0
        with file.open() as packed, gzip.GzipFile(fileobj=packed, mode="rb") as reader:
            try:
                # Unlike read, read1 holds nothing back when it meets trailing bytes.
                while chunk := reader.read1(CHUNK_SIZE):
                    size += len(chunk)
                    self.settings.require_within(size, file.size)
                    yield chunk
            except EOFError:
                raise BadContent("the gzip file is cut short. Ask the sender for it again.") from None
            except (gzip.BadGzipFile, zlib.error) as error:
                if not str(error).startswith("Not a gzipped file"):
                    raise BadContent(
                        f"the gzip file is damaged ({error}). Ask the sender for it again, in binary mode."
                    ) from None
                if self.settings.trailing_bytes == "error":
                    raise BadContent(
                        "other bytes follow the compressed data, so a part may be damaged. Ask the sender for it "
                        "again or, if they are only padding, set 'trailing_bytes: ignore'."
                    ) from None
                context.details["trailing_bytes"] = True


def _unpacked_name(name: str) -> str:
    if name.lower().endswith(".tgz"):
        return f"{name[:-4]}.tar"
    return re.sub(r"(?i)(?<=.)\.gz(ip)?\Z", "", name)
