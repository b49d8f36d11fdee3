"""The `gzip` and `gunzip` steps."""

import re
import struct
from collections.abc import Iterator
from functools import partial
from typing import Literal

from pydantic import Field
from zlib_ng import zlib_ng

from ferrybus.foundation.macros import expand_name
from ferrybus.foundation.settings import NamePattern, Settings
from ferrybus.processing_steps.archives.deflate import deflate
from ferrybus.processing_steps.archives.unpack_limits import UnpackLimits
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, Output, Step, StepContext
from ferrybus.processing_steps.signatures import HEAD_SIZE, what_it_is

_MAGIC = b"\x1f\x8b"
_GZIP_FRAME = 16 + zlib_ng.MAX_WBITS
_READ_SIZE = 32 * 1024  # what is left of it is copied at the end of each member
_HEADER = _MAGIC + b"\x08\0\0\0\0\0\0\x03"  # no name and no time, so that a repeat gives the same bytes


class GzipSettings(Settings):
    name: NamePattern = "%SourceFileName%%SourceFileExtension%.gz"
    """The new name. By default `a.csv` becomes `a.csv.gz`."""

    level: int = Field(default=6, ge=0, le=9)
    """From 0, which does not compress, to 9, which is smallest and slowest."""


class Gzip(Step):
    """Compresses a file with gzip."""

    settings: GzipSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        yield Output(expand_name(self.settings.name, context.macros), self._compress(file))

    def _compress(self, file: File) -> Iterator[bytes]:
        checksum = 0

        def blocks() -> Iterator[bytes]:
            nonlocal checksum
            for chunk in file.chunks():
                checksum = zlib_ng.crc32(chunk, checksum)
                yield chunk

        yield _HEADER
        yield from deflate(blocks(), self.settings.level)
        yield struct.pack("<II", checksum, file.size % 2**32)


class GunzipSettings(UnpackLimits):
    name: NamePattern | None = None
    """The new name. By default `.gz` or `.gzip` is taken off, and `.tgz` becomes `.tar`."""

    trailing_bytes: Literal["error", "ignore"] = "error"
    """What to do about bytes other than zeros after the compressed data. They may be a damaged further part."""


class Gunzip(Step):
    """Unpacks a gzip file."""

    settings: GunzipSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        with file.open() as reader:
            head = reader.read(HEAD_SIZE)
        if not head.startswith(_MAGIC):
            raise BadContent(f"this is not a gzip file. {what_it_is(head)}")
        pattern = self.settings.name
        name = expand_name(pattern, context.macros) if pattern else _unpacked_name(file.name)
        yield Output(name, self._unpack(file, context))

    def _unpack(self, file: File, context: StepContext) -> Iterator[bytes]:
        size = 0
        with file.open() as reader:
            chunks, rest = iter(partial(reader.read, _READ_SIZE), b""), reader.read(_READ_SIZE)
            while rest.startswith(_MAGIC):
                member = zlib_ng.decompressobj(_GZIP_FRAME)
                while not member.eof:
                    packed = rest or next(chunks, b"")
                    try:
                        piece, rest = member.decompress(packed, CHUNK_SIZE), member.unconsumed_tail
                    except zlib_ng.error as error:  # type: ignore[misc]  # its stubs are wrong
                        cause = (
                            str(error).rpartition(": ")[2].replace("incorrect data check", "CRC check failed")
                        )
                        raise BadContent(
                            f"the gzip file is damaged ({cause}). Ask the sender for it again, in binary mode."
                        ) from None
                    if not (packed or piece or member.eof):
                        raise BadContent("the gzip file is cut short. Ask the sender for it again.")
                    self.settings.require_within(size := size + len(piece), file.size)
                    yield piece
                rest = member.unused_data.lstrip(b"\0")
                while len(rest) < len(_MAGIC) and (more := next(chunks, b"")):
                    rest = (rest + more).lstrip(b"\0")
        if rest:
            if self.settings.trailing_bytes == "error":
                raise BadContent(
                    "other bytes follow the compressed data, so a part may be damaged. Ask the sender for it "
                    "again or, if they are only padding, set 'trailing_bytes: ignore'."
                )
            context.details["trailing_bytes"] = True


def _unpacked_name(name: str) -> str:
    if name.lower().endswith(".tgz"):
        return f"{name[:-4]}.tar"
    return re.sub(r"(?i)(?<=.)\.gz(ip)?\Z", "", name)
