"""CSV for spreadsheets, in which people's text cannot become a formula."""

import codecs
import csv
import io
import re
from collections.abc import Iterable

from ferrybus.foundation.text import printable

_FORMULA_SIGNS = r"[=+\-@\uff1d\uff0b\uff0d\uff20]"
# Also after a semicolon: where that is the list separator, a spreadsheet starts a new cell there.
_FORMULA = re.compile(rf"""(^|;)(?=[\s"]*{_FORMULA_SIGNS})""")
_FORMULA_AFTER_COMMA = re.compile(rf", *{_FORMULA_SIGNS}")


def heading(columns: Iterable[str]) -> bytes:
    return codecs.BOM_UTF8 + rows([columns])  # the mark tells Excel the encoding


def rows(values: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    for row in values:
        cells = ["" if each is None else str(each) for each in row]
        if _is_plain(line := ",".join(cells), len(cells)):  # as most are, and this is four times as fast
            text.write(f"{line}\r\n")
        else:
            writer.writerow(_FORMULA.sub(r"\1'", printable(each)) for each in cells)
    return text.getvalue().encode()


def _is_plain(line: str, cells: int) -> bool:
    """Whether no cell needs quotes, escapes or a guard."""
    if not line or line.count(",") != cells - 1 or '"' in line or ";" in line:
        return False
    return line.isprintable() and not _FORMULA_AFTER_COMMA.search(f",{line}")
