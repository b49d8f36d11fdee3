"""The `unzip` step."""

import errno
import io
import re
import unicodedata
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Annotated, BinaryIO, Literal

from pydantic import AfterValidator, Field

from ferrybus.foundation.settings import OneOrMany
from ferrybus.foundation.text import count, printable
from ferrybus.processing_steps.archives.deflate64 import DEFLATE64, read_deflate64
from ferrybus.processing_steps.archives.unpack_limits import UnpackLimits
from ferrybus.processing_steps.archives.zip_members import Member, member_for, refusal
from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, Output, Step, StepContext, StepError
from ferrybus.processing_steps.encoding.charsets import EncodingName, find_charset
from ferrybus.processing_steps.signatures import HEAD_SIZE, what_it_is

_DIRECTORY_BYTES_A_FILE = 512
_TOTAL_ENTRIES = 4  # its place in the end record
_NAMES_ON_RECORD = 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, OverflowError, OSError, NotImplementedError)
_AGAIN = "Ask the sender for it again, whole and in binary mode."


def _one_glob(glob: str) -> str:
    if not glob or re.search(r"[,;|]\s*\*|\{.*,.*\}", glob):
        raise ValueError("""write one glob, or several as a list, such as ["*.xml", "data/*.csv"].""")
    return glob.replace("\\", "/")


class UnzipSettings(UnpackLimits):
    match: OneOrMany[Annotated[str, AfterValidator(_one_glob)]] = Field(default=["*"], min_length=1)
    """Globs for the members to take, in any letter case; the rest are dropped.
    One with a `/` is for the whole path, and others for the name alone."""

    if_none: Literal["error", "ignore"] = "error"
    """What to do when there is no member to take. With `ignore`, the source counts as done."""

    max_files: int = Field(default=10_000, ge=1)
    """The most entries that an archive may hold, with folders and members that are not taken."""

    name_encoding: EncodingName | None = None
    """The code page of names that the archive does not mark as UTF-8, such as ibm850. Default: UTF-8, else cp437."""


class Unzip(Step):
    """Takes the files out of a zip archive. Each is a delivery of its own."""

    settings: UnzipSettings
    in_tests = "run"
    is_brief = True

    def process(self, file: File, context: StepContext) -> Iterator[Output]:
        with file.open() as reader, open_archive(reader, self.settings.max_files) as archive:
            members = self._choose(self._members(archive), context)
            self.settings.require_within(sum(member.entry.file_size for member in members), file.size)
            for member in members:
                member.require_readable()
            _require_distinct(members)
            for member in members:
                folder, _, name = member.path.rpartition("/")
                yield Output(name, member_content(archive, member), folder=folder)

    def _members(self, archive: zipfile.ZipFile) -> list[Member]:
        if len(archive.infolist()) > self.settings.max_files:
            raise _too_many(self.settings.max_files)
        codec = self.settings.name_encoding and find_charset(self.settings.name_encoding).ordered
        found = (member_for(entry, codec) for entry in archive.infolist())
        return [member for member in found if member and not member.is_litter]

    def _choose(self, members: list[Member], context: StepContext) -> list[Member]:
        globs = [_folded(glob) for glob in self.settings.match]
        chosen, dropped = [], []
        for member in members:
            path = _folded(member.path)
            if any(fnmatchcase(path if "/" in glob else path.rpartition("/")[2], glob) for glob in globs):
                chosen.append(member)
            else:
                dropped.append(printable(member.path))
        if dropped:
            context.details.update(dropped_count=len(dropped), dropped=dropped[:_NAMES_ON_RECORD])
        if chosen or self.settings.if_none == "ignore":
            return chosen
        problem = "the archive holds no files"
        if dropped:
            problem = (
                f"'match' fits nothing in the archive: {count(len(dropped), 'file')}, such as '{dropped[0]}'"
            )
        raise BadContent(f"{problem}. If that is normal, set the step's 'if_none: ignore'.")


def open_archive(reader: BinaryIO, max_files: int) -> zipfile.ZipFile:
    head = reader.read(HEAD_SIZE)
    try:
        archive = zipfile.ZipFile(_ShortReads(reader, max_files))
    except _DAMAGE as error:
        _raise_if_ours(error)
        if not head.startswith(b"PK"):
            raise BadContent(f"this is not a zip archive. {what_it_is(head)}") from None
        cause = "" if "not a zip" in str(error) else f" ({error})"
        raise BadContent(
            f"the archive is cut short, damaged or one part of a split one{cause}. {_AGAIN}"
        ) from None
    # An archive that is cut short just after a zip among its members would pass for that zip.
    if head.startswith(b"PK\3\4") and all(entry.header_offset for entry in archive.infolist()):
        raise BadContent(f"the archive is cut short, or joined to another. {_AGAIN}")
    # zipfile does not compare the count, and one wrong length in the directory hides the entries after it.
    stated = zipfile._EndRecData(reader)[_TOTAL_ENTRIES]  # type: ignore[attr-defined]
    if (stated - len(archive.infolist())) % 2**16:  # old tools let the count wrap round
        raise BadContent(f"the archive's directory is damaged: it should list {stated:,} entries. {_AGAIN}")
    return archive


def _require_distinct(members: list[Member]) -> None:
    paths = Counter(member.path for member in members)
    for path, times in paths.items():
        if times > 1:
            raise refusal(path, "is there twice. Ask the sender which is meant.")
        while path := path.rpartition("/")[0]:
            if path in paths:
                raise refusal(path, "is both a file and a folder. Ask the sender to rename one.")


def member_content(archive: zipfile.ZipFile, member: Member) -> Iterator[bytes]:
    """zipfile stops at the size that the directory states, so the limits hold even if that is a lie."""
    size = 0
    try:
        for chunk in (read_deflate64 if member.entry.compress_type == DEFLATE64 else _read)(
            archive, member.entry
        ):
            size += len(chunk)
            yield chunk
    except _DAMAGE as error:
        _raise_if_ours(error)
        cause = "its checksum is wrong" if "CRC" in str(error) else str(error)[:200] or "it is cut short"
        raise refusal(member.path, f"is damaged: {cause}. {_AGAIN}") from None
    if size != member.entry.file_size:
        raise refusal(member.path, f"has {size:,} bytes, not the stated {member.entry.file_size:,}. {_AGAIN}")


def _read(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(entry) as reader:
        while chunk := reader.read(CHUNK_SIZE):
            yield chunk


def _raise_if_ours(error: Exception) -> None:
    """A damaged offset makes a seek fail with EINVAL. Any other number tells of this machine's disk."""
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
        raise error


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def _too_many(limit: int) -> StepError:
    return StepError(
        f"the archive lists more than {limit:,} entries, or their names are very long. "
        "Raise the step's 'max_files' if that is expected."
    )


class _ShortReads(io.BufferedIOBase):
    """zipfile takes the directory into memory in one read, before anyone can count it. This refuses that read."""

    def __init__(self, reader: BinaryIO, max_files: int) -> None:
        self._reader, self._max_files = reader, max_files

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._reader.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        if size and size > CHUNK_SIZE + self._max_files * _DIRECTORY_BYTES_A_FILE:
            raise _too_many(self._max_files)
        return self._reader.read(-1 if size is None else size)
