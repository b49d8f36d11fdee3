"""Who may read a file that is being written."""

from contextvars import ContextVar
from typing import NamedTuple

OWNER_WRITES = 0o200


class Permissions(NamedTuple):
    """What a write asks for. Of the fields that are given, the last one decides."""

    original: int | None = None
    """The mode of the file that this is a copy of. The copy gets no more, and the umask takes away from it."""
    replaces: str | None = None
    """The path of a file that this one is to be renamed over, whose mode, group and owner it takes."""
    exact: int | None = None
    """A mode that the user has set, whatever the umask."""

    @property
    def on_a_server(self) -> int | None:
        """The mode to create it with there, or None if everyone may read it.

        It only shuts out those who may not read, and leaves all else to the server's own umask.
        """
        mode = self.original if self.exact is None else self.exact
        if mode is None or mode & 0o044 == 0o044:
            return None
        return 0o600 | (0o060 if mode & 0o040 else 0) | (0o006 if mode & 0o004 else 0)


SYSTEM_DEFAULT = Permissions()

requested: ContextVar[Permissions] = ContextVar("permissions", default=SYSTEM_DEFAULT)
"""Set around each `write`. It is no argument, so that an endpoint without modes need not know of it."""


def shown_mode(st_mode: int | None) -> int | None:
    """For an Entry. A server without modes leaves them out, or sends only the file's type."""
    return (st_mode or 0) & 0o777 or None
