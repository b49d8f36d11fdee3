"""How much of an account's quota is in use, and what else a look through its `/in` shows."""

import errno
import stat
import time
from collections import Counter

from ferrybus.foundation import clock
from ferrybus.foundation.errors import describe
from ferrybus.foundation.names import name_of
from ferrybus.foundation.text import byte_size, count
from ferrybus.service.mailboxes.folders import WITHDRAWN_PREFIX, Folders, Refused
from ferrybus.service.mailboxes.readers import Readers
from ferrybus.transfer import hidden_names

LEAST_SIZE = 4096  # so that the quota limits the number of files too
_STRANDED_AFTER = 3600
_REFUSAL_IS_NEWS = 3600
_SURVEY_EVERY = 5.0
_LEFT_BEHIND = {  # by the kind of trouble: what happened, and what to do
    "stranded": (
        "kept a temporary name for over an hour",
        "Transfers leave such names alone. Ask the partner, and then rename or delete the file.",
    ),
    "unread": (
        "waited for over an hour under a name that no transfer takes",
        "Rename or delete the file, or change the source's 'match', 'exclude' or 'subfolders'.",
    ),
    "withdrawn": (
        "got deleted by the partner just after arriving",
        "It may be a part, or have been overwritten. Ask the partner, and then rename or delete the file.",
    ),
}


class Room:
    def __init__(self, folders: Folders, quota: int) -> None:
        self.quota = quota
        self.readers: Readers | None = None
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
                raise Refused(errno.EDQUOT, f"it does not fit the mailbox's quota of {byte_size(self.quota)}")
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
        stored, left, examples, self._found = 0, Counter[str](), dict[str, str](), {}
        is_passed_over = self.readers and self.readers.passed_over(self._folders.roots["in"])
        try:
            for place, status in self._folders.walk(self._folders.locate("/in")):
                stored += max(status.st_size, LEAST_SIZE)
                is_old = stat.S_ISREG(status.st_mode) and status.st_ctime < cutoff
                if (name := name_of(place.path)).startswith(WITHDRAWN_PREFIX):
                    kind = "withdrawn"
                elif is_old and place.is_temporary and not _is_witness(name):
                    kind = "stranded"
                elif is_old and not place.is_temporary and is_passed_over and is_passed_over(place.local):
                    kind = "unread"
                else:
                    continue
                left[kind], examples[kind] = left[kind] + 1, place.local
            self._stored = stored
        except OSError as error:
            self._found["folder"] = f"its folder cannot be read: {describe(error)}"
        for kind, example in examples.items():
            what, advice = _LEFT_BEHIND[kind]
            self._found[kind] = f"{count(left[kind], 'upload')} {what}, such as {example}. {advice}"
        self._surveyed = time.monotonic()
        self._survey_took = self._surveyed - began


def _is_witness(name: str) -> bool:
    return (parsed := hidden_names.parse(name)) is not None and parsed.pickup == hidden_names.WITNESS
