"""Telling when OpenSSH's `sftp` was interrupted. On Ctrl-C it closes the file as if it were whole, and goes on.

It stops only after a full block, and a whole file rarely ends on one. So such an upload is refused, unless the same
bytes have been refused before: a second try does not stop at the same place.
"""

import errno
import secrets

from ferrybus.service.mailboxes.folders import Refused

LONGEST_BLOCK = 255 * 1024
_MOST_REMEMBERED = 10_000


class Blocks:
    """Of one SFTP channel."""

    def __init__(self, client_version: str) -> None:
        self._size = LONGEST_BLOCK - 1 - 2 * secrets.randbelow(2048)  # no round size is a multiple of it
        self._is_over_openssh, self._has_asked = "OpenSSH" in client_version, False

    def offer_size(self) -> int:
        """lftp and sshfs also run over OpenSSH's `ssh`, but do not ask."""
        self._has_asked = True
        return self._size

    def is_last_full(self, before: int, last: int) -> bool:
        """By the sizes of an upload's last two blocks. With `-B`, the client has a size of its own."""
        return self._is_over_openssh and self._has_asked and last > 0 and last in (before, self._size)


class SecondTries:
    """Of one account."""

    def __init__(self) -> None:
        self._refused: dict[str, None] = {}

    def require(self, sha256: str) -> None:
        if sha256 not in self._refused:
            self._refused[sha256] = None
            if len(self._refused) > _MOST_REMEMBERED:
                del self._refused[next(iter(self._refused))]
            raise Refused(errno.ECANCELED, "it seems interrupted. If it is whole, send it again")
