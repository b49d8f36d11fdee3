"""Recognising a secret that was typed where the path of its file belongs, before an error quotes it."""

import os
import re

ADVICE = "this looks like a key or another secret, not a path. Save it in a file, and give that file's path."

_MARKS = (
    r"-{4,5} ?BEGIN [A-Z]"  # PEM, OpenPGP and SSH2
    r"|PuTTY-User-Key-File-|AGE-SECRET-KEY-"
    r"|\beyJ[\w-]{8,}\.eyJ"  # a JSON Web Token
    r"|(?i:\b(?:AccountKey|SharedAccessKey|Password)=)|[?&]sig="
    r"|://[^/\s:@]+:[^/\s@]+@"  # a URL with a password
)


def has_a_secrets_form(text: str) -> bool:
    return re.search(_MARKS, text) is not None


def is_bare_base64(text: str, path: str | os.PathLike[str]) -> bool:
    """A key without its first and last line, or a client secret. `path` is where it would lead."""
    if not re.fullmatch(
        r"(?!/)(?=\D*\d)[A-Za-z0-9+/=\s]{40,}|[\w.-]{3}[78]Q~[\w.~-]{31,}", text
    ) or os.path.lexists(path):
        return False
    # Unlike the words of a path, random letters change their case all the time.
    return "Q~" in text or len(re.findall(r"(?=[a-z][A-Z]|[A-Za-z]\d[A-Za-z])", text)) * 7 > len(text)
