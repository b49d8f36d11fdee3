"""`${...}` in a configuration: values from the environment and from files."""

import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ferrybus.foundation import pasted_secrets
from ferrybus.foundation.config_bytes import open_config_file
from ferrybus.foundation.environment import VARIABLE, chosen_environment
from ferrybus.foundation.errors import FerrybusError, UsageError, describe
from ferrybus.foundation.local_names import why_unspellable

MAX_FILE_BYTES = 2**20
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

    written: str = field(repr=False)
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


def file_path(inside: str, folder: Path) -> Path:
    """`inside` is what stands between the braces of `${file:path}`."""
    return folder / os.path.expanduser(inside.removeprefix("file:").strip())


def read_named_file(path: Path, what: str, failure: type[FerrybusError] = FerrybusError) -> str:
    """The text of a small UTF-8 file that a configuration names. `what` it holds is for messages."""
    if why := why_unspellable(str(path)):
        raise failure(f"cannot read {what}'s file: {why}")
    try:
        with io.TextIOWrapper(open_config_file(path), "utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise failure(f"cannot read {what}'s file: {describe(error)}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # UTF-16 without a mark decodes, but to this
        raise failure(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > MAX_FILE_BYTES:
        raise failure(f"{path} is over 1 MiB. Name a file that holds only {what}.")
    if not text.strip():
        raise failure(f"{path} is empty. Put {what} in it.")
    return text


def _look_up(found: re.Match[str], folder: Path) -> str:
    if found[0] == "$${":
        return "${"
    inside, closed = found.groups()
    if closed and inside.startswith("file:"):
        if pasted_secrets.has_a_secrets_form(inside):
            raise UnresolvedReference(pasted_secrets.ADVICE)
        return _read_value(file_path(inside, folder))
    variable = _VARIABLE.fullmatch(inside)
    if not (closed and variable):
        # The text is not shown, because it may be part of a password.
        raise UnresolvedReference(
            "this is not a reference. Write ${NAME}, ${NAME:-default} or ${file:path}, or $${ for a plain ${."
        )
    name, default = variable.groups()
    if default and "${" in default:
        raise UnresolvedReference("a default cannot hold another reference. Write plain text after ':-'.")
    # Empty counts as unset: "${ROOT}/in" must not quietly become "/in".
    value = (chosen_environment() if name == VARIABLE else os.environ.get(name)) or default
    if value is None:
        raise UnresolvedReference(f"the environment variable {name} is not set, or is empty. Set it.")
    return value


def _read_value(path: Path) -> str:
    text = read_named_file(path, "the value", UnresolvedReference)
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) == 1 and lines[0] != lines[0].strip():
        raise UnresolvedReference(
            f"the value in {path} begins or ends with a space. Remove it, or use ${{NAME}} if it belongs there."
        )
    return text.strip()
