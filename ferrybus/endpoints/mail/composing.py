"""The mail that carries one file."""

import base64
import hashlib
import mimetypes
import os
import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from email.message import EmailMessage
from email.utils import format_datetime
from math import ceil
from urllib.parse import quote

from ferrybus.endpoints.mail.headers import POLICY, address, one_line
from ferrybus.endpoints.sending import Outgoing
from ferrybus.foundation import clock
from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.text import printable

_BYTES_IN_A_LINE = 57
_BOUNDARY = "=_ferrybus"  # base64 and quoted-printable never give `=_`


def message_id(outgoing: Outgoing, sender: str) -> str:
    domain = split_mailbox(sender)[1].rpartition("@")[2]
    return f"<ferrybus-{hashlib.sha256(outgoing.id.encode()).hexdigest()[:32]}@{domain}>"


def compose(
    outgoing: Outgoing, sender: str, recipients: Sequence[str]
) -> tuple[int, AsyncGenerator[bytes, None]]:
    """Its size, and its text in pieces of whole lines. The file is encoded as it is read."""
    opening = address(_opening(outgoing, sender), sender, recipients)
    closing = f"\r\n--{_BOUNDARY}--\r\n".encode()

    async def pieces() -> AsyncGenerator[bytes, None]:
        yield opening
        rest = b""
        async with aclosing(outgoing.chunks()) as chunks:
            async for chunk in chunks:
                rest += chunk
                whole = len(rest) - len(rest) % _BYTES_IN_A_LINE
                yield _encoded(rest[:whole])
                rest = rest[whole:]
        yield _encoded(rest) + closing

    encoded = 4 * ceil(outgoing.size / 3) + 2 * ceil(outgoing.size / _BYTES_IN_A_LINE)
    return len(opening) + encoded + len(closing), pieces()


def _opening(outgoing: Outgoing, sender: str) -> bytes:
    name, text = outgoing.name, EmailMessage(POLICY)
    about = f"{printable(name)}\n{outgoing.size:,} bytes\nSHA-256 {outgoing.sha256}"
    text.set_content(
        outgoing.fields.get("body", about).encode(errors="replace").decode(), cte="quoted-printable"
    )
    subject = POLICY.header_store_parse("Subject", one_line(outgoing.fields.get("subject", name)))
    lines = [
        f"Message-ID: {message_id(outgoing, sender)}",
        f"Date: {format_datetime(clock.now().astimezone())}",
        POLICY.fold(*subject).rstrip("\r\n"),
        "Auto-Submitted: auto-generated",  # so that no out-of-office answer comes
        "MIME-Version: 1.0",
        f'Content-Type: multipart/mixed; boundary="{_BOUNDARY}"',
        "",
        f"--{_BOUNDARY}",
        text.as_string(),
        f"--{_BOUNDARY}",
        f"Content-Type: {_media_type(name)}",
        f"Content-Disposition: attachment;\r\n {_name_parameter(name)}",
        "Content-Transfer-Encoding: base64",
        "\r\n",
    ]
    return "\r\n".join(lines).encode("ascii")


def _media_type(name: str) -> str:
    """Never text or a message, whose line breaks and character set a mail system may convert."""
    guess = mimetypes.types_map.get(os.path.splitext(name)[1].lower(), "")
    return guess if guess.startswith(("application/", "image/")) else "application/octet-stream"


def _name_parameter(name: str) -> str:
    if re.fullmatch(r"[\w.()+-][\w .()+-]*", name, re.ASCII):
        return f'filename="{name}"'
    return f"filename*=utf-8''{quote(os.fsencode(name), safe='')}"


def _encoded(data: bytes) -> bytes:
    return base64.encodebytes(data).replace(b"\n", b"\r\n")
