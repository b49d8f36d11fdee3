"""Quick answers to asyncssh, which looks for optional libraries as it is imported."""

import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

_LOADER_CACHE = Path("/etc/ld.so.cache")


def answer_asyncssh_quickly() -> None:
    sys.meta_path.insert(0, _BeforeAsyncssh())


class _BeforeAsyncssh:
    """Finds no module. It only waits, so that a run without asyncssh pays for none of this."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "asyncssh":
            shorten_search()
            _give_up_x509_early()


def _give_up_x509_early() -> None:
    """Without pyOpenSSL this import fails, but only after it has taken a sixth of asyncssh's time."""
    if find_spec("OpenSSL") is None:
        sys.modules["asyncssh.crypto.x509"] = None  # type: ignore[assignment]


def shorten_search() -> None:
    """For each name that the loader does not know, Python starts ldconfig, the C compiler and the linker.

    asyncssh tries four such names, which takes longer than the rest of its import.
    """
    import ctypes.util

    search = ctypes.util.find_library

    def find_library(name: str) -> str | None:
        is_optional = name.removeprefix("lib").partition("-")[0] in ("nettle", "oqs")
        known = _known_to_loader() if is_optional and not os.environ.get("LD_LIBRARY_PATH") else b""
        return None if known and os.fsencode(f"lib{name}.") not in known else search(name)

    ctypes.util.find_library = find_library


@cache
def _known_to_loader() -> bytes:
    """The file that `ldconfig -p` prints. Empty where the system keeps none, as on macOS and Alpine."""
    try:
        listing = _LOADER_CACHE.read_bytes()
    except OSError:
        return b""
    return listing if b"libc.so" in listing else b""
