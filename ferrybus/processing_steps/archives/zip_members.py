"""The names in a zip archive, as real tools write them."""

import re
import stat
import struct
import zlib
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipInfo

from ferrybus.foundation.names import MAX_NAME_BYTES, OWN_PREFIX
from ferrybus.foundation.text import printable
from ferrybus.processing_steps.archives.deflate64 import DEFLATE64
from ferrybus.processing_steps.base import BadContent, StepError

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_UNICODE_PATH = 0x7075
_UNIX = 3
_DOS_FOLDER, _DOS_LABEL = 0x10, 0x08  # with both, the attributes are just unset: all ones
_MOST_FOLDERS = 32
_METHODS = {6: "Implode", 12: "bzip2", 14: "LZMA", 93: "Zstandard", 95: "xz", 98: "PPMd"}


class Member(NamedTuple):
    path: str  # with / between folders
    entry: ZipInfo

    @property
    def is_litter(self) -> bool:
        """What macOS adds by itself."""
        *folders, name = self.path.split("/")
        return "__MACOSX" in folders or name == ".DS_Store" or name.startswith("._")

    def require_readable(self) -> None:
        entry = self.entry
        if stat.S_IFMT(entry.external_attr >> 16) == stat.S_IFLNK:
            raise refusal(
                self.path, "is a link. Ask the sender for the file itself, or leave it out by 'match'."
            )
        if entry.flag_bits & _ENCRYPTED:
            raise refusal(
                self.path, "is encrypted, and 'unzip' takes no password. Ask the sender to use PGP instead."
            )
        # zipfile reads bzip2 and LZMA too, but with no bound on the memory that one read can take.
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED, DEFLATE64):
            method = _METHODS.get(entry.compress_type, f"method {entry.compress_type}")
            raise refusal(self.path, f"is compressed with {method}. Ask the sender to use plain Deflate.")


def refusal(path: str, problem: str) -> BadContent:
    return BadContent(f"'{printable(path[:300])}' in the archive {problem}")


def member_for(entry: ZipInfo, name_encoding: str | None) -> Member | None:
    """None for a folder. Raises BadContent for a name that is not safe."""
    written = _name_of(entry, name_encoding)
    path = written.replace("\\", "/")
    parts = [part for part in path.split("/") if part not in ("", ".")]
    is_empty = not entry.file_size
    is_folder = path.endswith("/") or entry.external_attr & (_DOS_FOLDER | _DOS_LABEL) == _DOS_FOLDER
    if is_empty and is_folder:
        return None
    if path.startswith("/") or ".." in parts or re.match(r"[A-Za-z]:", "/".join(parts)):
        raise refusal(written, "leads out of its folder. Ask the sender for relative names.")
    if not parts or path.endswith("/") or any(char < " " for char in path):
        raise refusal(written, "has no name, or a control character in it. Ask the sender to rename it.")
    if len(parts) > _MOST_FOLDERS + 1 or any(len(part.encode()) > MAX_NAME_BYTES for part in parts):
        raise refusal(
            written,
            f"has a name of over {MAX_NAME_BYTES} bytes, or lies over {_MOST_FOLDERS} folders deep. "
            "Ask the sender to shorten it.",
        )
    if any(part.startswith(OWN_PREFIX) for part in parts):
        raise refusal(written, "is named like ferrybus's own files. Ask the sender to leave it out.")
    return Member("/".join(parts), entry)


def _name_of(entry: ZipInfo, name_encoding: str | None) -> str:
    if entry.flag_bits & _UTF8_NAME:
        return entry.orig_filename
    raw = entry.orig_filename.encode("cp437")
    if unicode_path := _unicode_path(entry.extra, raw):
        codecs = ["utf-8"]
        raw = unicode_path
    elif name_encoding:
        codecs = [name_encoding]
    else:  # macOS and Linux write UTF-8 without saying so, and have no use for the format's own cp437
        codecs = ["utf-8"] if entry.create_system == _UNIX else ["utf-8", "cp437"]
    for codec in codecs:
        try:
            return raw.decode(codec)
        except UnicodeDecodeError:
            continue
    raise StepError(  # the archive is sound, and a setting mends this
        f"'{printable(raw.decode('ascii', 'backslashreplace')[:300])}' in the archive has a name that is not "
        f"{codecs[0]}. Set 'name_encoding' to the sender's code page."
    )


def _unicode_path(extra: bytes, raw_name: bytes) -> bytes:
    """The UTF-8 name that WinZip and Info-ZIP add. Its checksum shows whether the member was renamed since."""
    position, expected = 0, struct.pack("<BL", 1, zlib.crc32(raw_name))
    while position + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, position)
        position += 4 + size
        field = extra[position - size : position]
        if kind == _UNICODE_PATH and field.startswith(expected):
            return field.removeprefix(expected)
    return b""
