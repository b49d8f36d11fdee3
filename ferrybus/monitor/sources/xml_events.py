"""FRENDS Radon's format for external events. Importing this loads lxml."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import IO, Any

from lxml import etree

from ferrybus.bus.events import Event
from ferrybus.bus.filters.fields import ENTRY_TYPES, FIELDS
from ferrybus.foundation import clock
from ferrybus.foundation.errors import suggest
from ferrybus.foundation.text import printable
from ferrybus.foundation.xml import Element, XmlError, check_again, first_fault
from ferrybus.monitor.sources.external import external_event
from ferrybus.monitor.sources.fingerprints import fingerprint
from ferrybus.monitor.sources.xml_times import DateOrder, parse_time

_TEXTS = ("Message", "Source", "Category")
_NUMBERS = ("EventID", "CategoryNumber", "Index", "ErrorLevel", "InstanceID")
_NAMES = {name.lower(): name for name in (*_TEXTS, *_NUMBERS, "TimeGenerated", "EntryType")}
# Radon also takes the numbers of .NET's EventLogEntryType.
_ENTRY_TYPES = {name.lower(): name for name in ENTRY_TYPES} | {
    "0": "Information",
    "1": "Error",
    "2": "Warning",
    "4": "Information",
    "8": "SuccessAudit",
    "16": "FailureAudit",
}
_MOST_ELEMENTS = 1000  # of one event, all of which is in memory at once


def elements(file: IO[bytes]) -> Iterator[Element]:
    """The root's children, each dropped when the next is asked for."""
    parser = etree.iterparse(
        file, ("start", "end"), resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True
    )
    depth = size = 0
    try:
        for action, element in parser:
            if action == "start":
                depth, size = depth + 1, size + 1
                if depth == 1:
                    root = element
                    if root.getroottree().docinfo.doctype:
                        raise XmlError("its DOCTYPE is not read, nor any entities. Remove it.")
                elif size > _MOST_ELEMENTS:
                    raise XmlError(
                        f"line {element.sourceline}: one event has over {_MOST_ELEMENTS:,} elements. "
                        "Put each <Event> directly in <Events>."
                    )
            elif (depth := depth - 1) == 1:
                yield element
                size = 0
                while element.getprevious() is not None:
                    del root[0]
    except etree.XMLSyntaxError as error:
        first = first_fault(parser.error_log)
        if first is None and parser.error_log.filter_from_errors():  # lxml raises a harmless one at the end
            file.seek(0)
            check_again(iter(lambda: file.read(2**16), b""))
            return
        cause = f"line {first.line}, column {first.column}: {first.message}" if first else error.msg
        cause = printable(cause.strip().partition("\n")[0].rstrip(".")[:200])
        raise XmlError(
            f"{cause}. Unless it is still being written, make it well-formed XML with one <Events> element, "
            "saved in the encoding that it declares, or in UTF-8 if it declares none."
        ) from None


def _local_name(tag: object) -> str:
    return str(tag).rpartition("}")[2]


def _shown(text: str) -> str:
    return f"'{printable(text[:60])}'"


def _whole_number(text: str) -> int:
    if not re.fullmatch(r"[-+]?[0-9]{1,18}", text):
        raise ValueError("is not a whole number. Write up to 18 digits, such as 1000.")
    return int(text)


def _entry_type(text: str) -> str:
    if known := _ENTRY_TYPES.get("".join(text.lower().split())):
        return known
    raise ValueError(f"is not an entry type, so it counts as Error. {suggest(text[:60], ENTRY_TYPES)}")


class Entry:
    """One child of the root. A value that cannot be read is left out, and named in `problems`."""

    def __init__(self, element: Element, date_order: DateOrder | None) -> None:
        self._date_order = date_order
        self._values: dict[str, Any] = {}
        self._unread: list[tuple[str, str]] = []
        self.problems: list[str] = []
        name, line = _local_name(element.tag), element.sourceline
        for key, text in element.attrib.items():
            self._take(_local_name(key), str(text).strip(), line)
        for child in element:
            self._take(_local_name(child.tag), "".join(map(str, child.itertext())).strip(), child.sourceline)
        if text := (element.text or "").strip():
            self._unread.append(("", text))
        self.is_event = name.lower() == "event" and bool(self._values or not self._unread)
        if not self.is_event:
            self.problems.append(
                f"line {line}: <{printable(name)}> is not read. Write <Event> directly in <Events>, "
                "with children such as <Message> and <EntryType>."
            )

    def _take(self, key: str, text: str, line: int | None) -> None:
        name = _NAMES.get(key.lower())
        if not text:
            return
        if name and name not in self._values:
            try:
                self._values[name] = self._reader(name)(text)
                return
            except ValueError as error:
                self.problems.append(f"line {line}: {name} {_shown(text)} {error}")
                if name == "EntryType":
                    self._values[name] = "Error"
        elif name:
            self.problems.append(f"line {line}: a second {name}, {_shown(text)}, is not read. Keep one.")
        elif close := get_close_matches(key.lower(), _NAMES, n=1, cutoff=0.88):
            self.problems.append(f"line {line}: <{key}> is not a field. Did you mean <{_NAMES[close[0]]}>?")
        self._unread.append((key, text))

    def _reader(self, name: str) -> Callable[[str], object]:
        if name == "TimeGenerated":
            return self._time
        return _entry_type if name == "EntryType" else _whole_number if name in _NUMBERS else str

    def _time(self, text: str) -> datetime:
        """A naive time stays so, lest a change of the machine's zone make every event new."""
        time = parse_time(text, self._date_order)
        return _in_utc(time) if time.tzinfo else time

    @property
    def has_time(self) -> bool:
        return "TimeGenerated" in self._values

    def fingerprint(self) -> bytes:
        """Of the values, so that saving the file in another layout or encoding changes nothing."""
        values = sorted((name, str(value)) for name, value in self._values.items())
        return fingerprint(ascii((values, sorted(self._unread))).encode())

    def event(self) -> Event:
        values = self._values
        by_level = dict(enumerate(ENTRY_TYPES)).get(values.get("ErrorLevel", 0), "Information")
        return external_event(
            values.get("EntryType", by_level),
            time=_in_utc(values["TimeGenerated"]) if self.has_time else clock.now(),
            source=values.get("Source", ""),
            message=values.get("Message", ""),
            **{FIELDS[name].variable: values[name] for name in (*_NUMBERS, "Category") if name in values},
        )


def _in_utc(time: datetime) -> datetime:
    with suppress(OverflowError, ValueError, OSError):  # year 1 is how .NET says "no time"
        return time.astimezone(UTC)
    return time.replace(tzinfo=UTC)
