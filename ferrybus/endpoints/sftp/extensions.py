"""Recognising OpenSSH's sftp-server by the extensions that it offers.

The SSH banner does not show it: sshd can start another SFTP program, and Dropbear starts this one.
"""

from collections.abc import Iterable

_OF_OPENSSH = (
    b"posix-rename@openssh.com",
    b"statvfs@openssh.com",
    b"fstatvfs@openssh.com",
    b"hardlink@openssh.com",
    b"fsync@openssh.com",
    b"lsetstat@openssh.com",
    b"limits@openssh.com",
    b"expand-path@openssh.com",
    b"copy-data",
    b"home-directory",
    b"users-groups-by-id@openssh.com",
)
_FEWEST = 5  # as OpenSSH 6.5 has


def is_openssh(offered: Iterable[bytes]) -> bool:
    """Other servers offer some of these too, but in another order, or after extensions of their own.

    OpenSSH leaves out those that the account may not use, and adds new ones at the end.
    """
    names = list(offered)
    known = [name for name in _OF_OPENSSH if name in names]
    return len(known) >= _FEWEST and names[: len(known)] == known
