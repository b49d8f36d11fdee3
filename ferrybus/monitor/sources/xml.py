"""Events that another program keeps in an XML file."""

import hashlib
import os
import stat
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from tempfile import SpooledTemporaryFile
from typing import IO

from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.foundation.text import byte_size
from ferrybus.monitor.sources import EventSource, Memory, Scan
from ferrybus.monitor.sources.external import notice
from ferrybus.monitor.sources.fingerprints import pack, unpack
from ferrybus.monitor.sources.xml_times import DateOrder

MAX_BYTES = 64 * 2**20
MAX_EVENTS = 200_000
MOST_GONE = 1000
_MOST_PROBLEMS = 5  # spelt out in one notice
_BLOCK = 2**20
_TRIES, _PAUSE = 3, 0.1  # for a file that its writer is just replacing


class XmlSettings(Settings):
    path: LocalPath
    """The file: `Event` elements in one `Events` element, as for FRENDS Radon."""

    date_order: DateOrder | None = None
    """How to read a date such as 01/02/2024. Unless this is set, one that could be read both ways is a mistake."""


class XmlSource(EventSource):
    """Events in an XML file, in the format of FRENDS Radon."""

    settings: XmlSettings
    has_window = False

    @property
    def name(self) -> str:
        return str(self.settings.path)

    def scan(self, memory: Memory | None, since: datetime | None) -> Scan:
        return _XmlScan(self.settings, memory or {"file": "", "dated": "", "undated": "", "gone": ""})


class _XmlScan(Scan):
    """Remembers a fingerprint for each event in the file, so neither order nor time matters.

    The last few that have left are remembered too, in case the file was only between two states. That is
    safe only for events with a time: without one, the same text coming back may well be a new event.
    """

    def __init__(self, settings: XmlSettings, memory: Memory) -> None:
        self._settings = settings
        self._memory = memory

    def memory(self) -> Memory:
        return self._memory

    def __iter__(self) -> Iterator[Event]:
        try:
            with SpooledTemporaryFile(_BLOCK) as copy:
                digest = self._copy_at_rest(copy)
                if digest not in (None, self._memory["file"]):
                    copy.seek(0)
                    yield from self._new_events(copy, digest)
        except (OSError, FerrybusError) as error:
            cause = f"{error.strerror}. Check 'path'." if isinstance(error, OSError) else error
            raise FerrybusError(f"cannot read the events in {self._settings.path}: {cause}") from None

    def _copy_at_rest(self, copy: IO[bytes]) -> str | None:
        """Its digest, or None if it is blank. Read during a rewrite, a file can be well-formed and yet wrong."""
        path = self._settings.path
        for tries_left in reversed(range(_TRIES)):
            try:
                before = os.stat(path)
                if not stat.S_ISREG(before.st_mode):
                    raise FerrybusError("it is not a file. Check 'path'.")
                _refuse_above_limit(before.st_size)
                digest = self._copy(copy)
                after = os.stat(path)
                if (before.st_size, before.st_mtime_ns) == (after.st_size, after.st_mtime_ns):
                    return digest
            except FileNotFoundError:
                if not tries_left:
                    raise
            time.sleep(_PAUSE)
        raise FerrybusError("it keeps changing. Have its writer rename a finished file into place.")

    def _copy(self, copy: IO[bytes]) -> str | None:
        copy.seek(0)
        copy.truncate()
        digest, is_blank = hashlib.sha256(), True
        with open(self._settings.path, "rb") as file:
            while block := file.read(_BLOCK):
                copy.write(block)
                _refuse_above_limit(copy.tell())
                digest.update(block)
                is_blank = is_blank and not block.strip(b" \t\r\n\0\xef\xbb\xbf\xff\xfe")  # byte-order marks
        return None if is_blank else digest.hexdigest()

    def _new_events(self, file: IO[bytes], digest: str | None) -> Iterator[Event]:
        from ferrybus.monitor.sources.xml_events import Entry, elements

        had_time = unpack(self._memory["gone"]) + unpack(self._memory["dated"])
        reported = Counter(had_time + unpack(self._memory["undated"]))
        dated: list[bytes] = []
        undated: list[bytes] = []
        problems: list[str] = []
        unlisted = 0
        for number, element in enumerate(elements(file), 1):
            if number > MAX_EVENTS:
                raise FerrybusError(f"it has more than {MAX_EVENTS:,} events. Remove the old ones.")
            entry = Entry(element, self._settings.date_order)
            mark = entry.fingerprint()
            (dated if entry.has_time else undated).append(mark)
            if reported[mark]:
                reported[mark] -= 1
                continue
            problems += entry.problems
            unlisted += len(problems[_MOST_PROBLEMS:])
            del problems[_MOST_PROBLEMS:]
            if entry.is_event:
                yield entry.event()
        if problems:
            more = [f"There are {unlisted:,} more."] if unlisted else []
            yield notice("\n".join([f"Not all of {self._settings.path} could be read:", *problems, *more]))
        present = set(dated)
        gone = [mark for mark in had_time if mark not in present][-MOST_GONE:]
        self._memory = {"file": digest, "dated": pack(dated), "undated": pack(undated), "gone": pack(gone)}


def _refuse_above_limit(size: int) -> None:
    if size > MAX_BYTES:
        raise FerrybusError(f"it is larger than {byte_size(MAX_BYTES)}. Remove the old events.")
