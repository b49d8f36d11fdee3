"""The files in a mail.

Python's `email` reads the headers. The bodies are cut out and decoded here, because it would take six times the
mail's size, and would decode broken base64 as well as it can.
"""

import binascii
import io
import mimetypes
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email import policy
from email.message import Message
from email.parser import HeaderParser
from email.utils import getaddresses
from typing import NamedTuple
from urllib.parse import unquote

from ferrybus.foundation.names import MAX_NAME_BYTES, split_extension

MOST_PARTS = 500
DEEPEST = 20
LONGEST_HEADERS = 256 * 1024
_LONGEST_VALUE = 2000  # characters of one header. Decoding a longer one takes quadratic time.
_DECODED_AT_ONCE = 2**20
_END_OF_HEADERS = re.compile(rb"\A\r?\n|\n\r?\n")
_TEXT = re.compile("text/(plain|html|enriched|richtext|calendar|watch-html|x-amp-html)")
_UUENCODED = re.compile(rb"^begin(?:-base64)? [0-7]{3,4} ([^\r\n]{1,255})\r?\n[!-z]{5}", re.MULTILINE)
_IMAGE_LINK = re.compile(rb"""cid:([^\s"'<>)]+)""")
_OVERHEAD = (("multipart/signed", 1), ("multipart/appledouble", 0))  # a signature, and a Mac's resource fork
_WRAPPED = "is encrypted, or wrapped in its signature, which ferrybus cannot open"


class Unreadable(Exception):
    """Its text completes "it ..."."""


class File(NamedTuple):
    name: str
    body: bytes = b""
    fault: str = ""  # why it cannot be read. It completes "it ...".
    hides_files: bool = False  # which there is no telling the names of
    image_id: str = ""


@dataclass
class Contents:
    files: list[File] = field(default_factory=list)
    shown: set[str] = field(default_factory=set)  # the ids of the images in its HTML
    parts: int = 0


def read_headers(raw: bytes | memoryview) -> Message:
    unfolded = re.sub(r"\r?\n(?=[ \t])", "", bytes(raw[:LONGEST_HEADERS]).decode(errors="replace"))
    return HeaderParser().parsestr("\n".join(line[: 4 * _LONGEST_VALUE] for line in unfolded.split("\n")))


def text_of(value: str) -> str:
    """With its encoded words (RFC 2047) decoded."""
    value = value[:_LONGEST_VALUE]
    if "=?" in value:
        with suppress(UnicodeError):  # as for half of an emoji
            return str(policy.default.header_factory("comments", value))
    return value


def sender_of(headers: Message) -> str:
    """The address, never the name before it, which may look like another address."""
    value = re.sub(r"\A[^<]*<(?=[^<]*\Z)", "<", headers.get("From", ""))[:_LONGEST_VALUE]
    try:
        return getaddresses([value])[0][1]
    except (IndexError, RecursionError):  # no address, or comments within comments
        return ""


def read_mail(raw: bytes) -> Contents:
    contents = Contents()
    _walk(memoryview(raw), contents, 0, "text/plain")
    return contents


def _walk(raw: memoryview, contents: Contents, depth: int, default_type: str) -> None:
    contents.parts += 1
    if contents.parts > MOST_PARTS or depth > DEEPEST:
        raise Unreadable(f"has over {MOST_PARTS} parts, or nests them over {DEEPEST} deep")
    gap = _END_OF_HEADERS.search(raw)
    head, body = (raw[: gap.start()], raw[gap.end() :]) if gap else (raw, raw[:0])
    if len(head) > LONGEST_HEADERS:
        raise Unreadable(f"has over {LONGEST_HEADERS:,} bytes of headers")
    headers = read_headers(head)
    if headers.get_payload():
        raise Unreadable("has a line among its headers that is no header")
    headers.set_default_type(default_type)
    kind, name = headers.get_content_type(), _safe(text_of(headers.get_filename("")))
    if kind == "multipart/report":  # a bounce or a receipt, which quotes our own mail
        return
    if why := _why_sealed(kind, name, is_whole_mail=depth == 0):
        contents.files.append(File(name, fault=why, hides_files=True))
    elif kind.startswith("multipart/"):
        for number, part in enumerate(_parts(body, headers.get_boundary(""))):
            if (kind, number) not in _OVERHEAD:
                _walk(
                    part,
                    contents,
                    depth + 1,
                    "message/rfc822" if kind == "multipart/digest" else "text/plain",
                )
    elif kind in ("message/rfc822", "message/global"):
        _walk(memoryview(_decode(body, headers)), contents, depth + 1, "text/plain")
    elif _TEXT.fullmatch(kind) and not name and headers.get_content_disposition() != "attachment":
        if kind == "text/html":
            contents.shown.update(map(unquote, _find(_IMAGE_LINK, body, headers)))
        elif names := _find(_UUENCODED, body, headers):
            fault = "is uuencoded in the text. Ask the sender to attach it"
            contents.files.append(
                File(_safe(names[0].decode(errors="replace")), fault=fault, hides_files=True)
            )
    else:
        name = name or f"attachment{mimetypes.guess_extension(kind) or '.bin'}"
        image_id = headers.get("Content-ID", "").strip(" \t\r<>") if kind.startswith("image/") else ""
        try:
            contents.files.append(File(name, _decode(body, headers), image_id=image_id))
        except Unreadable as why:
            contents.files.append(File(name, fault=str(why), image_id=image_id))


def _why_sealed(kind: str, name: str, *, is_whole_mail: bool) -> str:
    if kind in ("application/ms-tnef", "application/vnd.ms-tnef") or name.lower() == "winmail.dat":
        return "is in Outlook's own format. Ask the sender to use HTML or plain text, not Rich Text"
    is_smime = name.lower() == "smime.p7m" or (kind.endswith("pkcs7-mime") and is_whole_mail and not name)
    if is_smime or kind == "multipart/encrypted":
        return _WRAPPED
    return (
        "is only a piece of a mail, or a link" if kind in ("message/partial", "message/external-body") else ""
    )


def _parts(body: memoryview, boundary: str) -> Iterator[memoryview]:
    start = None
    for line in re.finditer(rb"--%b(--)?[ \t]*(?:\r?\n|\Z)" % re.escape(boundary.encode()), body):
        end = line.start()
        if end and body[end - 1] != ord("\n"):
            continue
        if start is not None:  # the line break before a boundary belongs to it
            yield body[start : max(start, end - (2 if body[end - 2] == ord("\r") else 1))]
        if line[1]:
            return
        start = line.end()
    raise Unreadable("is cut off: the end of its last part is missing")


def _decode(body: memoryview, headers: Message) -> bytes:
    encoding = headers.get("Content-Transfer-Encoding", "7bit").strip(' \t\r";').lower()
    if encoding in ("", "7bit", "8bit", "binary"):
        return bytes(body)
    if encoding == "quoted-printable":
        return binascii.a2b_qp(body)
    if encoding != "base64":
        raise Unreadable(f"has the unknown encoding {encoding[:40]!r}")
    decoded, rest = io.BytesIO(), b""
    try:
        for start in range(0, len(body), _DECODED_AT_ONCE):
            rest += bytes(body[start : start + _DECODED_AT_ONCE]).translate(None, b" \t\r\n")
            whole = len(rest) - len(rest) % 4
            decoded.write(binascii.a2b_base64(rest[:whole], strict_mode=True))
            rest = rest[whole:]
        decoded.write(binascii.a2b_base64(rest, strict_mode=True))
    except binascii.Error:
        raise Unreadable("is damaged: its base64 is cut off or holds other characters") from None
    return decoded.getvalue()


def _find(pattern: re.Pattern[bytes], body: memoryview, headers: Message) -> list[bytes]:
    try:
        return pattern.findall(_decode(body, headers))
    except Unreadable:
        return []


def _safe(name: str) -> str:
    """A stranger wrote it. It becomes a name that is neither a path nor hidden."""
    name = name.strip()
    name = "".join(
        "_" if unicodedata.category(each) in ("Cc", "Cf", "Cs", "Zl", "Zp") else each for each in name
    )
    stem, extension = split_extension(re.sub(r"\A\.|[/\\]", "_", name))
    extension = extension[: MAX_NAME_BYTES // 8]
    return stem.encode()[: MAX_NAME_BYTES - len(extension.encode())].decode(errors="ignore") + extension
