"""A private folder for GnuPG, which goes away with its agent however this process ends."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ferrybus.foundation.programs import plain_environment

_PREFIX = "ferrybus-pgp-"
_MEMORY = Path("/dev/shm")
# It waits for the end of its input, which comes when we close the pipe or die.
_JANITOR = """trap '' HUP TERM
read -r _
kill -TERM 0
gpgconf --homedir "$1" --kill gpg-agent
gpgconf --homedir "$1" --remove-socketdir
rm -rf -- "$1"
"""
# The agent protects a key anew at its first use. Its default cost for that buys nothing in a folder so brief.
# It remembers no passphrase, and its locked memory must do for many files at once.
_AGENT_SETTINGS = """s2k-count 65536
default-cache-ttl 0
auto-expand-secmem
disable-scdaemon
no-allow-external-cache
"""


class Home(NamedTuple):
    folder: Path
    process_group: int  # the janitor's, which ends any gpg that is left in it


@contextmanager
def temporary_home() -> Iterator[Home]:
    clear_abandoned_homes()
    lock = None
    while lock is None:  # another process may take a new folder for an abandoned one
        home = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=_parent()))
        lock = _lock(home)
    with _start_janitor(home, lock) as janitor:
        (home / "gpg-agent.conf").write_text(_AGENT_SETTINGS)
        yield Home(home, janitor.pid)


def _parent() -> Path:
    """Not the state folder: keys should reach no disk or backup, and a socket's path must be short."""
    return _MEMORY if os.access(_MEMORY, os.W_OK) else Path(tempfile.gettempdir())


def clear_abandoned_homes() -> None:
    """For homes whose janitor was killed too, as when a worker's whole tree or a control group is."""
    for home in _parent().glob(f"{_PREFIX}*"):
        with suppress(FileNotFoundError, NotADirectoryError):
            is_ours = home.lstat().st_uid == os.geteuid() and not home.is_symlink()
            if is_ours and (lock := _lock(home)) is not None:
                _start_janitor(home, lock).communicate()


def _lock(home: Path) -> int | None:
    """None if the folder is in use, or gone."""
    try:
        lock = os.open(home, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    with suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if home.exists():
            return lock
    os.close(lock)
    return None


def _start_janitor(home: Path, lock: int) -> "subprocess.Popen[bytes]":
    """The lock passes to it."""
    try:
        return subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "ferrybus-pgp-janitor", home],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=plain_environment(),
            pass_fds=[lock],
            process_group=0,
        )
    finally:
        os.close(lock)
