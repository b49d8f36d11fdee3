"""A quick "no" to asyncssh, which looks for optional C libraries as it is imported."""

import ctypes.util
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache


@contextmanager
def quick_library_search() -> Iterator[None]:
    """For each name that the loader does not know, Python starts the C compiler and the linker.

    asyncssh tries four such names, which takes longer than the rest of its import.
    """
    search = ctypes.util.find_library

    def find_library(name: str) -> str | None:
        is_optional = name.removeprefix("lib").partition("-")[0] in ("nettle", "oqs")
        known = _known_to_loader() if is_optional and not os.environ.get("LD_LIBRARY_PATH") else ""
        return None if known and f"lib{name}." not in known else search(name)

    ctypes.util.find_library = find_library
    try:
        yield
    finally:
        ctypes.util.find_library = search


@cache
def _known_to_loader() -> str:
    """Empty where the system keeps no such list, as on macOS and Alpine."""
    try:
        listing = subprocess.check_output(
            ["/sbin/ldconfig", "-p"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
    except (OSError, subprocess.CalledProcessError):
        return ""
    return os.fsdecode(listing) if b"libc.so" in listing else ""
