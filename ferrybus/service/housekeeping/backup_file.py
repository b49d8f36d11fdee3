"""A backup's format: a gzipped tar file, which may be encrypted with age. It is only ever streamed."""

import gzip
import os
import tarfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from ferrybus.foundation import disk
from ferrybus.foundation.errors import FerrybusError, UsageError

_AGE_HEADER = b"age-encryption.org/"
_SECRET_KEY = "AGE-SECRET-KEY-1"
_CHUNK = 2**20

Take = Callable[[str, IO[bytes], int], None]
"""Is given each file's name, bytes and mode."""


class BadBackup(FerrybusError):
    pass


def create_privately(path: Path, mode: int = 0o600) -> BinaryIO:
    return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")


def new_key(path: Path) -> str:
    """Write a private key, and return its public key."""
    import pyrage  # type: ignore[import-untyped]

    if os.path.lexists(path):
        raise UsageError(f"{path} exists already. Choose another name.")
    identity = pyrage.x25519.Identity.generate()
    with create_privately(path) as file:
        file.write(f"# public key: {identity.to_public()}\n{identity}\n".encode())
        file.flush()
        disk.sync(file.fileno())
    return str(identity.to_public())


def write(
    output: BinaryIO, files: Iterable[tuple[str, Path]], recipients: Sequence[str], check: Callable[[], None]
) -> None:
    """`check` is called before each piece is written, and may raise."""
    watched = _Watched(output, check)
    if not recipients:
        return _pack(watched, files)
    import pyrage

    try:
        keys = [pyrage.x25519.Recipient.from_str(each) for each in recipients]
    except pyrage.RecipientError:
        raise UsageError("a key in housekeeping.backup.encrypt_to is mistyped. Copy it again.") from None
    try:
        _piped(lambda plain: _pack(plain, files), lambda plain: pyrage.encrypt_io(plain, watched, keys))
    finally:
        if watched.failure:  # pyrage rewords it, and passes over one in its last write
            raise watched.failure


def read(path: Path, key_file: Path | None, take: Take) -> None:
    """Only its return says that all the bytes were sound."""
    with path.open("rb") as file:
        try:
            if file.peek().startswith(_AGE_HEADER):
                _decrypt(path, file, key_file, take)
            elif key_file:  # else whoever can write to the backups could put a forged one in its place
                raise BadBackup(
                    f"{path} is not an encrypted backup. If that is as it should be, leave --key out."
                )
            else:
                _unpack(file, take)
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise BadBackup(f"{path} is damaged, or no backup ({error}). Try an earlier one.") from error


class _Watched:
    def __init__(self, output: BinaryIO, check: Callable[[], None]) -> None:
        self._output, self._check = output, check
        self.failure: Exception | None = None

    def write(self, data: bytes) -> int:
        try:
            self._check()
            return self._output.write(data)
        except Exception as error:
            self.failure = self.failure or error
            raise

    def flush(self) -> None:
        """The owner of the file does that."""


def _pack(output: Any, files: Iterable[tuple[str, Path]]) -> None:
    with (
        gzip.GzipFile("", "wb", compresslevel=3, fileobj=output) as zipped,
        tarfile.open(fileobj=zipped, mode="w|", bufsize=2**16) as tar,
    ):
        for name, path in files:
            try:
                file = path.open("rb")
            except FileNotFoundError:  # its time was over just now
                continue
            with file:
                found, member = os.fstat(file.fileno()), tarfile.TarInfo(name)
                member.size, member.mtime = found.st_size, int(found.st_mtime)
                member.mode = found.st_mode & 0o100 | 0o600
                tar.addfile(member, file)
            tar.members.clear()  # type: ignore[attr-defined]  # else it remembers every file


def _unpack(plain: BinaryIO, take: Take) -> None:
    with gzip.GzipFile(fileobj=plain) as unzipped, tarfile.open(fileobj=unzipped, mode="r|") as tar:
        while member := tar.next():
            content = tar.extractfile(member) if member.isfile() else None
            if content is None or {"", ".", ".."} & set(member.name.split("/")):
                raise tarfile.TarError(f"it holds '{member.name}', which ferrybus would not write")
            take(member.name, content, member.mode & 0o100 | 0o600)
            tar.members.clear()  # type: ignore[attr-defined]
        while unzipped.read(_CHUNK):  # to the checksum
            pass


def _decrypt(path: Path, file: BinaryIO, key_file: Path | None, take: Take) -> None:
    import pyrage

    if key_file is None:
        raise UsageError(f"{path} is encrypted. Name the file with its private key: --key FILE")
    words = key_file.read_text("utf-8-sig", errors="replace").split()
    try:
        keys = [pyrage.x25519.Identity.from_str(each) for each in words if each.startswith(_SECRET_KEY)]
    except pyrage.IdentityError:
        keys = []
    if not keys:
        raise UsageError(
            f"{key_file} has no sound private key. That is a line of UTF-8 that starts with {_SECRET_KEY}."
        )

    def decrypt(plain: BinaryIO) -> None:
        try:
            pyrage.decrypt_io(file, plain, keys)
        except (pyrage.DecryptError, OSError) as error:
            raise BadBackup(f"{path} is for another key, or is damaged ({error}).") from error

    _piped(decrypt, lambda plain: _unpack(plain, take))


def _piped(produce: Callable[[BinaryIO], None], consume: Callable[[BinaryIO], None]) -> None:
    """Raises the failure that came first: the other side's is only its echo."""
    reading, writing = os.pipe()
    failures: list[Exception] = []

    def work(side: Callable[[BinaryIO], None], pipe: BinaryIO) -> None:
        with suppress(BrokenPipeError), pipe:
            try:
                side(pipe)
            except Exception as error:
                failures.append(error)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(work, produce, os.fdopen(writing, "wb"))
        work(consume, os.fdopen(reading, "rb"))
    if failures:
        raise failures[0]
