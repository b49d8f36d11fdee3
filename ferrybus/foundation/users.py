import getpass
import os
from contextlib import suppress


def current_user() -> str:
    """Who gave a command, for the record."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"user {os.getuid()}"
