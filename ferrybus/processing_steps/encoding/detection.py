"""Choosing among named encodings. A wrong choice would change people's names silently, so a doubt is an error."""

import codecs
import hashlib
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress

from ferrybus.processing_steps.base import CHUNK_SIZE, BadContent, File, StepError
from ferrybus.processing_steps.encoding.charsets import (
    MARKS,
    WITHOUT_ORDER,
    can_encode,
    find_charset,
    is_single_byte,
    label,
)
from ferrybus.processing_steps.encoding.declarations import declared_names

_SAMPLE = 4096  # characters
_TELLING = re.compile(r"[^\t\n\r -~]")
_AROUND = 40
_NO_LETTERS = re.compile(r"[^\w\x00-\x1f\x7f-\x9f]+|[\d_]+")
# charset-normalizer calls a text unreadable from 0.2 on. It misjudges short ones, hence a margin and a least length.
_CLEAN, _GARBLED, _LEAST_LETTERS = 0.05, 0.5, 100
_MOSTLY = 0.8  # of a garbled text is beyond ASCII. A list of Finnish names is not, however messy it looks.
_BEYOND_CHANCE = 8  # different characters that are well-formed UTF-8
_USUAL = ("utf_8", "cp1252", "cp1250", "cp1251", "cp850", "cp037", "utf_16_le", "utf_16_be", "shift_jis")


class _Reading:
    """A whole file in one encoding. Raises UnicodeError if it is not text in that."""

    def __init__(self, file: File, name: str) -> None:
        self.name, self.codec = name, find_charset(name).ordered
        self.head = self.unusual = ""
        decoder, digest = codecs.getincrementaldecoder(self.codec)(), hashlib.sha256()
        for chunk in file.chunks():
            piece = decoder.decode(chunk)
            if "\0" in piece:
                raise UnicodeError("NUL, as in UTF-16 without a mark")
            digest.update(piece.encode("utf-8", "surrogatepass"))
            self.head = self.head or piece[:_SAMPLE]
            self._collect(piece)
        digest.update(decoder.decode(b"", final=True).encode("utf-8", "surrogatepass"))
        self.digest = digest.digest()

    def _collect(self, piece: str) -> None:
        """The stretches around what is not plain ASCII, since the rest tells little."""
        end = 0
        while len(self.unusual) < _SAMPLE and (found := _TELLING.search(piece, end)):
            start, end = max(end, found.start() - _AROUND), found.end() + _AROUND
            self.unusual += piece[start:end]

    @property
    def sample(self) -> str:
        return self.unusual or self.head

    @property
    def is_declared(self) -> bool:
        with suppress(ValueError):
            return any(find_charset(name).codec == self.codec for name in declared_names(self.head))
        return False


def detect(file: File, candidates: Sequence[str]) -> tuple[str, str]:
    """The encoding's name, and the evidence for it."""
    if stated := _stated(file, candidates):
        return stated
    readings = []
    for name in candidates:
        if find_charset(name).codec not in WITHOUT_ORDER:  # these need their mark
            with suppress(UnicodeError):
                readings.append(_Reading(file, name))
    if not readings:
        with file.open() as reader:
            hint = hint_for(reader.read(CHUNK_SIZE), candidates)
        raise BadContent(
            f"the file has no byte-order mark, and is not valid in {' or '.join(candidates)}, or holds NUL "
            f"characters. Check 'candidates'.{hint}"
        )
    if declared := next((reading for reading in readings if reading.is_declared), None):
        return declared.name, "declaration"
    different = list({reading.digest: reading for reading in reversed(readings)}.values())[::-1]
    if len(different) == 1:
        return different[0].name, "the only valid reading"
    for evidence, beats in (("well-formed UTF-8", _wins_as_utf8), ("the others are garbled", _reads_better)):
        for reading in different:
            if all(beats(reading, other) for other in different if other is not reading):
                return reading.name, evidence
    raise StepError(
        f"the file reads differently as {' and '.join(reading.name for reading in different)}, and nothing in it "
        "tells which is right. Ask the sender, and set 'from' or shorten 'candidates'."
    )


def hint_for(sample: bytes, ruled_out: Sequence[str]) -> str:
    """A sentence for an error about bytes that are not valid, or nothing."""
    from charset_normalizer import from_bytes

    wrong = {find_charset(name).ordered for name in ruled_out}
    others = [name for name in _USUAL if find_charset(name).codec not in wrong]
    fitting = {
        name for match in from_bytes(sample, cp_isolation=others) for name in match.could_be_from_charset
    }
    names = [label(find_charset(name).codec, marked=False) for name in others if name in fitting]
    return f" As a guess, it may be {' or '.join(names[:3])}." if names else ""


def _stated(file: File, candidates: Sequence[str]) -> tuple[str, str] | None:
    with file.open() as reader:
        head = reader.read(4)
    marked = next((codec for codec, mark in MARKS.items() if head.startswith(mark)), None)
    if not (codec := file.encoding or marked):
        return None
    evidence = "the step before" if file.encoding else "its byte-order mark"
    if not any(find_charset(name).agrees_with(find_charset(codec).ordered) for name in candidates):
        kind = StepError if file.encoding else BadContent
        raise kind(f"the file is in {codec}, according to {evidence}. Add that to 'candidates'.")
    return codec, evidence


def _wins_as_utf8(reading: _Reading, other: _Reading) -> bool:
    """Text in a code page is well-formed UTF-8 only by chance, as in `CAFÉ®`, and then spells rare characters."""
    if reading.codec != "utf-8":
        return False
    beyond_ascii = {char for char in unicodedata.normalize("NFC", reading.unusual) if not char.isascii()}
    if len(beyond_ascii) >= _BEYOND_CHANCE:
        return True
    return is_single_byte(other.codec) and any(can_encode(char, other.codec) for char in beyond_ascii)


def _reads_better(reading: _Reading, other: _Reading) -> bool:
    from charset_normalizer.md import mess_ratio

    # Signs do not count against the other, or a price list with £ would lose to a page that has a letter there.
    words = _NO_LETTERS.sub(" ", other.sample)
    return (
        sum(map(str.isalpha, reading.sample)) >= _LEAST_LETTERS
        and len(_TELLING.findall(words)) >= _MOSTLY * len(words.replace(" ", ""))
        and mess_ratio(reading.sample, maximum_threshold=10) <= _CLEAN
        and mess_ratio(words, maximum_threshold=10) >= _GARBLED
    )
