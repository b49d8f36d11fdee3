"""Globs for file names, such as *.xml. They match in any letter case."""

import fnmatch
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial

from ferrybus.foundation.macros import RUN_MACROS, check_macros

ANY_CASE = re.IGNORECASE | re.DOTALL
# macOS spells an accented letter as two characters, and keyboards as one.
composed = partial(unicodedata.normalize, "NFC")


def check_glob(glob: str) -> str:
    if not glob.removeprefix("!").strip():
        raise ValueError("this is empty. Give it a value.")
    if "/" in glob:
        raise ValueError("a glob is for names only. Put the folder in 'path', or set 'subfolders: true'.")
    if re.search(r"[,;|]\s*\*|\{.*,.*\}", glob):
        raise ValueError("""write several globs as a list, such as ["*.xml", "*.csv"].""")
    if glob.startswith("!"):
        _require_one_exclusion(glob)
    return check_macros(glob, RUN_MACROS)


def _require_one_exclusion(glob: str) -> None:
    """One that matches nothing would send the very files that it was to keep back."""
    if re.search(r"[,;|]", re.sub(r"\[[^\]]+\]", "", glob)):
        raise ValueError("write several globs as a list. For a , ; or | in a name, put it in brackets: [,]")


def any_of(globs: Sequence[str]) -> Callable[[str], bool]:
    if not globs:
        return lambda name: False
    choices = (f"{fnmatch.translate(each)}|{re.escape(each)}\\Z" for each in map(composed, globs))
    regex = re.compile("|".join(choices), ANY_CASE)
    return lambda name: regex.match(composed(name)) is not None
