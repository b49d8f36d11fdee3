"""CSV for spreadsheets, in which people's text cannot become a formula."""

import codecs
import csv
import io
import re
from collections.abc import Iterable

from ferrybus.foundation.text import printable

# Also after a semicolon: where that is the list separator, a spreadsheet starts a new cell there.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def heading(columns: Iterable[str]) -> bytes:
    return codecs.BOM_UTF8 + rows([columns])  # the mark tells Excel the encoding


def rows(values: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in values)
    return text.getvalue().encode()


def _cell(value: object) -> str:
    return "" if value is None else _FORMULA.sub(r"\1'", printable(str(value)))
