"""Running journalctl and reading its entries."""

import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.programs import Program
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
    """One run of the program, which begins with `entries`."""

    def __init__(self, arguments: Sequence[str], timeout: float) -> None:
        if not shutil.which("journalctl"):
            raise FerrybusError("there is no journalctl. Install systemd, and put journalctl on the PATH.")
        self._timeout, self._heard_at = timeout, time.monotonic()
        command, environment = ["journalctl", "--no-pager", *arguments], os.environ | _ENVIRONMENT
        self._program = Program(command, Path(), environment, should_stop=self._is_stalled, grace=0)
        self._output = self._program.stream()

    def close(self) -> None:
        self._output.close()

    def entries(self) -> Iterator[Entry]:
        line = bytearray()
        salvaged: Entry = {}  # of an entry that is too long to hold
        for block in self._blocks():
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

    def _blocks(self) -> Iterator[bytes]:
        try:
            for block in self._output:
                yield block
                self._heard_at = time.monotonic()
        except Stopped:
            if self._is_stalled():
                raise FerrybusError(
                    f"journalctl gave nothing for {self._timeout:g} s. If it is just slow, raise 'timeout'."
                ) from None
            raise

    def _is_stalled(self) -> bool:
        return time.monotonic() - self._heard_at > self._timeout

    def warnings(self) -> str:
        """What it said beside the entries. Raises if they cannot be taken for the whole journal."""
        said = printable(" ".join(str(self._program.error_output).split()))
        # With some of these it ends in success, having shown nothing or only the user's own entries.
        if re.search("not seeing messages|insufficient permissions|Permission denied", said):
            raise FerrybusError(f"permission is lacking. {PERMISSION_HINT}")
        if "No journal files were" in said:
            raise FerrybusError("there are no journal files. Check 'directory', or that journald runs.")
        if "filter for units: No data available" in said:  # no unit that fits a pattern has logged yet
            return ""
        if self._program.code:
            raise FerrybusError(f"journalctl ended with code {self._program.code}. {said}".rstrip())
        return said
