"""The names of text encodings, as Python, .NET and IANA spell them, and their byte-order marks."""

import codecs
import re
import unicodedata
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from ferrybus.processing_steps.encoding import ebcdic

# UTF-32 comes first, because its little-endian mark starts like that of UTF-16.
MARKS = {
    codec: "\ufeff".encode(codec) for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")
}
WITHOUT_ORDER = ("utf-16", "utf-32")

_NOT_CHARSETS = {"charmap", "idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape"}
_CODE_PAGES = {
    1200: "utf-16-le",
    1201: "utf-16-be",
    10000: "mac-roman",
    12000: "utf-32-le",
    12001: "utf-32-be",
    20127: "ascii",
    20273: "cp273",
    20424: "cp424",
    20866: "koi8-r",
    21866: "koi8-u",
    50220: "iso2022-jp",
    51932: "euc-jp",
    51949: "euc-kr",
    54936: "gb18030",
    65000: "utf-7",
    65001: "utf-8",
} | {28590 + part: f"iso8859-{part}" for part in (*range(1, 10), 13, 15)}
_CODE_PAGES |= {page: codec for codec, page in ebcdic.CODECS.items()}
_CODE_PAGES |= {20000 + page: f"ibm{page}" for page in (277, 278, 280, 284, 285, 297, 871, 1025)}
_ALIASES = {
    "unicode": "utf-16-le",
    "unicodefffe": "utf-16-be",
    "bigendianunicode": "utf-16-be",
    "utf8bom": "utf-8-sig",
    "utf8nobom": "utf-8",
    "windows31j": "cp932",
}
_LABELS = {
    "ascii": "US-ASCII",
    "cp858": "IBM00858",
    "cp874": "windows-874",
    "cp932": "Windows-31J",
    "cp949": "windows-949",
    "cp950": "windows-950",
    "cp1140": "IBM01140",
    **{f"ibm{page}": f"IBM0{page}" for page in range(1141, 1150)},
    "mac-roman": "macintosh",
    "shift_jis": "Shift_JIS",
}
_COMMON = (
    *("utf-8", "utf-16", "utf-16le", "utf-16be", "utf-32", "unicode", "ascii", "latin1"),
    *("windows-1252", "iso-8859-1", "iso-8859-15", "ibm037", "ibm500", "ibm850", "shift_jis"),
)


@dataclass(frozen=True)
class Charset:
    codec: str
    """Python's name. Only those in WITHOUT_ORDER leave the byte order open."""

    marked: bool
    """Whether the name implies a byte-order mark in what is written."""

    @property
    def ordered(self) -> str:
        """The codec to write with: little-endian unless told, on every machine."""
        return f"{self.codec}-le" if self.codec in WITHOUT_ORDER else self.codec

    def agrees_with(self, codec: str) -> bool:
        """Whether one text can rightly be called both this and `codec`."""
        one, other = sorted((self.codec, codec), key=len)
        if one == other or (one in WITHOUT_ORDER and other.startswith(one)):
            return True
        return "ascii" in (one, other) and _extends_ascii(one) and _extends_ascii(other)


def find_charset(name: str) -> Charset:
    """Raise ValueError, with a suggestion, unless `name` is a text encoding."""
    folded = re.sub(r"[-_\s]", "", name.lower())
    if folded in ("ansi", "default", "oem", "mbcs"):
        raise ValueError(
            f"'{name}' differs from machine to machine. Name the code page, such as windows-1252."
        )
    if folded == "ebcdic":
        raise ValueError(
            "there are many EBCDIC code pages. Name the host's, such as ibm037, ibm500 or ibm1047."
        )
    spellings = [_ALIASES.get(folded, name), folded]
    if page := re.fullmatch(r"(?:cp|ibm|ccsid|ebcdic|windows|win|dos)?([0-9]{1,5})", folded):
        spellings.insert(0, _CODE_PAGES.get(int(page[1]), f"cp{int(page[1]):03}"))
    for spelling in spellings:
        try:
            codec = codecs.lookup(spelling).name
            "".encode(codec)  # refuses codecs such as base64
        except (LookupError, ValueError):
            continue
        if codec not in _NOT_CHARSETS and not _is_foreign(codec):
            marked = codec in (*WITHOUT_ORDER, "utf-8-sig") or folded == "unicode"
            return Charset(codec.removesuffix("-sig"), marked)
    # A neighbouring code page would look like a correction, and silently give other letters.
    close = [] if page else get_close_matches(name.lower(), _COMMON, n=1)
    hint = f"Did you mean '{close[0]}'?" if close else "Use a name such as utf-8, windows-1252 or ibm037."
    raise ValueError(f"'{name}' is not a known text encoding. {hint}")


def _known(name: str) -> str:
    find_charset(name)
    return name


EncodingName = Annotated[
    str,
    AfterValidator(_known),
    BeforeValidator(lambda name: str(name) if type(name) is int else name, json_schema_input_type=str | int),
]


def label(codec: str, marked: bool) -> str:
    """The name by which XML and HTML readers know `codec`."""
    if codec.startswith(WITHOUT_ORDER):
        return (codec[:6] if marked else codec[:6] + codec[7:]).upper()
    if codec in _LABELS:
        return _LABELS[codec]
    if codec.startswith("cp"):
        return f"windows-{codec[2:]}" if codec.startswith("cp125") else f"IBM{codec[2:]}"
    return re.sub("^ISO(?=[0-9])", "ISO-", codec.upper().replace("_", "-"))


def can_encode(text: str, codec: str) -> bool:
    try:
        text.encode(codec)
    except UnicodeEncodeError:
        return False
    return True


def is_single_byte(codec: str) -> bool:
    decoder = codecs.getincrementaldecoder(codec)("replace")
    return codec != "utf-8" and all(len(decoder.decode(bytes([byte]))) == 1 for byte in range(256))


def character_name(char: str) -> str:
    return f"U+{ord(char):04X} {unicodedata.name(char, '')}".rstrip()


def _is_foreign(codec: str) -> bool:
    """The package `ebcdic` registers more pages once it is imported. A name must not work only sometimes."""
    return getattr(codecs.lookup(codec).incrementaldecoder, "__module__", "").startswith("ebcdic.")


def _extends_ascii(codec: str) -> bool:
    every = bytes(range(32, 127))
    return every.decode(codec, "replace") == every.decode("ascii")
