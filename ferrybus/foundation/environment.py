"""Which of a configuration's `environments` this process works in."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

VARIABLE = "FERRYBUS_ENV"
_CHOSEN: ContextVar[str | None] = ContextVar("environment")


def chosen_environment() -> str | None:
    return _CHOSEN.get(os.environ.get(VARIABLE)) or None


def is_live(name: str) -> bool:
    """Such an environment is not stopped by a mistake in another, nor shut out of its state."""
    return name.casefold() in ("live", "prod", "production")


@contextmanager
def in_environment(name: str | None) -> Iterator[None]:
    """It comes before $FERRYBUS_ENV. None is for a configuration that has no environments."""
    outside = _CHOSEN.set(name)
    try:
        yield
    finally:
        _CHOSEN.reset(outside)


@contextmanager
def for_whole_process(name: str | None) -> Iterator[None]:
    """For a command: its threads and child processes follow it too."""
    outside = os.environ.get(VARIABLE)
    choose_for_good(name)
    try:
        with in_environment(name):
            yield
    finally:
        choose_for_good(outside)


def choose_for_good(name: str | None) -> None:
    if name:
        os.environ[VARIABLE] = name
    else:
        os.environ.pop(VARIABLE, None)


def for_child_process() -> dict[str, str]:
    """To lay over its variables. An empty one counts as unset."""
    name = chosen_environment()
    return {VARIABLE: name or ""} if name or VARIABLE in os.environ else {}
