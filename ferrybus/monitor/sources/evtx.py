"""Events in Windows event log files."""

import glob
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.plugins import Extra
from ferrybus.foundation.settings import LocalPath, Settings
from ferrybus.foundation.text import count, printable
from ferrybus.monitor.sources import EventSource, Memory, Scan
from ferrybus.monitor.sources.evtx_chunks import EvtxFile
from ferrybus.monitor.sources.evtx_records import windows_event
from ferrybus.monitor.sources.evtx_spans import Span, Spans
from ferrybus.monitor.sources.external import notice
from ferrybus.monitor.sources.fingerprints import fingerprint, pack, unpack

_COPYING = 60  # seconds since its last change in which a file that is cut short is taken to be on its way


class _BeingCopied(Exception):
    pass


class EvtxSettings(Settings):
    path: LocalPath
    """An .evtx file, or a glob such as `logs/*.evtx`."""


class EvtxSource(EventSource):
    """Windows event log files."""

    settings: EvtxSettings
    extra = Extra("evtx", "evtx")

    @property
    def name(self) -> str:
        return str(self.settings.path)

    def scan(self, memory: Memory | None, since: datetime | None) -> Scan:
        return _EvtxScan(self.settings, memory or {}, since if memory is None else None)


class _EvtxScan(Scan):
    """Records are remembered by computer and channel, not by file, so files may be renamed, replaced or overlap."""

    def __init__(self, settings: EvtxSettings, memory: Memory, since: datetime | None) -> None:
        self._settings = settings
        self._since = datetime.fromisoformat(memory["since"]) if "since" in memory else since
        self._logs = defaultdict(Spans, {log: Spans(spans) for log, spans in memory.get("logs", {}).items()})
        self._logs_before = set(self._logs)
        # Fingerprints of chunks, which spare reading them again, and of the notices that have been given.
        self._done_before = set(unpack(memory.get("done", "")))
        self._done: set[bytes] = set()
        self._has_read = False

    def memory(self) -> Memory:
        self._settle()
        logs = {log: [list(span) for span in known.spans] for log, known in self._logs.items()}
        if not self.is_partial:
            return {"logs": logs, "done": pack(sorted(self._done))}
        window = {"since": self._since.isoformat()} if self._since else {}  # it holds for what is left too
        return {"logs": logs, "done": pack(sorted(self._done | self._done_before)), **window}

    def __iter__(self) -> Iterator[Event]:
        paths, failures = self._paths(), []
        for path in sorted(paths, key=_start_time):
            try:
                yield from self._read_file(path)
            except _BeingCopied:
                if self._since:  # the next pass would have no window, and give the file's whole past
                    raise FerrybusError(f"{printable(path)} is still being written. Try again.") from None
            except (OSError, FerrybusError) as error:
                cause = f"{error.strerror}." if isinstance(error, OSError) else error
                failures.append(f"cannot read {printable(path)}: {cause}")
            self._settle()
            if self.is_partial:
                break
        if len(failures) == len(paths):
            raise FerrybusError(failures[0])
        yield from (notice(failure) for failure in failures if self._is_new(failure.encode()))

    def _paths(self) -> list[str]:
        path, folder = self._settings.path, self._settings.config_folder
        pattern = str(path)
        if path.is_relative_to(folder):  # whose own name is not a pattern
            pattern = str(Path(glob.escape(str(folder)), path.relative_to(folder)))
        paths = [str(path)] if path.is_file() else sorted(filter(os.path.isfile, glob.glob(pattern)))
        if not paths:
            raise FerrybusError(f"no readable file is at {path}. Check 'path'.")
        return paths

    def _is_new(self, content: bytes) -> bool:
        mark = fingerprint(content)
        is_new = mark not in self._done and mark not in self._done_before
        self._done.add(mark)
        return is_new

    def _read_file(self, path: str) -> Iterator[Event]:
        with open(path, "rb") as opened:
            file = EvtxFile(opened)
            if file.is_cut_short and abs(time.time() - os.path.getmtime(path)) < _COPYING:
                raise _BeingCopied
            damaged: list[int] = []
            for offset, chunk in file.chunks():
                if self._has_read and time.monotonic() > self.deadline:
                    self.is_partial = True
                    break
                if not self._is_new(chunk):
                    continue
                self._has_read = True
                records, is_whole = file.records(chunk)
                events = [(number, event) for number, text in records if (event := windows_event(text))]
                is_whole = is_whole and len(events) == len(records)
                if events and is_whole and not damaged and not file.is_cut_short:
                    yield from self._notice_of_gap(path, *events[0])
                yield from self._unread([event for _, event in events])
                if not is_whole:
                    damaged.append(offset)
        if file.is_cut_short:
            message = (
                f"{printable(path)} is cut short, so events may be missing. Copy or export the log again."
            )
            if self._is_new(message.encode()):
                yield notice(message)
        elif damaged:
            yield notice(
                f"{printable(path)} is damaged in {count(len(damaged), 'chunk')}, the first at byte {min(damaged):,}, "
                "so events may be missing or wrong. The rest has been read. Copy or export the log again."
            )

    def _notice_of_gap(self, path: str, number: int, event: Event) -> Iterator[Event]:
        log, record_id = _log_of(event), event.data["index"]
        # Where the file numbers its records anew, it is an export or a collection, and may have gaps on purpose.
        if log in self._logs_before and number == record_id:
            expected = self._logs[log].expected_after(event.time.timestamp())
            if expected and expected < record_id:
                yield notice(
                    f"Records {expected} to {record_id - 1} left {printable(path)} before they were read. "
                    "Make the log larger, or copy and read it more often."
                )

    def _unread(self, events: list[Event]) -> Iterator[Event]:
        """For one chunk. An id that is not in it stays unread: it may come in another chunk, or in a better copy."""
        records = [(_log_of(event), _span_of(event)) for event in events]
        known = {
            log: self._logs[log].near([span for each, span in records if each == log])
            for log in dict(records)
        }
        for event, (log, record) in zip(events, records, strict=True):
            is_known = any(span.holds(record.first, record.earliest) for span in known[log])
            if not is_known and not (self._since and event.time < self._since):
                yield event
        for log, record in records:
            self._logs[log].add(record)

    def _settle(self) -> None:
        for spans in self._logs.values():
            spans.settle()


def _span_of(event: Event) -> Span:
    written, record_id = event.time.timestamp(), event.data["index"]
    return Span(written, written, record_id, record_id)


def _log_of(event: Event) -> str:
    return f"{event.headers.get('host', '')}/{event.headers.get('channel', '')}"


def _start_time(path: str) -> int:
    try:
        with open(path, "rb") as file:
            return EvtxFile(file).start_time
    except (OSError, FerrybusError):
        return 0  # reading it will say why
