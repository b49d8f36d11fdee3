"""Regular expressions with a time limit. Importing this loads regex."""

import re
import time
from collections.abc import Iterator
from functools import cache

import regex

from ferrybus.processing_steps.base import StepError

_SECONDS = 10
_CHARACTERS_A_SECOND = 10**6  # a long text gets more time
_LINE_END_OR_ESCAPE = re.compile(r"\\r\??\\n|\\r|(\\.)")


@cache
def compiled(pattern: str) -> "regex.Pattern[str]":
    """For a text whose every line ends in \\n, however the pattern spells that. Raises ValueError."""
    try:
        return regex.compile(
            _LINE_END_OR_ESCAPE.sub(lambda found: found[1] or r"\n", pattern), regex.MULTILINE
        )
    except (regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"this is not a regular expression: {getattr(error, 'msg', error)}.") from None


def spans(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """For each match: the place of the first group that took part in it, or of all of it if there are no groups."""
    seconds, started = _SECONDS + len(text) / _CHARACTERS_A_SECOND, time.monotonic()
    try:
        for found in compiled(pattern).finditer(text, timeout=seconds, concurrent=True):
            groups = found.regs[1:] or found.regs
            yield next((span for span in groups if span[0] >= 0), (found.end(), found.end()))
    except TimeoutError:
        raise StepError(
            f"the regular expression '{pattern}' was stopped after {time.monotonic() - started:.0f} s. "
            "Simplify it: a repeat within a repeat, as in (a+)+, is the usual cause."
        ) from None
