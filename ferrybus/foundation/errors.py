"""Errors that are meant for people: each says what failed, where, and what to do next."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import NamedTuple, Self

from ferrybus.foundation.local_names import EVERY_NAME_FITS, why_unspellable


class FerrybusError(Exception):
    """A fault that its message explains in full, so it is shown without a traceback."""


class UsageError(FerrybusError):
    """The command or the configuration is wrong. Running it again will not help."""


class NotHere(FerrybusError):
    """This machine lacks a variable, a key or a program. The one that runs the transfers may well have it."""


class Busy(FerrybusError):
    """Another process is at the same work."""

    @classmethod
    def running(cls, name: str, holder: str) -> Self:
        return cls(f"{name} is already running ({holder}). Try again when it has finished.")


class Stopped(FerrybusError):
    """Work was broken off on request, at a point where that is safe."""


class Position(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Problem(NamedTuple):
    """One mistake in a configuration. The message includes the fix."""

    position: Position
    message: str

    def __str__(self) -> str:
        return f"{self.position}: {self.message}"


class ConfigError(UsageError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class SettingError(UsageError, ValueError):
    """One setting is wrong. Naming its key lets the message point at the right line."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


def closest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    """The choice that `word` may be a misspelling of."""
    return next(iter(get_close_matches(word, choices, n=1, cutoff=likeness)), None)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The likely spelling of `word`, or else all that it could be."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if (close := closest(word.casefold(), by_folded)) is not None:
        return f"Did you mean '{by_folded[close]}'?"
    return f"Use one of: {', '.join(by_folded.values())}." if by_folded else "There are none."


def require_known(kind: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise UsageError(f"there is no {kind} '{name}'. {suggest(name, known)}")


def describe(error: BaseException) -> str:
    """One line on any exception, including those from users' plug-ins."""
    if isinstance(error, FerrybusError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    if (
        isinstance(error, UnicodeEncodeError)
        and not EVERY_NAME_FITS
        and (why := why_unspellable(error.object))
    ):
        return why
    return f"{type(error).__name__}: {error}".removesuffix(": ")
