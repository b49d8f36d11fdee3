"""What someone types to find a file, as conditions in SQL."""

import re
import unicodedata

from ferrybus.foundation.text import printable
from ferrybus.foundation.values import named_value
from ferrybus.log_addins.transfer_view.reading import View, as_glob
from ferrybus.log_addins.transfer_view.values import folded

Condition = tuple[str, tuple[object, ...]]  # with its values

_ID_OR_HASH = re.compile("[0-9a-f]{8,64}")
_MESSAGE = re.compile(r"sb://\S+ \((.+)\)")


class TypedName:
    """A part of a name, a glob, or the start of a hash or an id. With a slash, it is matched against paths.

    It also finds a whole value. `order=17` finds only values, if any file has that one.
    """

    def __init__(self, view: View, text: str) -> None:
        typed, text = text, _without_system(view, text)
        self.is_path = "/" in typed
        self._spellings = {printable(unicodedata.normalize(form, text)).casefold() for form in ("NFC", "NFD")}
        self._start = f"{text.lower()}*" if _ID_OR_HASH.fullmatch(text.lower()) else None
        self._fold = "lower" if text.isascii() else "casefold"  # SQLite's own is several times as fast
        name, value = named_value(typed) or ("", typed)
        test = "folded GLOB ?" if set(value) & set("*?") else "folded = ?"
        self._value: Condition = (
            (f"{test} AND name = ?", (folded(value), name)) if name else (test, (folded(value),))
        )
        query = f"SELECT 1 FROM file_values WHERE {self._value[0]} LIMIT 1"
        self._has_values = view.database.execute(query, self._value[1]).fetchone() is not None
        self.is_value = bool(name) and self._has_values

    def fits_value(self, file: str) -> Condition:
        """For a column with a file's number."""
        test, values = self._value
        return (
            (f"{file} IN (SELECT file FROM file_values WHERE {test})", values)
            if self._has_values
            else ("0", ())
        )

    def deliveries_by_value(self) -> Condition:
        """A query for files and keys. Each part of a file has its own values, and an archive has its files'."""
        test, values = self._value
        query = f"""SELECT file, delivery FROM file_values WHERE {test} AND delivery GLOB '[0-9]*'
        UNION SELECT coalesce(bundle.number, own.number), coalesce(sent.key, '') FROM (
            SELECT file, name, delivery AS route FROM file_values WHERE {test} AND delivery NOT GLOB '[0-9]*'
        ) AS found
        CROSS JOIN files AS own ON own.number = found.file LEFT JOIN files AS bundle ON bundle.id = own.bundled_in
        LEFT JOIN deliveries AS sent ON sent.file = own.number
        WHERE (found.route = '' OR instr(sent.key || '/', found.route || '/')) AND NOT EXISTS (
            SELECT 1 FROM file_values WHERE file = own.number AND name = found.name AND delivery GLOB '[0-9]*'
            AND (found.route = '' OR instr(delivery || '/', found.route || '/'))
        )"""
        return query, values * 2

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

    def _tests(self, column: str) -> list[tuple[str, str]]:
        globs = [as_glob(each) for each in self._spellings if set(each) & set("*?[")]
        if self.is_path:  # it may leave out the first folders
            globs = [f"*{each}" for each in globs]
        parts = [(f"instr({column}, ?)", each) for each in self._spellings]
        return parts + [(f"{column} GLOB ?", each) for each in globs]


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
