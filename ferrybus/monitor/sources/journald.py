"""Entries of the systemd journal."""

import glob
import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from ferrybus.bus.events import Event
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, SettingError
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, Settings
from ferrybus.monitor.sources import EventSource, Memory, Scan
from ferrybus.monitor.sources.external import external_event, notice
from ferrybus.monitor.sources.journalctl import PERMISSION_HINT, Entry, Journalctl

LONGEST_PASS = 300.0  # seconds; a journal that grows faster than it is read must not hold up the mail
_MOST_TIES = 1000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ENTRY_TYPES = dict.fromkeys("0123", "Error") | {"4": "Warning"}
_HEADERS = {"host": "_HOSTNAME", "pid": "_PID", "priority": "PRIORITY", "message_id": "MESSAGE_ID"}
# UNIT is in what systemd says about a unit, such as that it failed.
_UNITS = ("UNIT", "_SYSTEMD_UNIT")
_SOURCES = ("SYSLOG_IDENTIFIER", "_COMM", *_UNITS)
# Naming them keeps out the likes of a whole core dump.
_FIELDS = ",".join(["MESSAGE", *_HEADERS.values(), *_SOURCES])


def _match(text: str) -> str:
    if not re.fullmatch(r"\+|(?!__)[A-Z_][A-Z0-9_]*=[^\0]*", text):
        raise ValueError("write FIELD=value, with the field in capitals, such as SYSLOG_IDENTIFIER=sshd.")
    return text


def _unit(text: str) -> str:
    if not re.fullmatch(r"[!-+\--~]+", text):
        raise ValueError("write one unit, such as nginx.service, or a list: [nginx, cron].")
    return text


class JournaldSettings(Settings):
    directory: LocalPath | None = None
    """A folder of journal files, to read instead of this machine's journal."""

    file: LocalPath | None = None
    """A journal file, or a glob of them, to read instead of this machine's journal."""

    units: OneOrMany[Annotated[str, AfterValidator(_unit)]] = Field(default=[])
    """Only entries from or about these units. Each is a name or a pattern, as for `journalctl --unit`."""

    matches: OneOrMany[Annotated[str, AfterValidator(_match)]] = Field(default=[])
    """Only entries with these `FIELD=value`, as for `journalctl`: any value of one field, and all of the fields."""

    timeout: Duration = Field(default=60, gt=0)
    """How long `journalctl` may give nothing."""

    @model_validator(mode="after")
    def _one_journal(self) -> Self:
        if self.directory and self.file:
            raise SettingError("file", "give either 'directory' or 'file'.")
        return self


class JournaldSource(EventSource):
    """The systemd journal, through `journalctl`."""

    settings: JournaldSettings

    @property
    def name(self) -> str:
        """Without the units and matches, because a cursor holds whatever they are."""
        return str(self.settings.directory or self.settings.file or "the journal")

    def scan(self, memory: Memory | None, since: datetime | None) -> Scan:
        if memory is None:
            # Kept until there is a cursor, or the window would move on past entries.
            memory = {"since": max((since - _EPOCH) // timedelta(microseconds=1), 0) if since else 0}
        return _JournalScan(self.name, self.settings, memory)


class _JournalScan(Scan):
    def __init__(self, name: str, settings: JournaldSettings, memory: Memory) -> None:
        self._name = name
        self._settings = settings
        self._memory = memory
        self._cursor_is_gone = False

    def memory(self) -> Memory:
        return self._memory

    def __iter__(self) -> Iterator[Event]:
        try:
            yield from self._read()
        except FerrybusError as error:
            raise FerrybusError(f"cannot read {self._name}: {error}") from None

    def _read(self) -> Iterator[Event]:
        self._require_access()
        memory, deadline = dict(self._memory), min(self.deadline, time.monotonic() + LONGEST_PASS)
        with closing(Journalctl(self._arguments(), self._settings.timeout)) as journalctl:
            for entry in self._after_cursor(journalctl.entries()):
                if self._cursor_is_gone and self._skips_entries(entry):
                    yield notice(
                        f"The last entry read from {self._name} has been removed, and unread ones may have "
                        "gone with it. Keep more of the journal, or run the monitor more often."
                    )
                self._cursor_is_gone = False
                yield _event(entry)
                memory = {"cursor": entry["__CURSOR"]}
                if time.monotonic() > deadline:
                    self.is_partial = True
                    break
            warnings = journalctl.warnings()
        if warnings and warnings != self._memory.get("warnings"):
            yield notice(f"Not all of {self._name} could be read. journalctl says: {warnings}")
        self._memory = memory | {"warnings": warnings}

    def _require_access(self) -> None:
        """With JSON output, journalctl keeps quiet about files that it may not read, or finding none."""
        with closing(Journalctl(["--lines=0", *self._place()], self._settings.timeout)) as journalctl:
            list(journalctl.entries())
            journalctl.warnings()
        if folder := self._settings.directory:  # members of some groups are not told even then
            for path in glob.glob(f"{glob.escape(str(folder))}/*.journal"):
                if not os.access(path, os.R_OK) and os.path.exists(path):
                    raise FerrybusError(f"permission is lacking for {path}. {PERMISSION_HINT}")

    def _place(self) -> list[str]:
        places = {"directory": self._settings.directory, "file": self._settings.file}
        return [f"--{option}={path}" for option, path in places.items() if path]

    def _arguments(self) -> list[str]:
        settings = self._settings
        if cursor := self._memory.get("cursor"):
            # Before systemd 255, --after-cursor drops the first entry even if it is not the cursor's own.
            start = f"--cursor={cursor}"
        else:
            start = "--since=@{}.{:06}".format(*divmod(self._memory["since"], 10**6))
        return [
            start,
            "--output=json",
            "--all",
            f"--output-fields={_FIELDS}",
            *self._place(),
            *(f"--unit={unit}" for unit in settings.units),
            "--",
            *settings.matches,
        ]

    def _after_cursor(self, entries: Iterator[Entry]) -> Iterator[Entry]:
        """Entries of other files that have the cursor's very time can come before its own."""
        if cursor := self._memory.get("cursor"):
            held, own = [], _parts(cursor)
            for entry in entries:
                parts = _parts(entry["__CURSOR"])
                if all(parts.get(key) == own.get(key) for key in "btx"):  # in whichever file it is by now
                    break
                held.append(entry)
                if parts.get("t") != own.get("t") or len(held) > _MOST_TIES:
                    self._cursor_is_gone = True
                    yield from held
                    break
            else:
                yield from held
        yield from entries

    def _skips_entries(self, entry: Entry) -> bool:
        if self._settings.units or self._settings.matches:
            return False  # the last entry of a quiet unit is rotated away as a matter of course
        last, first = _parts(self._memory["cursor"]), _parts(entry["__CURSOR"])
        return first["s"] != last["s"] or int(first["i"], 16) > int(last["i"], 16) + 1


def _parts(cursor: str) -> dict[str, str]:
    """b is the boot, t the time, x a hash of the content, and i the number in the sequence s."""
    return dict(re.findall(r"(\w)=(\w+)", cursor))


def _values(field: Any) -> list[str]:
    """A field is a text, a list of bytes if it is not printable, or a list of either if it is repeated."""
    if isinstance(field, str):
        return [field]
    if field and isinstance(field[0], int):
        return [bytes(field).decode(errors="backslashreplace")]
    return [text for value in field or () for text in _values(value)]


def _first(entry: Entry, *names: str) -> str:
    return next((text for name in names for text in _values(entry.get(name)) if text), "")


def _event(entry: Entry) -> Event:
    priority = min(_values(entry.get("PRIORITY")), default="")
    written = clock.now()
    with suppress(OverflowError):
        written = _EPOCH + timedelta(microseconds=int(entry["__REALTIME_TIMESTAMP"]))
    headers = {header: _first(entry, name) for header, name in _HEADERS.items()}
    return external_event(
        _ENTRY_TYPES.get(priority, "Information"),
        time=written,
        source=_first(entry, *_SOURCES),
        message="\n".join(_values(entry.get("MESSAGE"))),
        headers=headers | {"unit": _first(entry, *_UNITS), "priority": priority},
        category=_first(entry, *_UNITS),
        index=int(_parts(entry["__CURSOR"])["i"], 16),
    )
