import getpass
import os
import socket
from contextlib import suppress


def current_user() -> str:
    """Who gave a command, for the record."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
