"""Keeping an amount such as 1.5E6 from reaching a partner."""

import re
from collections.abc import Callable, Iterable

from ferrybus.processing_steps.base import StepError

# libxml2 writes numbers from about 10^9 up, and below 10^-5, with an exponent, which XPath 1.0 forbids.
# The digit is looked for behind the e, since a pattern that starts with a letter is found 15 times as fast.
OF_LIBXML = re.compile(r"e(?<=(\d)e)(?:\+\d\d|-(?:0[6-9]|1\d)(?![\w-]))")
# XPath 2.0 demands one for a double from 10^6 up, and below 10^-6.
OF_SAXON = re.compile(r"\.\d{1,20}E-?(?:[6-9]|1\d)(?!\d)")


def refuse_exponents(
    pattern: re.Pattern[str], results: Iterable[str], inputs: Callable[[], Iterable[bytes]]
) -> None:
    """Fail if a result holds a number with an exponent that none of the inputs held."""
    known: set[str] | None = None
    for result in results:
        for found in pattern.finditer(result):
            if known is None:
                # Without NULs, UTF-16 digits read as ASCII.
                text = b" ".join(inputs()).replace(b"\0", b"").decode("latin-1").lower()
                known = set(map(_ending, re.finditer(pattern.pattern, text, re.IGNORECASE)))
            if _ending(found).lower() not in known:
                line = result.count("\n", 0, found.start()) + 1
                raise StepError(
                    f"line {line} of the result has a computed number written with an exponent (...{_ending(found)}). "
                    "Write it with format-number(), such as format-number(sum(...), '0.00')."
                )


def _ending(found: re.Match[str]) -> str:
    return "".join(found.groups()) + found[0]
