"""The `backup` step."""

import hashlib
import os
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, takewhile
from typing import Annotated, Any

from pydantic import AfterValidator

from ferrybus.foundation.disk import make_folders, sync, sync_folder
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.macros import MacroValues, expand_folder, expand_name, fixed_folder
from ferrybus.foundation.names import numbered, require_safe_name, search_free_number
from ferrybus.foundation.settings import Duration, FolderPattern, NamePattern, Settings, local_path
from ferrybus.processing_steps.backup.draft import Draft
from ferrybus.processing_steps.backup.purge import Purger
from ferrybus.processing_steps.base import File, Step, StepContext, StepError

# A repeat looks for its copy among the newest of that name. The bound keeps a flood of one name linear.
_LOOK_BACK = 1000
_CLOCK_ERROR = 3600  # seconds that a file server's clock may be behind ours


def _split_at_macro(pattern: str) -> tuple[str, str]:
    fixed = fixed_folder(pattern)
    return fixed, pattern if fixed == "." else pattern.removeprefix(fixed)


def _stays_below_fixed_folder(pattern: str) -> str:
    if ".." in _split_at_macro(pattern)[1].split("/"):
        raise ValueError("'..' cannot follow a macro. Write the path without it.")
    return pattern


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("this would delete each backup at once. To keep them for ever, leave it out.")
    return seconds


class BackupSettings(Settings):
    path: Annotated[FolderPattern, AfterValidator(_stays_below_fixed_folder)]
    """The folder on this machine, which may hold macros. It is created as needed."""

    name: NamePattern | None = None
    """The name of the copy, by default that of the file. A name that is taken gets a number."""

    purge_after: Annotated[Duration, AfterValidator(_positive)] | None = None
    """Delete this step's own copies once they are this old. By default they are kept."""


class Backup(Step):
    """Stores a durable copy on this machine, then passes the file on unchanged."""

    settings: BackupSettings
    in_tests = "skip"
    is_brief = True

    def __init__(self, settings: Any) -> None:
        super().__init__(settings)
        # Only the fixed part is made absolute: a file called "~" must not lead to a home folder.
        fixed, self._subfolder = _split_at_macro(self.settings.path)
        self._root = local_path(fixed, self.settings.config_folder)
        age = self.settings.purge_after
        pattern = f"{self._subfolder}/{self.settings.name or '*'}"
        self._purger = Purger(self._root, pattern, age) if age else None

    def local_folders(self, macros: MacroValues) -> list[str]:
        return [os.path.normpath(os.path.join(self._root, expand_folder(self._subfolder, macros)))]

    def purge(self, transfer: str) -> dict[str, int | str]:
        """`purged` and `purge_error`, where there is something to say."""
        return self._purger.purge_if_due(transfer) if self._purger else {}

    def check(self) -> None:
        nearest = self._root
        while not os.path.lexists(nearest):
            nearest = os.path.dirname(nearest)
        if not os.path.isdir(nearest):
            raise SettingError("path", f"{nearest} is not a folder. Choose another path for the backups.")

    def process(self, file: File, context: StepContext) -> Iterator[File]:
        (folder,) = self.local_folders(context.macros)
        pattern = self.settings.name
        name = expand_name(pattern, context.macros) if pattern else require_safe_name(file.name)
        transfer = context.macros.transfer_name
        context.details.update(self.purge(transfer))
        try:
            try:
                path = _store(file, folder, name, context)
            except FileNotFoundError:  # another purge may have removed the folder while it was empty
                path = _store(file, folder, name, context)
            if self._purger:
                self._purger.remember(transfer, path)
        except OSError as error:
            raise StepError(
                f"cannot write the backup {os.path.join(folder, name)}: {error.strerror or error}. "
                "Put that right, or change the step's 'path'."
            ) from error
        context.details["path"] = path
        yield file


def _store(file: File, folder: str, name: str, context: StepContext) -> str:
    make_folders(folder)
    with Draft(folder, context.key, context.mode) as draft:
        stamp = _stamp(draft, context)
        taken, free = _search(folder, name)
        since = context.macros.time.timestamp() - _CLOCK_ERROR
        newest = _stats(folder, name, reversed(range(max(0, free - _LOOK_BACK), free)))
        suspects = chain(
            _stats(folder, name, taken), takewhile(lambda each: each[1].st_ctime >= since, newest)
        )
        path = next((path for path, found in suspects if _is_copy(path, found, file, stamp)), "")
        if not path:
            for chunk in file.chunks():
                draft.write(chunk)
            _stamp(draft, context)
            sync(draft.descriptor)
            while not draft.publish(path := os.path.join(folder, numbered(name, free))):
                _, free = _search(folder, name)
    sync_folder(folder)  # also for a copy that was found: its maker may have died before this
    return path


def _stamp(draft: Draft, context: StepContext) -> int | None:
    """Set a modification time that tells this file's copy from a namesake with the same content.

    The seconds are the pickup's and the fraction comes from the key, so it is the same on every try and
    needs no record beside the copy. Returns the time as the file system rounds it, or None if it refuses.
    """
    nanoseconds = int(context.macros.time.timestamp()) * 10**9 + zlib.crc32(context.key.encode()) % 10**9
    try:
        os.utime(draft.descriptor, ns=(nanoseconds, nanoseconds))
    except OSError:
        return None
    return os.fstat(draft.descriptor).st_mtime_ns


def _search(folder: str, name: str) -> tuple[list[int], int]:
    """The taken numbers that the search came across, and a free one."""
    taken = []
    search = search_free_number()
    number = next(search)
    while True:
        if is_taken := os.path.lexists(os.path.join(folder, numbered(name, number))):
            taken.append(number)
        try:
            number = search.send(is_taken)
        except StopIteration as end:
            return taken, end.value


def _stats(folder: str, name: str, numbers: Iterable[int]) -> Iterator[tuple[str, os.stat_result]]:
    for number in numbers:
        path = os.path.join(folder, numbered(name, number))
        with suppress(FileNotFoundError):
            yield path, os.lstat(path)


def _is_copy(path: str, found: os.stat_result, file: File, stamp: int | None) -> bool:
    if (
        stamp not in (None, found.st_mtime_ns)
        or found.st_size != file.size
        or not stat.S_ISREG(found.st_mode)
    ):
        return False
    try:
        with open(path, "rb") as reader:
            return hashlib.file_digest(reader, "sha256").hexdigest() == file.sha256
    except (FileNotFoundError, PermissionError):
        return False
