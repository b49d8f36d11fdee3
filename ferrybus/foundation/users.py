import os
import socket
from contextlib import suppress


def current_user() -> str:
    """Who gave a command, for the record."""
    import getpass  # it loads the terminal's library, and a run asks only for `this_process`

    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"
