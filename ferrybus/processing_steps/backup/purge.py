"""Deleting old backups, from a record of what was written. The backup folders are never listed."""

import hashlib
import json
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.names import OWN_PREFIX

_PAGE_SECONDS = 3600  # one page of the record for each hour, so that a purge opens only those that are due
_PAUSE_SECONDS = 60  # between purges


class _Entry(NamedTuple):
    written: float
    path: str  # from the root
    size: int
    modified: int


class Purger:
    """The record is not synced: a line lost in a power cut only means that its copy is kept."""

    def __init__(self, root: str, pattern: str, age: float) -> None:
        self._root = Path(root)
        self._pattern = pattern
        self._age = age
        self._lock = threading.Lock()
        self._last_purge: dict[str, float] = {}

    def remember(self, transfer: str, path: str) -> None:
        now = clock.now().timestamp()
        found = os.lstat(path)
        entry = _Entry(now, os.path.relpath(path, self._root), found.st_size, found.st_mtime_ns)
        record = self._record(transfer)
        record.mkdir(exist_ok=True)
        with self._lock, open(record / str(int(now // _PAGE_SECONDS)), "ab") as page:
            page.write(b"\n" + json.dumps(entry).encode())  # the break first, in case the last line is torn

    def purge_if_due(self, transfer: str) -> dict[str, int | str]:
        """What to say of it in the step's event. Trouble here is no reason to hold a file back."""
        with self._lock:
            now = clock.now().timestamp()
            if abs(now - self._last_purge.get(transfer, 0)) < min(_PAUSE_SECONDS, self._age):
                return {}
            self._last_purge[transfer] = now
            purged, errors = 0, list[OSError]()
            for page in self._record(transfer).glob("*"):
                try:
                    purged += self._purge_page(page, now - self._age, errors)
                except OSError as error:
                    errors.append(error)
        report: dict[str, int | str] = {"purged": purged} if purged else {}
        return report | ({"purge_error": describe(errors[0])} if errors else {})

    def _record(self, transfer: str) -> Path:
        """Each step has its own, so steps that share a folder keep their own ages."""
        owner = hashlib.sha256(json.dumps([transfer, self._pattern]).encode()).hexdigest()[:16]
        return self._root / f"{OWN_PREFIX}purge-{owner}"

    def _purge_page(self, page: Path, cutoff: float, errors: list[OSError]) -> int:
        if not page.name.isdecimal() or int(page.name) * _PAGE_SECONDS > cutoff:
            return 0
        purged, earlier_errors = 0, len(errors)
        for entry in _entries(page):
            try:
                purged += entry.written <= cutoff and self._delete(entry)
            except OSError as error:
                errors.append(error)
        if len(errors) == earlier_errors and (int(page.name) + 1) * _PAGE_SECONDS <= cutoff:
            page.unlink(missing_ok=True)
        return purged

    def _delete(self, entry: _Entry) -> bool:
        path = self._root / entry.path
        try:
            found = path.lstat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        if (found.st_size, found.st_mtime_ns) != (entry.size, entry.modified):
            return False  # someone has edited or replaced it, so it is theirs now
        if not path.resolve().is_relative_to(self._root.resolve()):
            return False
        path.unlink(missing_ok=True)
        with suppress(OSError):  # stops at the first folder that is not empty
            for folder in Path(entry.path).parents[:-1]:
                (self._root / folder).rmdir()
        return True


def _entries(page: Path) -> Iterator[_Entry]:
    with suppress(FileNotFoundError), page.open("rb") as lines:
        for line in lines:
            with suppress(ValueError, TypeError):
                yield _Entry(*json.loads(line))
