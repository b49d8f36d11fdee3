"""Reading keys as people save and paste them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from ferrybus.foundation.errors import SettingError, describe
from ferrybus.foundation.secrets import Secret

_MOST_BYTES = 2**20
_BEGIN = re.compile(rb"BEGIN PGP (?:PUBLIC|PRIVATE|SECRET) KEY BLOCK")
_HEADER = re.compile(rb"[A-Za-z]: ")
_CHECKSUM = re.compile(rb"=[A-Za-z0-9+/]{4}$")


@dataclass(frozen=True)
class KeySource:
    setting: str
    place: str  # for messages
    content: bytes = field(repr=False)  # as it was saved

    def for_gpg(self) -> bytes:
        # Armour is ASCII, so without its NULs it reads the same in UTF-16.
        text = re.sub(rb"\xc2?\xa0", b" ", self.content.replace(b"\0", b""))  # and mail has no-break spaces
        blocks = _BEGIN.split(text)[1:]
        if not all(b"END PGP" in each for each in blocks):
            raise SettingError(self.setting, f"the key in {self.place} has no END line. Copy all of it.")
        return b"".join(_tidy(each.partition(b"END PGP")[0]) for each in blocks) or self.content


def read_keys(setting: str, source: Path | Secret) -> KeySource:
    if isinstance(source, Secret):
        place, content = f"the secret '{setting}'", source.reveal().encode(errors="replace")
    else:
        place = str(source)
        try:
            with source.open("rb") as file:
                content = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise SettingError(
                setting, f"cannot read the key: {describe(error)}. Correct the path."
            ) from None
    if len(content) > _MOST_BYTES:
        raise SettingError(setting, f"{place} is over 1 MiB. Export only the key that is needed.")
    return KeySource(setting, place, content)


def _tidy(block: bytes) -> bytes:
    """Armour without what mail and editors add: quote marks, indents, blank lines and other line lengths."""
    lines = block.replace(b"\\n", b"\n").splitlines()
    text = b"".join(line for line in lines if not _HEADER.search(line + b" "))
    text = re.sub(rb"[^A-Za-z0-9+/=]", b"", text)
    checksum = found[0] if (found := _CHECKSUM.search(text)) else b""  # gpg tells damage by it
    rows = [*re.findall(rb".{1,64}", text.removesuffix(checksum)), *filter(None, [checksum])]
    # gpg goes by the packets, whatever the label says.
    return b"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n%b\n-----END PGP PUBLIC KEY BLOCK-----\n" % b"\n".join(
        rows
    )
