"""Why a try at a file can end without a delivery, apart from an endpoint's errors."""

import errno
from collections.abc import Mapping

from ferrybus.endpoints.errors import NoSpace
from ferrybus.foundation.errors import FerrybusError
from ferrybus.transfer.record.approval import Request
from ferrybus.transfer.record.fact import SourceRead
from ferrybus.transfer.record.state import Hold, Pickup
from ferrybus.transfer.record.version import Reading

_SHORTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class LookAgain(FerrybusError):
    """Someone changed a folder under us. Nothing is wrong, but this try was planned on old facts."""


class NameTaken(LookAgain):
    """The name was free when we looked. The next try applies `if_exists` to what is there now."""


class SourceChanged(FerrybusError):
    """The producer is not done with the file after all. That is no failure: it goes later, whole."""


class Held(FerrybusError):
    """It must not go without a person's word."""

    def __init__(self, holds: Mapping[Hold, str], read: SourceRead | None) -> None:
        super().__init__("; ".join(holds.values()))
        self.holds, self.read = holds, read


class Unapproved(Held):
    def __init__(self, request: Request) -> None:
        super().__init__({}, None)
        self.request = request


class FileFault(FerrybusError):
    """The trouble is with this file's content or size, and not with a system."""


class Unfit(FileFault):
    """The content is wrong, and no later try can change that."""

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.files: list[tuple[Pickup, Reading]] = []  # those that `reject_to` would take

    def add(self, pickup: Pickup, reading: Reading | None) -> None:
        assert reading, "the source has been read to its end"
        self.files.append((pickup, reading))


def is_shortage(error: BaseException | None) -> bool:
    """Of disk space, descriptors or memory: other files in flight may be what took them."""
    while error:
        if isinstance(error, NoSpace | MemoryError) or getattr(error, "errno", None) in _SHORTAGES:
            return True
        error = error.__cause__
    return False


def caused_by(cause: Exception, error: FerrybusError) -> FerrybusError:
    error.__cause__ = cause
    return error
