"""Running gpg. Only its status lines are believed: they are its interface for programs (GnuPG's doc/DETAILS)."""

import itertools
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from copy import copy
from pathlib import Path
from typing import Self

from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.programs import Program, plain_environment
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.text import printable
from ferrybus.processing_steps.base import CHUNK_SIZE, StepError
from ferrybus.processing_steps.pgp.home import Home

_ALWAYS = (
    *("--no-options", "--batch", "--no-tty", "--quiet", "--no-random-seed-file", "--disable-dirmngr"),
    *("--no-auto-key-retrieve", "--no-auto-key-locate", "--pinentry-mode", "loopback"),
    *("--passphrase-fd", "0"),  # the first line of its input
    *("--trust-model", "always"),  # naming a key in the configuration is what trusts it
)
# A small message can unpack to endless packets that give no output.
_FREE_SECONDS, _BYTES_A_SECOND, _MOST_STATUS = 120, 2**18, 2**20
_BAD_PASSPHRASE, _NO_PASSPHRASE = 11, 177  # of libgpg-error


class Gpg:
    """`status`, `code`, `complaint` and `left_input` tell of the latest call."""

    def __init__(self, home: Home, check_stop: Callable[[], None]) -> None:
        if not ((program := shutil.which("gpg")) and shutil.which("gpgconf")):
            raise FerrybusError(
                "GnuPG is not on the PATH. Install version 2.2 or later (Debian: gpg and gpg-agent)."
            )
        self.home, self._check_stop = home, check_stop
        self._program, self._environment = os.path.abspath(program), plain_environment() | {"LC_ALL": "C"}
        self._deadline = 0.0
        self.status: list[list[str]] = []
        self.code, self.complaint, self.left_input = 0, "", False

    def another(self, check_stop: Callable[[], None] | None = None) -> Self:
        """With the same keys, for calls of its own."""
        other = copy(self)
        other._check_stop = check_stop or self._check_stop
        return other

    def said(self, *keywords: str) -> list[list[str]]:
        """The arguments of each status line of these kinds."""
        return [line[1:] for line in self.status if line[0] in keywords]

    @property
    def lacked_passphrase(self) -> bool:
        codes = {int(line[1]) & 0xFFFF for line in self.said("ERROR", "FAILURE") if line[1].isdecimal()}
        return bool(codes & {_BAD_PASSPHRASE, _NO_PASSPHRASE} or self.said("MISSING_PASSPHRASE"))

    def call(self, *arguments: str, feed: bytes = b"", passphrase: Secret | None = None) -> bytes:
        return b"".join(self.stream(*arguments, feed=[feed], passphrase=passphrase))

    def stream(
        self, *arguments: str, feed: Iterable[bytes], passphrase: Secret | None = None
    ) -> Generator[bytes, None, None]:
        """From the first chunk on, `status` has what gpg said before that chunk."""
        phrase = passphrase.reveal() if passphrase else ""
        if "\n" in phrase:
            raise FerrybusError("the passphrase has more than one line. Give only the passphrase.")
        first_line = phrase.encode(errors="surrogateescape") + b"\n"
        with tempfile.NamedTemporaryFile(dir=self.home.folder) as status_file:
            self._status_file = Path(status_file.name)
            places = ("--homedir", str(self.home.folder), "--status-file", status_file.name)
            program = Program(
                [self._program, *places, *_ALWAYS, *arguments],
                self.home.folder,
                self._environment,
                [phrase],
                self._should_stop,
                process_group=self.home.process_group,
            )
            self._deadline = time.monotonic() + _FREE_SECONDS
            try:
                with closing(program.stream(itertools.chain([first_line], self._earning(feed)))) as output:
                    for number, chunk in enumerate(_gathered(self._earning(output))):
                        if not number:
                            self._read_status()
                        yield chunk
            except Stopped:
                if self._is_runaway():
                    raise StepError(
                        "gpg was stopped: it worked on and on without a result. Check the file."
                    ) from None
                raise
            self._read_status()
        self.code, self.left_input = program.code, program.left_input
        words = str(program.error_output).replace("gpg: ", "").splitlines()[-4:]
        self.complaint = printable("; ".join(map(str.strip, words))) or f"it {program.ending}"

    def _read_status(self) -> None:
        lines = self._status_file.read_bytes().decode(errors="replace").split("\n")
        self.status = [line.split(" ")[1:] for line in lines if line.startswith("[GNUPG:] ")]

    def _earning(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._deadline += len(chunk) / _BYTES_A_SECOND
            yield chunk

    def _should_stop(self) -> bool:
        self._check_stop()
        return self._is_runaway()

    def _is_runaway(self) -> bool:
        return time.monotonic() > self._deadline or self._status_file.stat().st_size > _MOST_STATUS


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """gpg writes a few KiB at a time, and each chunk has a cost in all that follows."""
    chunk = bytearray()
    for piece in pieces:
        chunk += piece
        if len(chunk) >= CHUNK_SIZE:
            yield bytes(chunk)
            chunk.clear()
    if chunk:
        yield bytes(chunk)
