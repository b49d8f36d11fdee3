"""`${...}` in a configuration: values from the environment and from files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ferrybus.foundation.errors import UsageError, describe

_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_NO_DEFAULT = re.compile(r"\$\{(?:[A-Za-z_]\w*|file:[^}]+)\}")


class UnresolvedReference(UsageError):
    pass


class Resolved(str):
    """Text whose references were filled in. It remembers how it was written."""

    written: str


@dataclass(frozen=True)
class Unresolved:
    """Stands in for text whose reference has no value. Only a secret accepts it, until it is used."""

    written: str
    reason: str


def resolve(written: str, folder: Path) -> str:
    return _REFERENCE.sub(lambda found: _look_up(found, folder), written)


def try_resolve(written: str, folder: Path) -> str | Unresolved:
    if "${" not in written:
        return written
    try:
        resolved = Resolved(resolve(written, folder))
    except UnresolvedReference as error:
        return Unresolved(written, str(error))
    resolved.written = written
    return resolved


def is_bare_reference(written: str) -> bool:
    """Whether the text only says where a value is, and so gives nothing away."""
    return _NO_DEFAULT.fullmatch(written) is not None


def _look_up(found: re.Match[str], folder: Path) -> str:
    if found[0] == "$${":
        return "${"
    inside, closed = found.groups()
    if closed and inside.startswith("file:"):
        path = folder / os.path.expanduser(inside.removeprefix("file:").strip())
        try:
            return path.read_text(encoding="utf-8-sig").rstrip("\r\n")
        except OSError as error:
            raise UnresolvedReference(f"cannot read the value's file: {describe(error)}.") from None
        except UnicodeDecodeError:
            raise UnresolvedReference(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    variable = _VARIABLE.fullmatch(inside)
    if not (closed and variable):
        # The text is not shown, because it may be part of a password.
        raise UnresolvedReference(
            "this is not a reference. Write ${NAME}, ${NAME:-default} or ${file:path}, or $${ for a plain ${."
        )
    name, default = variable.groups()
    # Empty counts as unset: "${ROOT}/in" must not quietly become "/in".
    value = os.environ.get(name) or default
    if value is None:
        raise UnresolvedReference(f"the environment variable {name} is not set, or is empty. Set it.")
    return value
