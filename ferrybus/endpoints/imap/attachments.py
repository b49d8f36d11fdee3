"""One mail as the messages of a queue: one for each file to deliver, and one for each reason to fail."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from ferrybus.endpoints.imap import mime
from ferrybus.endpoints.imap.settings import Selection
from ferrybus.endpoints.queue import Message
from ferrybus.foundation.names import numbered
from ferrybus.foundation.text import printable

HEADERS = "FROM SUBJECT DATE MESSAGE-ID"
_LONGEST_SHOWN = 200


class Heading(NamedTuple):
    """What is known of a mail before it is downloaded."""

    uid: int
    size: int
    arrived: int  # seconds since 1970. A mail keeps this when it is moved.
    sender: str
    subject: str
    date: str
    message_id: str

    @classmethod
    def read(cls, uid: int, size: int, arrived: int, raw: bytes) -> "Heading":
        headers = mime.read_headers(raw)
        subject = " ".join(mime.text_of(headers.get("Subject", "")).split())
        date, message_id = (headers.get(key, "").strip() for key in ("Date", "Message-ID"))
        return cls(uid, size, arrived, mime.sender_of(headers), subject, date, message_id)


def messages_of(heading: Heading, raw: bytes | None, selection: Selection) -> list[Message]:
    """None for a mail that is to be left alone. `raw` is None for a mail that was not downloaded."""
    headers = {"from": heading.sender, "subject": heading.subject, "message_id": heading.message_id}
    files, left_out = _choose(heading, raw, selection)
    headers |= {"left_out": ", ".join(left_out)} if left_out else {}
    headers = {key: printable(value[:_LONGEST_SHOWN]) for key, value in headers.items()}
    mail = f"the mail '{headers['subject']}' from {headers['from'] or 'nobody'}"
    messages, taken = [], set[str]()
    for file in files:
        names = (numbered(file.name or "mail", number) for number in range(len(files)))
        name = next(each for each in names if each.casefold() not in taken)
        taken.add(name.casefold())
        refusal = file.fault and f"{f'{name} in {mail}' if file.name else mail} {file.fault}."
        messages.append(
            Message(
                _identity(heading, name, file.body),
                name,
                file.body,
                headers,
                enqueued_ns=heading.arrived * 10**9,
                origin=mail,
                refusal=refusal,
            )
        )
    ids = tuple(each.id for each in messages)
    return [replace(each, sent_with=ids) for each in messages]


def _choose(heading: Heading, raw: bytes | None, selection: Selection) -> tuple[list[mime.File], list[str]]:
    """The files to take, and the names of the others. A file without a name stands for the whole mail."""
    settings = selection.settings
    if max(heading.size, len(raw or b"")) > settings.max_message_size:
        fault = f"is too large: 'max_message_size' is {settings.max_message_size:,} bytes"
        return [mime.File("", fault=fault)], []
    if raw is None:
        return [mime.File("", fault="is listed by the server, which does not hand it out")], []
    try:
        contents = mime.read_mail(raw)
    except mime.Unreadable as why:
        return [mime.File("", fault=str(why))], []
    except (ValueError, LookupError, TypeError):  # as `email` raises for some malformed headers
        return [mime.File("", fault="has a header that cannot be read")], []
    files, left_out = [], []
    for file in contents.files:
        is_decoration = file.image_id in contents.shown and not settings.inline_images
        if file.hides_files or (selection.takes_file(file.name) and not is_decoration):
            files.append(file)
        else:
            left_out.append(file.name)
    if files or not settings.reject_to:
        return files, left_out
    only = f" to take, only {printable(', '.join(left_out)[:_LONGEST_SHOWN])}" if left_out else ""
    return [mime.File("", fault=f"has no attachment{only}")], left_out


def _identity(heading: Heading, name: str, body: bytes) -> str:
    """Not by UID, which changes when a person moves the mail away and back, or the server rebuilds the folder."""
    facts = (heading.arrived, heading.sender, heading.subject, heading.date, heading.message_id, name)
    digest = hashlib.sha256(ascii(facts).encode())
    digest.update(body)
    return digest.hexdigest()[:32]
