"""Mail addresses, as people write them in settings."""

import re
from typing import Annotated

from pydantic import AfterValidator

from ferrybus.foundation.settings import OneOrMany
from ferrybus.foundation.text import printable

_MOST_RECIPIENTS = 100  # what every mail server must take
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"


def split_mailbox(text: str) -> tuple[str, str]:
    """The name, if any, and the address of `ops@example.com` or `Operations <ops@example.com>`."""
    named = re.fullmatch(r"([^<>@]*)<([^<>]*)>", text := text.strip())
    name, address = (named[1].strip().strip('"'), named[2].strip()) if named else ("", text)
    user, _, domain = address.rpartition("@")
    try:
        address = f"{user}@{domain.encode('idna').decode().lower()}"
    except UnicodeError:
        address = ""
    shape = rf"{_ATOM}(\.{_ATOM})*@[\w-]+(\.[\w-]+)*"
    if not (re.fullmatch(shape, address, re.ASCII) and len(address) < 255 and name.isprintable()):
        raise ValueError(f"'{printable(text)}' is not a mail address. Write one such as ops@example.com.")
    return name, address


def _recipients(texts: list[str]) -> list[str]:
    parts = [part for text in texts for part in re.findall(r'(?:"[^"]*"|[^;,\n])+', text) if part.strip()]
    addresses = list(dict.fromkeys(split_mailbox(part)[1] for part in parts))
    if not 0 < len(addresses) <= _MOST_RECIPIENTS:
        raise ValueError(f"name from 1 to {_MOST_RECIPIENTS} addresses.")
    return addresses


Recipients = Annotated[OneOrMany[str], AfterValidator(_recipients)]
