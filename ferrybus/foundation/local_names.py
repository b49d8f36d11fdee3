"""Names that this process cannot spell: in a locale that is not UTF-8, Python has no bytes for most letters."""

import os
import sys

EVERY_NAME_FITS = sys.getfilesystemencoding() == "utf-8"


def why_unspellable(text: str) -> str | None:
    """Of a path or a program's argument. It is not quoted whole, since it may hold a secret."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        return (
            f"the letter U+{ord(text[error.start]):04X} cannot be in a local name, because the locale's encoding is "
            f"{sys.getfilesystemencoding()}. Start ferrybus with LC_ALL=C.UTF-8, or with PYTHONUTF8=1."
        )
    return None
