"""How much of an account's quota is in use, and what else a look through its `/in` shows."""

import errno
import stat
import time

from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.names import name_of
from ferrybus.foundation.text import byte_size, count
from ferrybus.service.mailboxes.folders import Folders, Refused
from ferrybus.transfer import hidden_names

LEAST_SIZE = 4096  # so that the quota limits the number of files too
_STRANDED_AFTER = 3600
_REFUSAL_IS_NEWS = 3600
_SURVEY_EVERY = 5.0


class Room:
    def __init__(self, folders: Folders, quota: int) -> None:
        self.quota = quota
        self._folders = folders
        self._stored = 0  # as last counted, and what has come since
        self._under_way = 0
        self._surveyed, self._survey_took = -_SURVEY_EVERY, 0.0
        self._refused: tuple[float, int] | None = None  # when, and how much was free without any upload
        self._found: dict[str, str] = {}

    def take(self, size: int) -> None:
        """Transfers take files without telling us, so it counts again before it refuses."""
        if self._stored + self._under_way + size > self.quota:
            if time.monotonic() > self._surveyed + 2 * self._survey_took or self._survey_took < 0.01:
                self._survey()
            if self._stored + self._under_way + size > self.quota:
                self._refused = time.monotonic(), self.quota - self._stored
                raise Refused(errno.EDQUOT, f"the mailbox's quota of {byte_size(self.quota)} is used up")
        self._under_way += size

    def give_back(self, size: int) -> None:
        self._under_way -= size

    def note_stored(self, size: int) -> None:
        self._stored += size
        self._refused = None

    def troubles(self) -> dict[str, str]:
        """By their kinds."""
        if time.monotonic() > self._surveyed + max(_SURVEY_EVERY, 100 * self._survey_took):
            self._survey()
        free = self.quota - self._stored
        if self._refused:
            when, free_then = self._refused
            if free > free_then or (free >= LEAST_SIZE and time.monotonic() > when + _REFUSAL_IS_NEWS):
                self._refused = None
        if not self._refused and free >= LEAST_SIZE:
            return self._found
        return self._found | {
            "quota": f"uploads do not fit its quota of {byte_size(self.quota)}, of which waiting files use "
            f"{byte_size(self._stored)}. Run the transfer that reads {self._folders.roots['in']}, or raise 'quota'."
        }

    def _survey(self) -> None:
        began, cutoff = time.monotonic(), clock.now().timestamp() - _STRANDED_AFTER
        stored, stranded, example, self._found = 0, 0, "", {}
        try:
            for place, status in self._folders.walk(self._folders.locate("/in")):
                stored += max(status.st_size, LEAST_SIZE)
                is_old = stat.S_ISREG(status.st_mode) and status.st_ctime < cutoff
                if is_old and place.is_temporary and not _is_witness(name_of(place.path)):
                    stranded, example = stranded + 1, place.local
            self._stored = stored
        except OSError as error:
            self._found["folder"] = f"its folder cannot be read: {describe(error)}"
        if stranded:
            self._found["stranded"] = (
                f"{count(stranded, 'upload')} kept a temporary name for over an hour, such as {example}. "
                "Transfers leave such names alone. Ask the partner, and then rename or delete the file."
            )
        self._surveyed = time.monotonic()
        self._survey_took = self._surveyed - began


def _is_witness(name: str) -> bool:
    return (parsed := hidden_names.parse(name)) is not None and parsed.pickup == hidden_names.WITNESS
