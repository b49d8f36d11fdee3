"""The headers of a mail that we send. Text in them stays text."""

from collections.abc import Sequence
from email import policy
from email.headerregistry import Address
from email.message import EmailMessage

from ferrybus.foundation.mail_addresses import split_mailbox
from ferrybus.foundation.text import printable

POLICY = policy.SMTP.clone(cte_type="7bit")  # which every server takes
_LONGEST_SUBJECT = 250


def address(composed: bytes, sender: str, recipients: Sequence[str]) -> bytes:
    name, mailbox = split_mailbox(sender)
    headers = EmailMessage(POLICY)
    headers["From"] = Address(one_line(name), addr_spec=mailbox)
    to = ",\r\n ".join(recipients)
    return POLICY.fold_binary("From", headers["From"]) + f"To: {to}\r\n".encode() + composed


def one_line(text: str) -> str:
    # `=?` begins an encoded word, which the library would decode, line breaks and all.
    line = printable(" ".join(text[: 40 * _LONGEST_SUBJECT].split())).replace("=?", "= ?")
    return line if len(line) <= _LONGEST_SUBJECT else line[: _LONGEST_SUBJECT - 1] + "…"
