"""Speed that takes asyncssh's internals. Everything works without it, and does on a release not listed here."""

import asyncssh

# Before adding one, compare the private names used in this folder with its source, and run the SFTP tests.
CHECKED_RELEASES = ("2.25.0",)


def are_possible() -> bool:
    return asyncssh.__version__ in CHECKED_RELEASES
