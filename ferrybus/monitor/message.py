"""A mail as bytes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from email.message import EmailMessage
from email.utils import format_datetime

from ferrybus.endpoints.mail.headers import POLICY, one_line
from ferrybus.monitor.attachment import Attachment


@dataclass
class Draft:
    subject: str
    text: str
    html: str | None = None
    attachments: Sequence[Attachment] = ()

    def __post_init__(self) -> None:
        self.subject = one_line(self.subject)


def compose(draft: Draft, message_id: str, time: datetime) -> bytes:
    """All but the sender and the recipients, which may be corrected while the mail waits."""
    message = EmailMessage(POLICY)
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
