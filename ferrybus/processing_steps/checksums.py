"""Checksums as tools write them: sha256sum and its kin, BSD, OpenSSL, certutil, PowerShell, or a bare hash."""

import base64
import codecs
import hashlib
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from ferrybus.foundation.macros import check_macros, macros_in
from ferrybus.processing_steps.base import BadContent, Checksum, File

_BY_LENGTH = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_HASH = "(?P<digest>{})".format("|".join(f"[0-9a-f]{{{length}}}" for length in reversed(_BY_LENGTH)))
_ALGORITHM = r"(?:md5|sha2?-?(?:1|224|256|384|512))"
_FORMS = (  # compiled on first use, as that takes 2 ms and every run imports this
    rf"(?P<escaped>\\)?{_HASH}(?:\s+\*?(?P<name>.+))?",  # sha256sum, or bare
    rf"(?P<escaped>\\)?{_ALGORITHM} ?\((?P<name>.+)\) ?= ?{_HASH}",  # BSD, OpenSSL
    rf'"?{_ALGORITHM}"?[\s,;:=]+"?{_HASH}"?(?:[\s,;]+"?(?P<name>[^"]+)"?)?',  # Get-FileHash: table, CSV
    rf"Hash\s*:\s*{_HASH}",  # Get-FileHash | Format-List
)
_SPACED_PAIRS = r"[0-9a-fA-F]{2}(?: [0-9a-fA-F]{2}){15,}"  # certutil before Windows 10
_LONGEST_LINE = 5000
_LARGEST_SIGNATURE = 32 * 1024  # it goes on record with its file


class Listed(NamedTuple):
    digest: str
    name: str  # may be empty


def one_for_each_file(pattern: str) -> str:
    """Validates the name pattern of a checksum file or a signature."""
    check_macros(pattern, frozenset({"SourceFileName", "SourceFileExtension"}))
    if "*" not in pattern and "SourceFileName" not in macros_in(pattern):
        raise ValueError(
            "name it after its file, as in '*.sha256' or '*.sig'. For one list of many files, write "
            f"'set: {{manifest: {pattern}}}' on the source."
        )
    if not pattern.lower().replace("%sourcefilename%", "").replace("%sourcefileextension%", "").strip("*"):
        raise ValueError("this is the file's own name. Add to it, as in '*.sha256' or '*.sig'.")
    return pattern


def lines_of(content: bytes) -> Iterator[tuple[int, str]]:
    """Numbered, without blank lines and comments. PowerShell's `>` writes UTF-16 with a mark."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", "replace")
    else:
        text = content.decode("utf-8-sig", "surrogateescape")  # as names in a listing are
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), start=1):
        line = line.strip().strip("\x1a\ufeff\u200b").strip()
        if line and not re.match(r"#(\s|#|TYPE |$)", line):
            yield number, line


def parse_line(line: str) -> Listed | None:
    if len(line) > _LONGEST_LINE:
        return None
    if re.fullmatch(_SPACED_PAIRS, line):
        line = line.replace(" ", "")
    for form in _FORMS:
        if found := re.fullmatch(form, line, re.IGNORECASE):
            parts = found.groupdict()
            name = parts.get("name") or ""
            return Listed(
                parts["digest"].lower(), name.replace("\\\\", "\\") if parts.get("escaped") else name
            )
    return None


def comparable(name: str) -> str:
    """For names that were typed on another system."""
    return unicodedata.normalize("NFC", name).casefold()


def checksum_for(name: str, file_name: str, content: bytes) -> Checksum:
    """What the checksum file `file_name` says of the file `name`. A lone hash counts whatever name it has."""
    listed = [each for _, line in lines_of(content) if (each := parse_line(line))]
    if not listed:
        problem = "holds no MD5, SHA-1 or SHA-2 hash. Write it with sha256sum, certutil or Get-FileHash"
        return Checksum(file_name, "", problem)
    if len({each.digest for each in listed}) > 1 and any(each.name for each in listed):
        named = [(re.split(r"[/\\]", each.name)[-1], each) for each in listed]
        listed = [each for own, each in named if own == name] or [
            each for own, each in named if comparable(own) == comparable(name)
        ]
    if not listed:
        return Checksum(file_name, "", f"has hashes of other files, but none for {name}")
    longest = max(len(each.digest) for each in listed)
    strongest = {each.digest for each in listed if len(each.digest) == longest}
    if len(strongest) > 1:
        return Checksum(file_name, "", f"has several hashes, and does not say which is that of {name}")
    return Checksum(file_name, strongest.pop())


def signature_in(file_name: str, content: bytes) -> Checksum:
    if len(content) > _LARGEST_SIGNATURE:
        return Checksum(file_name, "", "is over 32 KiB, so it is no detached signature")
    return Checksum(file_name, "", signature=base64.b64encode(content).decode())


def require_match(file: File, checksum: Checksum) -> str:
    """Returns the algorithm, which the hash's length tells."""
    if checksum.problem:
        raise BadContent(f"{checksum.file_name} {checksum.problem}.")
    algorithm, actual = _BY_LENGTH[len(checksum.digest)], file.sha256
    if algorithm != "sha256":
        running = hashlib.new(algorithm, usedforsecurity=False)
        for chunk in file.chunks():
            running.update(chunk)
        actual = running.hexdigest()
    if actual != checksum.digest:
        raise BadContent(
            f"its {algorithm.upper()} is {actual}, but {checksum.file_name} says {checksum.digest}. "
            "Ask the sender for both files again."
        )
    return algorithm
