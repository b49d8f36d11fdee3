import getpass
import os
import socket
import unicodedata
from contextlib import suppress


def current_user() -> str:
    """Who gave a command, for the record."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


def normalized(name: str) -> str:
    """A phone's keyboard curls an apostrophe."""
    return unicodedata.normalize("NFKC", name.strip()).replace("\u2019", "'")


def folded(name: str) -> str:
    return normalized(name).casefold()
