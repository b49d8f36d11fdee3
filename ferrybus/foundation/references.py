"""`${...}` in a configuration: values from the environment and from files."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ferrybus.foundation import pasted_secrets
from ferrybus.foundation.config_bytes import open_config_file
from ferrybus.foundation.environment import VARIABLE, chosen_environment
from ferrybus.foundation.errors import ConfigError, FerrybusError, NotHere, Problem, UsageError, describe
from ferrybus.foundation.local_names import why_unspellable

MAX_FILE_BYTES = 2**20
_REFERENCE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_VARIABLE = re.compile(r"([A-Za-z_]\w*)(?::-(.*))?", re.DOTALL)
_NO_DEFAULT = re.compile(r"\$\{(?:[A-Za-z_]\w*|file:[^}]+)\}")
_UNSET = "unset"
UNCHECKED: ContextVar[list[Problem] | None] = ContextVar("unchecked", default=None)


class UnresolvedReference(UsageError):
    pass


class AbsentValue(UnresolvedReference, NotHere):
    """The reference is sound, but this machine does not have its value."""


class Resolved(str):
    """Text whose references were filled in. It remembers how it was written."""

    written: str
    reason = ""  # why a part of it is made up, if one is


class StandIn(Resolved):
    """Under `without_secrets`: text in which each absent value is made up. No secret ever takes it."""

    folder: Path

    def with_value(self, value: str | None) -> "StandIn":
        """With None, each reference gets a word of its own, so that two folders stay two."""

        def fill(found: re.Match[str]) -> str:
            try:
                return _look_up(found, self.folder)
            except AbsentValue:
                return value or "-".join([_UNSET, *re.findall("[a-z0-9]+", found[1].lower())])

        filled = StandIn(_REFERENCE.sub(fill, self.written))
        filled.__dict__.update(self.__dict__)
        return filled


@dataclass(frozen=True)
class Unresolved:
    """Stands in for text whose reference has no value. Only a secret accepts it, until it is used."""

    written: str = field(repr=False)
    reason: str


@contextmanager
def without_secrets() -> Iterator[list[Problem]]:
    """For reading a configuration that is not going to run. Yields what could not be checked."""
    token = UNCHECKED.set(unchecked := list[Problem]())
    try:
        yield unchecked
    except ConfigError as error:
        advice = (
            f" '{_UNSET}-...' stands in for a variable that is not set. This one needs a value or a default."
        )
        raise ConfigError(
            Problem(at, text + advice * (f"{_UNSET}-" in text)) for at, text in error.problems
        ) from None
    finally:
        UNCHECKED.reset(token)


def is_without_secrets() -> bool:
    return UNCHECKED.get() is not None


def resolve(written: str, folder: Path) -> str:
    return _REFERENCE.sub(lambda found: _look_up(found, folder), written)


def try_resolve(written: str, folder: Path) -> str | Unresolved:
    if "${" not in written:
        return written
    try:
        resolved = Resolved(resolve(written, folder))
    except UnresolvedReference as error:
        if not (isinstance(error, AbsentValue) and is_without_secrets()):
            return Unresolved(written, str(error))
        return _stand_in(written, folder, str(error))
    resolved.written = written
    return resolved


def _stand_in(written: str, folder: Path, reason: str) -> StandIn | Unresolved:
    blank = StandIn()
    blank.written, blank.folder, blank.reason = written, folder, reason
    try:
        return blank.with_value(None)
    except UnresolvedReference as error:  # a later reference in the same text is malformed
        return Unresolved(written, str(error))


def is_bare_reference(written: str) -> bool:
    """Whether the text only says where a value is, and so gives nothing away."""
    return _NO_DEFAULT.fullmatch(written) is not None


def file_path(inside: str, folder: Path) -> Path:
    """`inside` is what stands between the braces of `${file:path}`."""
    path = inside.removeprefix("file:").strip()
    variable, slash, rest = path.partition("/")
    if variable.startswith("$") and (value := os.environ.get(variable[1:])):
        path = value + slash + rest  # as systemd names its credentials
    return folder / os.path.expanduser(path)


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
        if "${" in inside:
            raise UnresolvedReference("references do not nest. Write ${file:$FOLDER/name}.")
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
        raise AbsentValue(f"the environment variable {name} is not set, or is empty. Set it.")
    return value


def _read_value(path: Path) -> str:
    is_here = why_unspellable(str(path)) or "\0" in str(path) or os.access(path, os.R_OK)
    text = read_named_file(path, "the value", UnresolvedReference if is_here else AbsentValue)
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) == 1 and lines[0] != lines[0].strip():
        raise UnresolvedReference(
            f"the value in {path} begins or ends with a space. Remove it, or use ${{NAME}} if it belongs there."
        )
    return text.strip()
