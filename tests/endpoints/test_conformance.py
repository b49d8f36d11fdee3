import os
import posixpath
from pathlib import Path

import asyncssh
import pytest

from ferrybus.endpoints import BlockingFolderEndpoint, Entry, Exists, FolderEndpoint, Missing
from ferrybus.endpoints.conformance import FolderEndpointConformance
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.endpoints.sftp import SftpEndpoint, SftpSettings
from ferrybus.foundation.settings import Settings
from tests.support.partner import Files
from tests.support.sshd import Sshd


class InTemporaryFolder(FolderEndpointConformance):
    @pytest.fixture
    def folder(self, tmp_path):
        return tmp_path


class TestFile(InTemporaryFolder):
    @pytest.fixture
    def endpoint(self):
        return FileEndpoint(FileSettings())


@pytest.fixture(scope="module")
def openssh(tmp_path_factory):
    with Sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


class TestSftpOnOpenSsh(InTemporaryFolder):
    @pytest.fixture(params=[{}, {"max_requests": 1, "max_open_files": 1, "in_order": True, "channels": 2}])
    def endpoint(self, openssh, request):
        return SftpEndpoint(SftpSettings(**openssh.settings, **request.param))


class Careless(Files):
    """It replaces whatever it is told, reads little at a time, and has one word for every refusal."""

    def open(self, path, flags, attrs):
        return self._vaguely(super().open, path, flags & ~asyncssh.FXF_EXCL, attrs)

    def rename(self, source, target):
        return self._vaguely(super().posix_rename, source, target)

    def posix_rename(self, source, target):
        raise asyncssh.SFTPOpUnsupported("no")

    def lstat(self, path):
        return self._vaguely(super().lstat, path)

    def remove(self, path):
        return self._vaguely(super().remove, path)

    def read(self, file, offset, size):
        return super().read(file, offset, min(size, 20_000))

    def _vaguely(self, act, *arguments):
        try:
            return act(*arguments)
        except OSError:
            raise asyncssh.SFTPFailure("Failure") from None


class TestSftpOnACarelessServer(FolderEndpointConformance):
    @pytest.fixture
    def endpoint(self, partner):
        return SftpEndpoint(SftpSettings(**partner(Careless).settings))

    @pytest.fixture
    def folder(self):
        return "relative"


class Minimal(BlockingFolderEndpoint):
    address = "minimal://"

    def list(self, folder):
        return [Entry(item.name, kind="folder" if item.is_dir() else "file") for item in os.scandir(folder)]

    def read(self, path, *, offset=0, size=None):
        with open(path, "rb") as file:
            file.seek(offset)
            yield from iter(lambda: file.read(65536), b"")

    def write(self, path, chunks, *, replace):
        with open(path, "wb" if replace else "xb") as file:
            file.writelines(chunks)

    def make_folder(self, path):
        Path(path).mkdir(parents=True, exist_ok=True)


class TestBlockingPlugIn(InTemporaryFolder):
    @pytest.fixture
    def endpoint(self):
        return Minimal(Settings())


class Bucket(FolderEndpoint):
    address = "bucket://"
    atomic_write = True

    def __init__(self):
        super().__init__(Settings())
        self.objects = {}

    async def list(self, folder):
        inside = [key.removeprefix(f"{folder}/") for key in self.objects if key.startswith(f"{folder}/")]
        return list({Entry(key.split("/")[0], kind="folder" if "/" in key else "file") for key in inside})

    async def read(self, path, *, offset=0, size=None):
        if path not in self.objects:
            raise Missing("no such key")
        yield self.objects[path][offset:]

    async def write(self, path, chunks, *, replace):
        posixpath.basename(path).encode()
        data = b"".join([chunk async for chunk in chunks])
        if path in self.objects and not replace:
            raise Exists("the key is taken")
        self.objects[path] = data


class TestObjectStore(InTemporaryFolder):
    real_folders = False
    longest_name = 900

    def allows_name(self, name):
        return name.isprintable()

    @pytest.fixture
    def endpoint(self):
        return Bucket()


class Overwrites(Minimal):
    def write(self, path, chunks, *, replace):
        super().write(path, chunks, replace=True)


class TrustsTheSize(Minimal):
    def read(self, path, *, offset=0, size=None):
        yield Path(path).read_bytes()[offset:size]


class TrimsNames(Minimal):
    def list(self, folder):
        return [Entry(entry.name.strip(), kind=entry.kind) for entry in super().list(folder)]


class ListsNothingForAMissingFolder(Minimal):
    def list(self, folder):
        return super().list(folder) if os.path.exists(folder) else []


@pytest.mark.parametrize(
    ("faulty", "test"),
    [
        (Overwrites, "test_a_taken_name_is_replaced_only_on_request"),
        (TrustsTheSize, "test_reading_ends_at_the_real_end_whatever_size_was_listed"),
        (TrimsNames, "test_odd_names_are_carried_unchanged_or_refused"),
        (ListsNothingForAMissingFolder, "test_what_is_not_there_is_missing"),
    ],
)
def test_the_suite_fails_a_faulty_endpoint(faulty, test, tmp_path):
    with pytest.raises((AssertionError, Missing)):
        getattr(FolderEndpointConformance(), test)(faulty(Settings()), tmp_path)
