"""What the simulated configurations plug in: a server, and two steps."""

import os
import posixpath
import stat
from pathlib import Path
from typing import ClassVar

from ferrybus.endpoints import Entry, FolderEndpoint, Settings, Unreachable
from ferrybus.endpoints.base import from_root
from ferrybus.foundation.disk import rename_without_replacing
from ferrybus.processing_steps import BadContent, Output, Step
from tests.simulation.clock import CLOCK, SECOND, real_lstat
from tests.simulation.records import BAD, twin_of


class ServerSettings(Settings):
    volume: str
    """The one folder that it serves."""

    rename_sets_time: bool = False
    """As with a server in front of an object store, which renames by copying."""


class Server(FolderEndpoint):
    """A folder as SFTP shows it: sizes and whole seconds by a clock of its own, and no sign of who has a file open."""

    settings: ServerSettings
    volumes: ClassVar[dict] = {}  # by name; the world fills it

    @property
    def address(self):
        return f"server://{self.settings.volume}"

    def settings_for_recovery(self):
        return {"volume": self.settings.volume, "rename_sets_time": self.settings.rename_sets_time}

    def absolute(self, path):
        return from_root(path)

    async def list(self, folder):
        return [await self.stat(posixpath.join(folder, name)) for name in os.listdir(self._real(folder))]

    async def stat(self, path):
        status = real_lstat(self._real(path))
        modified = CLOCK.translate(status.st_mtime_ns, on_server=True) // SECOND * SECOND
        kind = (
            "file" if stat.S_ISREG(status.st_mode) else "folder" if stat.S_ISDIR(status.st_mode) else "other"
        )
        return Entry(posixpath.basename(path), status.st_size, modified, kind)

    async def real_path(self, folder):
        return "/" + os.path.relpath(self._real(folder).resolve(strict=True), self._real("/"))

    async def read(self, path, *, offset=0, size=None):
        if content := self._real(path).read_bytes()[offset:]:
            yield content

    async def write(self, path, chunks, *, replace):
        return await self._store(path, chunks, os.O_CREAT | (os.O_TRUNC if replace else os.O_EXCL))

    async def append(self, path, chunks):
        await self._store(path, chunks, os.O_APPEND)

    async def rename(self, source, target, *, replace):
        (os.replace if replace else rename_without_replacing)(self._real(source), self._real(target))
        if self.settings.rename_sets_time:
            os.utime(self._real(target))

    async def remove(self, path):
        self._real(path).unlink()

    async def make_folder(self, path):
        self._real(path).mkdir(parents=True, exist_ok=True)

    async def set_modified(self, path, modified_ns):
        os.utime(self._real(path), ns=(modified_ns, modified_ns))

    async def _store(self, path, chunks, flags):
        with open(os.open(self._real(path), os.O_WRONLY | flags), "wb", buffering=0) as file:
            async for chunk in chunks:
                while chunk:
                    chunk = chunk[file.write(chunk) :]
            return file.tell()

    def _real(self, path) -> Path:
        volume = self.volumes[self.settings.volume]
        if volume.is_bare:
            return volume.mount_point.parent / path.lstrip("/")
        if not volume.is_reachable:
            raise Unreachable("the server does not answer")
        return volume.path.parent / path.lstrip("/")


class Inspect(Step):
    """Refuses the files that the producer has got wrong."""

    settings: Settings

    def process(self, file, context):
        with file.open() as reader:
            if BAD in reader.read():
                raise BadContent("it is malformed")
        yield file


class Twin(Step):
    """Makes two outputs of each file."""

    settings: Settings

    def process(self, file, context):
        with file.open() as reader:
            content = reader.read()
        yield file
        yield Output(f"{file.name}.twin", twin_of(content))
