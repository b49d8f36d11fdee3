"""A note, outside a state folder, of which log belongs there. Without it a lost state looks like a first start.

It lies beside the configuration or, where that folder is read-only, in the user's own state directory.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ferrybus.bus.sqlite.file import lost_log
from ferrybus.bus.store import LogError
from ferrybus.foundation import disk
from ferrybus.foundation.names import OWN_PREFIX


class StateNote:
    def __init__(self, config: Path, state: Path) -> None:
        self._state = os.path.abspath(state)
        name = f"{OWN_PREFIX}state-{hashlib.sha256(os.fsencode(self._state)).hexdigest()[:12]}"
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        self._users_own = Path(os.path.abspath(home), "ferrybus", name)
        self._beside = Path(os.path.realpath(config)).with_name(name)

    def log_id(self) -> str | None:
        """The user's own note comes first: it may stand in for one that could not be changed."""
        for path in (self._users_own, self._beside):
            with suppress(OSError):
                return path.read_bytes()[:8].decode(errors="replace")
        return None

    def require(self, log_id: str | None) -> None:
        """`log_id` is None if there is no log."""
        if (known := self.log_id()) in (None, log_id):
            return
        if log_id is None:
            raise lost_log(self._state)
        raise LogError(
            f"{self._state} had the log {known}, and now has another, {log_id}. Files would be sent again. If it "
            "lies on a volume, see that the right one is mounted. To go on with this log: ferrybus adopt-state"
        )

    def write(self, log_id: str) -> None:
        """Where no folder can be written, there is no note."""
        text = f"{log_id} is the log of {self._state}. ferrybus keeps this file to notice if that is lost.\n"
        for path in (
            (self._users_own,) if os.path.exists(self._users_own) else (self._beside, self._users_own)
        ):
            draft = path.with_name(f"{path.name}.{os.urandom(4).hex()}")
            try:
                disk.make_folders(path.parent, 0o700)
                disk.write_whole(path, draft, os.fsencode(text))
                return
            except OSError:
                with suppress(OSError):
                    draft.unlink()
