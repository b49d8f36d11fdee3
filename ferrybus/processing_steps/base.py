"""The contract of a processing step."""

import hashlib
import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, NamedTuple, TypeVar

from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.memory import reserved
from ferrybus.foundation.plugins import Plugin
from ferrybus.processing_steps.shared import Shared

CHUNK_SIZE = 256 * 1024

T = TypeVar("T")


class StepError(FerrybusError):
    """This file cannot be processed. Say why, and what would help."""


class BadContent(StepError):
    """The file itself is wrong, so no later try can succeed. With `reject_to` its source is moved aside.

    Never raise this for a missing key, a limit, a full disk or anything else that can be mended here.
    """


@dataclass(frozen=True)
class File:
    """A whole file, held on this machine. It can be read any number of times."""

    name: str
    size: int
    sha256: str
    opener: Callable[[], BinaryIO] = field(repr=False)
    encoding: str | None = None  # set by the step that wrote this text, with its byte order
    folder: str = ""  # see Output
    values: Mapping[str, str] = field(default_factory=dict, hash=False)
    """Texts by name, such as an order's number. Every file that a step makes of this one has them too."""

    def with_values(self, values: Mapping[str, str]) -> "File":
        """The same file with further values. One of the same name is replaced."""
        return replace(self, values={**self.values, **values})

    def open(self) -> BinaryIO:
        """A seekable reader of its own."""
        return self.opener()

    def chunks(self) -> Iterator[bytes]:
        with self.open() as reader:
            while chunk := reader.read(CHUNK_SIZE):
                yield chunk

    def read(self) -> bytes:
        """All of it, in memory. Prefer `chunks` for files that can be large."""
        with self.open() as reader:
            return reader.read()

    @staticmethod
    def of(name: str, content: bytes) -> "File":
        """A file from bytes, for testing a step."""
        return File(name, len(content), hashlib.sha256(content).hexdigest(), lambda: io.BytesIO(content))


@dataclass(frozen=True)
class Output:
    """A file that a step makes. `content` is read to its end before the step is asked for its next output."""

    name: str
    content: bytes | Iterable[bytes]
    encoding: str | None = None
    folder: str = ""
    """A relative folder such as `a/b`, below that of the step's input. The destination's `flatten` drops it."""


class Checksum(NamedTuple):
    """What a checksum file says of its file. A detached signature counts as one."""

    file_name: str  # of the checksum file
    digest: str  # in lower-case hex; empty if there is a problem or a signature
    problem: str = ""
    signature: str = ""  # in Base64


@dataclass(frozen=True)
class StepContext:
    """What a step is given besides the file."""

    macros: MacroValues
    """For `expand_name` and `expand_folder`. The same on every try of this file."""

    key: str
    """Letters and digits that stand for this file at this step. The same on every try."""

    details: dict[str, Any] = field(default_factory=dict)
    """JSON values put here are recorded in the step's event. Never put a secret or content here."""

    check_stop: Callable[[], None] = lambda: None
    """Raises if the run is being stopped. Call it now and then in long work that yields no bytes."""

    scratch: Path | None = None
    """A private folder with room for whole files. `tempfile.TemporaryFile(dir=...)` leaves nothing behind."""

    checksum: "Checksum | None" = None
    """What the checksum file beside the source says, if a step has a `checksum_file`."""

    to_retain: list[tuple[File, float | None]] = field(default_factory=list)

    mode: int | None = None
    """The source file's permission bits, if its system shows them. Create copies of it with no more than these."""

    of_the_run: Shared | None = None

    def shared(
        self, key: Hashable, make: Callable[[], AbstractContextManager[T]]
    ) -> AbstractContextManager[T]:
        """Gives what `make()` gives. That is entered once for all files with an equal key, and left as the run ends."""
        return nullcontext(self.of_the_run.get(key, make)) if self.of_the_run else make()

    def memory(self, size: int) -> AbstractContextManager[None]:
        """Put work that holds about `size` bytes inside this `with`, and do not nest it.

        It waits until the files in flight leave that much of their shared budget. Larger work runs alone.
        """
        return reserved(size, self.check_stop)

    def retain(self, file: File, seconds: float | None = None) -> None:
        """Have the file kept in the content store, for that long or for good, before it travels on."""
        self.to_retain.append((file, seconds))


class Step(Plugin, ABC):
    """One file in, none to many out.

    `process` is plain blocking code. It runs in a thread, for several files at once, so keep a file's
    state out of `self`. After a crash it can run again for the same file, so it must be safe to repeat.
    """

    is_brief: ClassVar[bool] = False
    """A small file usually takes it a millisecond or so. Such files then share threads, and more are in flight."""

    checksum_kind: ClassVar[Literal["checksum", "signature"]] = "checksum"
    """What its `checksum_file` holds. It is also the name of the setting."""

    in_tests: Literal["run", "skip"] | None = None
    """For `ferrybus test`. `run` promises that it has no side effect, and makes the same of the same file. With
    `skip`, `stand_in` takes its place. With neither, the configuration must say which, or the test is an error."""

    @abstractmethod
    def process(self, file: File, context: StepContext) -> Iterable[File | Output]:
        """Yield `file` to pass it on, an Output for each new file, or nothing to end its journey here.

        Any exception fails the file: nothing of it travels on, and its source stays.
        """

    def stand_in(self, file: File, context: StepContext) -> Iterable[File | Output]:
        """In place of `process`, in a test that skips this step. Override it to name the file as `process` would."""
        yield file

    @property
    def checksum_file(self) -> str | None:
        """The name pattern of a file that must lie beside each source file. It is not sent, but cleared away too."""
        return None

    @property
    def value_names(self) -> Collection[str]:
        """The values that it can add with `File.with_values`, so that `check` knows each %Value:name%."""
        return ()

    @property
    def value_defaults(self) -> Mapping[str, str]:
        """For a stored file that passed this step before they were configured, and so lacks those values."""
        return {}

    def local_folders(self, macros: MacroValues) -> list[str]:
        """The absolute folders that this step writes in, so that `check` can keep a source out of them."""
        return []
