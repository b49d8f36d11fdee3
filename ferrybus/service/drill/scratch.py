"""The folders that a drill works in, and clearing them."""

import fcntl
import hashlib
import json
import os
import posixpath
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ferrybus.endpoints import EndpointError, LoginFailed, Passing
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.offset_trial import is_scratch, scratch_for
from ferrybus.foundation.errors import UsageError
from ferrybus.service.drill.target import SUBFOLDER
from ferrybus.transfer.hidden_names import HiddenNames

TRANSFER_ID = "ferrybus-drill"
_ENGINE_OWNER = HiddenNames("", TRANSFER_ID, "").owner
_OWN_NAME = re.compile(rf"ferrybus-drill-[0-9a-f]{{8}}-test|ferrybus-\w{{8}}-{_ENGINE_OWNER}-")
_NOTICE = "Made up by `ferrybus drill` as a test. It is no real data: ignore it, or delete it."


def made_up(label: str, lines: int = 400) -> bytes:
    """By default longer than one SFTP request. No two lines are alike, so a misplaced piece shows."""
    return "".join(f"{_NOTICE} {label} {number}\n" for number in range(lines)).encode()


async def chunks_of(content: bytes) -> AsyncIterator[bytes]:
    if content:
        yield content


@contextmanager
def unless_refused() -> Iterator[None]:
    """A refusal is an answer. A lost connection or a failed login is none, and ends the drill."""
    try:
        yield
    except (Passing, LoginFailed):
        raise
    except EndpointError:
        pass


async def refusal_of(act: Awaitable[object]) -> EndpointError | None:
    try:
        await act
    except (Passing, LoginFailed):
        raise
    except EndpointError as refusal:
        return refusal
    return None


class Scratch:
    """A folder, with every path that a drill has created in it. `record` keeps those over a kill."""

    def __init__(self, connection: Connection, folder: str, record: Path | None = None) -> None:
        self.connection = connection
        self.folder = folder
        self.subfolder = self.path(SUBFOLDER)
        self.has_written = False
        self._record = record
        self._paths: set[str] = set(json.loads(record.read_bytes())) if record and record.exists() else set()
        self._stuck: set[str] = set()  # their removal was refused, and is not asked for again

    def path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, name))

    def new_name(self) -> str:
        return f"ferrybus-drill-{secrets.token_hex(4)}-test.txt"

    @property
    def paths(self) -> list[str]:
        return sorted(self._paths)

    def forget(self, path: str) -> None:
        self._paths.discard(path)
        self._save()

    async def write(self, path: str, content: bytes, *, replace: bool = False) -> int | None:
        self._note(path)
        return await self.connection.write(path, chunks_of(content), replace=replace)

    async def append(self, path: str, content: bytes) -> None:
        self._note(scratch_for("append", path))
        await self.connection.append(path, chunks_of(content))

    async def rename(self, source: str, target: str, *, replace: bool = False) -> None:
        """`source` stays on record, for a server that copies where it should move."""
        self._note(target)
        await self.connection.rename(source, target, replace=replace)

    async def remove(self, path: str) -> bool:
        was_there = await self.connection.remove(path)
        self.forget(path)
        return was_there

    async def read(self, path: str) -> bytes:
        return b"".join([chunk async for chunk in self.connection.read(path)])

    async def strangers(self) -> list[str]:
        """What is here and no drill's. What an earlier drill left goes on record. Raises if it cannot list."""
        found = []
        for folder in (folders := [self.folder]):
            for entry in await self.connection.list(folder):
                path = posixpath.normpath(posixpath.join(folder, entry.name))
                if path == self.subfolder and entry.kind == "folder":
                    folders.append(path)
                elif entry.kind == "file" and (_OWN_NAME.search(entry.name) or is_scratch(path)):
                    self._paths.add(path)
                else:
                    found.append(entry.name)
        return sorted(found)

    async def clear(self) -> int:
        """Returns how many files went. Those that stay are in `paths`."""
        removed = 0
        for path in sorted(self._paths - self._stuck):
            try:
                removed += await self.remove(path)
            except (Passing, LoginFailed):
                raise
            except EndpointError:
                self._stuck.add(path)
                with unless_refused():
                    if await self.connection.find(path) is None:
                        self.forget(path)
        return removed

    def _note(self, path: str) -> None:
        """Before the act that creates it."""
        self.has_written = True
        self._paths.add(path)
        self._save()

    def _save(self) -> None:
        if self._record:
            draft = self._record.with_suffix(".new")
            draft.write_text(json.dumps(self.paths))
            draft.replace(self._record)


@contextmanager
def own_state_folder(place: str) -> Iterator[Path]:
    """Its name follows from the scratch folder's, so a later drill finds what a killed one knew."""
    key = hashlib.sha256(ascii((os.getuid(), place)).encode()).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f".ferrybus-drill-{key}")
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise UsageError(f"{folder} is not a private folder of yours. Remove it, or set TMPDIR.")
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another drill is at work in {place}. Wait for it to end.") from None
        try:
            yield folder
        finally:
            record = folder / "paths.json"
            still_known = record.exists() and json.loads(record.read_bytes())
            shutil.rmtree(folder / "trial" if still_known else folder, ignore_errors=True)
