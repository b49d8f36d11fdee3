"""Running journalctl and reading its entries."""

import json
import os
import re
import selectors
import subprocess
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO, Any

from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.text import byte_size, printable

Entry = dict[str, Any]

MAX_ENTRY_BYTES = 4 * 2**20
# Its complaints are told apart by their words, so they must be in English, plain and not silenced.
_ENVIRONMENT = {
    "LC_ALL": "C",
    "SYSTEMD_COLORS": "0",
    "SYSTEMD_LOG_COLOR": "0",
    "SYSTEMD_LOG_LEVEL": "notice",
    "SYSTEMD_LOG_TARGET": "console",
}
_SHORT_FIELD = re.compile(
    rb'"(__CURSOR|__REALTIME_TIMESTAMP|PRIORITY|SYSLOG_IDENTIFIER|_SYSTEMD_UNIT)":"([ !#-\[\]-~]{1,300})"'
)
_LONGEST_SHORT_FIELD = 400
PERMISSION_HINT = "Add ferrybus's user to the group systemd-journal, or let it read the journal's files."


class Journalctl:
    """One run of the program. Use it in a `with`, which ends the process."""

    def __init__(self, arguments: Sequence[str], timeout: float) -> None:
        self._arguments = arguments
        self._timeout = timeout

    def __enter__(self) -> "Journalctl":
        self._errors = TemporaryFile()
        try:
            self._process = subprocess.Popen(
                ["journalctl", "--no-pager", *self._arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                env=os.environ | _ENVIRONMENT,
            )
        except OSError as error:
            self._errors.close()
            raise FerrybusError(
                f"{describe(error)}. Install systemd, and put journalctl on the PATH."
            ) from None
        return self

    def __exit__(self, *_: object) -> None:
        with self._errors, self._process:
            self._process.kill()

    def entries(self) -> Iterator[Entry]:
        assert self._process.stdout
        line = bytearray()
        salvaged: Entry = {}  # of an entry that is too long to hold
        for block in self._blocks(self._process.stdout):
            for piece in block.splitlines(keepends=True):
                line += piece
                if salvaged or len(line) > MAX_ENTRY_BYTES:
                    salvaged["MESSAGE"] = f"(an entry of over {byte_size(MAX_ENTRY_BYTES)}: see journalctl)"
                    salvaged |= {key.decode(): value.decode() for key, value in _SHORT_FIELD.findall(line)}
                    del line[:-_LONGEST_SHORT_FIELD]
                if piece.endswith(b"\n"):
                    if salvaged or line.startswith(b"{"):  # not "-- No entries --"
                        yield salvaged or json.loads(line.decode(errors="replace"))
                    line, salvaged = bytearray(), {}
        try:
            self._process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise self._stalled() from None

    def _blocks(self, output: IO[bytes]) -> Iterator[bytes]:
        with selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            while selector.select(self._timeout):
                if not (block := os.read(output.fileno(), 2**16)):
                    return
                yield block
        raise self._stalled()

    def _stalled(self) -> FerrybusError:
        return FerrybusError(
            f"journalctl gave nothing for {self._timeout:g} s. If it is just slow, raise 'timeout'."
        )

    def warnings(self) -> str:
        """What it said beside the entries. Raises if they cannot be taken for the whole journal."""
        said = printable(" ".join(os.pread(self._errors.fileno(), 2000, 0).decode(errors="replace").split()))
        # With some of these it ends in success, having shown nothing or only the user's own entries.
        if re.search("not seeing messages|insufficient permissions|Permission denied", said):
            raise FerrybusError(f"permission is lacking. {PERMISSION_HINT}")
        if "No journal files were" in said:
            raise FerrybusError("there are no journal files. Check 'directory', or that journald runs.")
        if "filter for units: No data available" in said:  # no unit that fits a pattern has logged yet
            return ""
        if self._process.returncode:
            raise FerrybusError(f"journalctl ended with code {self._process.returncode}. {said}".rstrip())
        return said
