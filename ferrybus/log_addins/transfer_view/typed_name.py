"""What someone types to find a file, as conditions in SQL."""

import re
import unicodedata

from ferrybus.foundation.text import printable
from ferrybus.log_addins.transfer_view.reading import View, as_glob

Condition = tuple[str, tuple[object, ...]]  # with its values

_ID_OR_HASH = re.compile("[0-9a-f]{8,64}")
_MESSAGE = re.compile(r"sb://\S+ \((.+)\)")


class TypedName:
    """A part of a name, a glob, or the start of a hash or an id. With a slash, it is matched against paths."""

    def __init__(self, view: View, text: str) -> None:
        typed, text = text, _without_system(view, text)
        self.is_path = "/" in typed
        self._spellings = {printable(unicodedata.normalize(form, text)).casefold() for form in ("NFC", "NFD")}
        self._start = f"{text.lower()}*" if _ID_OR_HASH.fullmatch(text.lower()) else None
        self._fold = "lower" if text.isascii() else "casefold"  # SQLite's own is several times as fast

    def fits_names(self, names: str) -> Condition:
        """For a row of the table `names`, whose letter case is folded already."""
        tests = self._tests(f"{names}.name")
        if self._start:
            tests.append((f"+{names}.file IN (SELECT file FROM hashes WHERE sha256 GLOB ?)", self._start))
            tests.append((f"+{names}.file IN (SELECT number FROM files WHERE id GLOB ?)", self._start))
        return _any(tests)

    def fits_source(self, files: str) -> Condition:
        return self._fits(
            files, ("name", "path", "moved_to") if self.is_path else ("name",), ("sha256", "id")
        )

    def fits_delivery(self, deliveries: str) -> Condition:
        return self._fits(deliveries, ("path",) if self.is_path else ("name",), ("sha256",))

    def _fits(self, table: str, texts: tuple[str, ...], keys: tuple[str, ...]) -> Condition:
        tests = [each for column in texts for each in self._tests(f"{self._fold}({table}.{column})")]
        if self._start:
            tests += [(f"{table}.{key} GLOB ?", self._start) for key in keys]
        return _any(tests)

    def _tests(self, folded: str) -> list[tuple[str, str]]:
        globs = [as_glob(each) for each in self._spellings if set(each) & set("*?[")]
        if self.is_path:  # it may leave out the first folders
            globs = [f"*{each}" for each in globs]
        parts = [(f"instr({folded}, ?)", each) for each in self._spellings]
        return parts + [(f"{folded} GLOB ?", each) for each in globs]


def _any(tests: list[tuple[str, str]]) -> Condition:
    return f"({' OR '.join(test for test, _ in tests)})", tuple(value for _, value in tests)


def _without_system(view: View, text: str) -> str:
    """Pages put the system first: `bank: in/a.xml`, `sftp://host/~/in/a.xml`, `sb://host/q (ID)`."""
    text = text.removeprefix("→").strip()
    if message := _MESSAGE.fullmatch(text):
        return message[1]
    systems = view.database.execute("SELECT name, address FROM connections").fetchall()
    leads = [f"{name}: " for name, _ in systems]
    leads += [address + home for _, address in systems if address for home in ("/~/", "")]
    fitting = (each for each in leads if text.lower().startswith(each.lower()))
    return text[len(max(fitting, key=len, default="")) :] or text
