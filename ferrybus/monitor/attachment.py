"""All the events of a mail, as a table that is safe to open in a spreadsheet."""

import csv
import io
import re
import zipfile
from typing import NamedTuple

from ferrybus.bus.events import Event
from ferrybus.bus.filters import event_fields

_NAME = "events"
_COLUMNS = (
    "time_generated", "entry_type", "source", "type", "event_id", "category", "index", "transfer", "file_name",
    "message",
)  # fmt: skip
_LARGEST_PLAIN = 256 * 1024
# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell after each of those too.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=[ "\xa0]*+[-=+@\uff1d\uff0b\uff0d\uff20])""")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Attachment(NamedTuple):
    name: str
    media_type: str
    content: bytes


class EventTable:
    """It is compressed as it grows, and so takes little memory."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._archive = zipfile.ZipFile(self._buffer, "w", zipfile.ZIP_DEFLATED)
        # With the mark, Excel takes it for UTF-8.
        self._text = io.TextIOWrapper(
            self._archive.open(f"{_NAME}.csv", "w"), "utf-8-sig", errors="backslashreplace", newline=""
        )
        self._rows = csv.writer(self._text, quoting=csv.QUOTE_NONNUMERIC)
        self._rows.writerow(_COLUMNS)
        self._characters = 0

    def add(self, event: Event) -> None:
        fields = event_fields(event)
        fields["time_generated"] = fields["time_generated"].isoformat(" ", "seconds")
        self._rows.writerow([_inert(fields[column]) for column in _COLUMNS])
        self._characters += len(event.message) + 100

    @property
    def weight(self) -> int:
        """Its size when compressed. What shrinks very well counts for more, so that it can still be opened."""
        return max(self._buffer.tell(), self._characters // 25)

    def finish(self) -> Attachment:
        self.close()
        with zipfile.ZipFile(self._buffer) as archive:
            if (member := archive.infolist()[0]).file_size <= _LARGEST_PLAIN:
                return Attachment(member.filename, "text/csv", archive.read(member))
        return Attachment(f"{_NAME}.zip", "application/zip", self._buffer.getvalue())

    def close(self) -> None:
        self._text.close()
        self._archive.close()


def _inert(value: object) -> object:
    return _FORMULA.sub("'", _CONTROL.sub(" ", value)) if isinstance(value, str) else value
