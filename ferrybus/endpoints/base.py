"""The contract of an endpoint. These docstrings are what the delivery protocol relies on."""

import posixpath
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ferrybus.endpoints.errors import Missing, Unsupported
from ferrybus.endpoints.recovery import without_secrets
from ferrybus.foundation.plugins import Plugin

Ability = Literal["rename", "remove", "append", "resume"]


@dataclass(frozen=True, slots=True)
class Entry:
    """One item of a folder, as the server tells it. None means that the server does not say."""

    name: str
    size: int | None = None
    modified_ns: int | None = None  # since 1970, by the server's clock
    kind: Literal["file", "folder", "other"] = "file"  # a symbolic link is "other"
    identity: str | None = None  # differs for another file under the same name, as an inode does
    revision: str | None = None  # changes with every write, as a ctime or an ETag does
    mode: int | None = field(default=None, compare=False)  # its permission bits, such as 0o640
    changed_ns: int | None = field(default=None, compare=False)  # its ctime, which no producer can set
    seen_ns: int | None = field(default=None, compare=False)  # the server's clock as it answered, or earlier


Wanted = Callable[[Entry], bool]


def from_root(path: str) -> str:
    """`absolute` for a system without a home folder. A `..` that leads out of the root stays, to be refused."""
    inside = posixpath.normpath(path.lstrip("/"))
    return "/" if inside == "." else f"/{inside}"


class Endpoint(Plugin, ABC):
    """A system that holds files. It knows nothing of deliveries."""

    login_pause: float = 900
    """Seconds before a refused login is tried again, doubling up to eight times that.

    Servers commonly lock an account after three to five failures within a quarter or half of an hour.
    """

    records_settings = False
    """True if the settings may go in the log, once their `Secret` values are only references."""

    @property
    @abstractmethod
    def address(self) -> str:
        """Which system and account this is, such as `sftp://acme@bank:22`.

        It is written to the log, so it holds no secret. Equal addresses mean that paths are the same places.
        """

    @property
    def files_in_flight(self) -> int:
        """How many files it pays to handle at once. A transfer's `parallel` overrides it.

        Only small files go more than 64 at a time.
        """
        return 8

    @property
    def small_files_in_flight(self) -> int:
        """The same for small files, if it pays to have some waiting for their turn."""
        return self.files_in_flight

    def settings_for_recovery(self) -> dict[str, Any] | None:
        """Settings without secrets, for the log, to reach this address once the configuration drops it."""
        return without_secrets(self.settings) if self.records_settings else None

    async def close(self) -> None:
        """Let go of connections. Never raises, and never waits long."""


class FolderEndpoint(Endpoint):
    """Folders of files. Only `address`, `list`, `read` and `write` are required.

    Paths use `/` and come from `absolute`. Bytes that are not UTF-8 appear as surrogate escapes. Methods
    are called concurrently; they connect when needed, also after a lost connection, and raise the classes
    of `ferrybus.endpoints.errors`. They never repeat a write, rename or remove on their own.
    """

    exact_sizes = True
    """False if listed sizes can differ from the bytes carried, as in FTP's ASCII mode."""

    atomic_write = False
    """True if a file appears only once `write` has all of it, as in an object store."""

    sets_modes = False
    """True if `write` and `resume` obey `permissions.requested`."""

    def can(self, operation: Ability) -> bool:
        """An endpoint declares an optional operation by overriding it."""
        return getattr(type(self), operation) is not getattr(FolderEndpoint, operation)

    def absolute(self, path: str) -> str:
        """The one spelling of a configured path. No I/O over the network."""
        return posixpath.normpath(path)

    @abstractmethod
    async def list(self, folder: str) -> Sequence[Entry]:
        """Everything in the folder, hidden names too, without `.` and `..`.

        A folder that is missing or cannot be read is an error, never an empty list.
        """

    @abstractmethod
    def read(self, path: str, *, offset: int = 0, size: int | None = None) -> AsyncGenerator[bytes, None]:
        """The bytes from `offset` to the real end of the file, in pieces of at most a few MiB.

        `size` is the listed size of the whole file: a hint for planning requests, which may be wrong.
        """

    @abstractmethod
    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        """Store a file, and return only when every byte is acknowledged and, where possible, synced.

        Without `replace`, a taken name raises Exists. Open the file before taking the first chunk: a
        refusal that comes before it means that nothing was written. An exception from `chunks` passes
        through unchanged. Set no times. Return the stored size if it is known, else None.
        """

    async def list_selected(self, folder: str, wanted: Wanted) -> Sequence[Entry]:
        """Every name that `list` gives. Override it where an entry's details cost a request of their own.

        `wanted` sees each entry as far as the bare listing tells it, and one that it turns down may stay so.
        A folder that the listing does not mark is then a file without a size.
        """
        return await self.list(folder)

    async def stat(self, path: str) -> Entry:
        """What `list` would say of this one path, now. It works for folders too."""
        folder, name = posixpath.split(path)
        for entry in await self.list(folder or "."):
            if entry.name == name:
                return entry
        raise Missing("no such file")

    async def is_being_written(self, path: str) -> bool | None:
        """Whether a program has the file open for writing. None if that cannot be told."""
        return None

    async def real_path(self, folder: str) -> str:
        """From the root, and without links. Two spellings of one folder give the same. It may raise Missing."""
        return folder

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        """With `replace`, one atomic step, else Unsupported. Without it, a taken name raises Exists."""
        raise Unsupported("this endpoint cannot rename")

    async def remove(self, path: str) -> None:
        """Remove a file. One that is not there raises Missing."""
        raise Unsupported("this endpoint cannot remove files")

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        """Add to the end of a file, in order, as durably as `write`. A missing file raises Missing."""
        raise Unsupported("this endpoint cannot append")

    async def resume(self, path: str, offset: int, chunks: AsyncIterator[bytes]) -> int | None:
        """Go on with a `write` that was cut short. The file is `offset` bytes long, and the chunks belong there.

        Unlike `append` it may write out of order, because nobody reads the file before it is checked.
        """
        raise Unsupported("this endpoint cannot resume a write")

    async def make_folder(self, path: str) -> None:
        """Create the folder and its parents. One that exists is no error."""

    async def sync_folder(self, path: str) -> bool:
        """Make the folder's entries survive a power cut. False if the server cannot or will not."""
        return False

    async def set_modified(self, path: str, modified_ns: int) -> None:
        raise Unsupported("this endpoint cannot set times")
