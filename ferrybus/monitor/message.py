"""A mail as bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime

from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.text import printable
from ferrybus.monitor.attachment import Attachment

_POLICY = policy.SMTP.clone(cte_type="7bit")  # which every server takes
_LONGEST_SUBJECT = 250


@dataclass
class Draft:
    subject: str
    text: str
    html: str | None = None
    attachments: Sequence[Attachment] = ()

    def __post_init__(self) -> None:
        self.subject = _one_line(self.subject)


def compose(draft: Draft, message_id: str, time: datetime) -> bytes:
    """All but the sender and the recipients, which may be corrected while the mail waits."""
    message = EmailMessage(_POLICY)
    message["Subject"] = draft.subject
    message["Date"] = format_datetime(time.astimezone())
    message["Auto-Submitted"] = "auto-generated"  # so that no out-of-office answer comes
    message.set_content(draft.text, cte="quoted-printable")
    if draft.html is not None:
        message.add_alternative(draft.html, subtype="html", cte="quoted-printable")
    for name, media_type, content in draft.attachments:
        kind, subtype = media_type.split("/")
        charset = {"charset": "utf-8"} if kind == "text" else {}
        message.add_attachment(content, kind, subtype, filename=name, params=charset)
    # The library would fold a long id into encoded words.
    return f"Message-ID: {message_id}\r\n".encode() + message.as_bytes()


def address(composed: bytes, sender: str, recipients: Sequence[str]) -> bytes:
    name, mailbox = split_mailbox(sender)
    headers = EmailMessage(_POLICY)
    headers["From"] = Address(_one_line(name), addr_spec=mailbox)
    to = ",\r\n ".join(recipients)
    return _POLICY.fold_binary("From", headers["From"]) + f"To: {to}\r\n".encode() + composed


def _one_line(text: str) -> str:
    # `=?` begins an encoded word, which the library would decode, line breaks and all.
    line = printable(" ".join(text[: 40 * _LONGEST_SUBJECT].split())).replace("=?", "= ?")
    return line if len(line) <= _LONGEST_SUBJECT else line[: _LONGEST_SUBJECT - 1] + "…"
