"""File names: which are safe, and how a taken one is numbered."""

import os
import posixpath
import time
from collections.abc import Awaitable, Callable, Generator
from functools import lru_cache

from ferrybus.foundation.errors import FerrybusError

# Every file that ferrybus makes for its own purposes starts with this, and no transfer takes such a file.
OWN_PREFIX = ".ferrybus-"
MAX_NAME_BYTES = 255


class UnsafeName(FerrybusError):
    pass


def require_safe_name(name: str) -> str:
    """Refuse a name that could leave its folder, on any system, or break into a line-based protocol."""
    if "\r" in name or "\n" in name or "\0" in name:
        raise UnsafeName(f"the name '{name}' holds a line break or NUL. Rename the file.")
    if name in ("", ".") or "/" in name or name.startswith("\\") or ".." in name.split("\\"):
        raise UnsafeName(f"'{name}' is a path, not a file name. Rename the file.")
    return name


def why_unsafe(name: str) -> str | None:
    try:
        require_safe_name(name)
    except UnsafeName as error:
        return str(error)
    return None


def folder_of(path: str) -> str:
    """This and `name_of` are four times as quick as posixpath's, and each file needs them dozens of times."""
    folder, slash, _ = path.rpartition("/")
    return folder.rstrip("/") or folder + slash or "."


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def real_path(path: str) -> str:
    """The same for every spelling of a local file's folder. A changed link counts within a minute."""
    return posixpath.join(_real_folder(folder_of(path), time.monotonic() // 60), name_of(path))


@lru_cache(1024)
def _real_folder(folder: str, minute: float) -> str:
    return os.path.realpath(folder)


def split_extension(name: str) -> tuple[str, str]:
    stem, dot, extension = name.rpartition(".")
    return (stem, dot + extension) if dot else (name, "")


def shorten(text: str, limit: int) -> str:
    """Cut to `limit` bytes, between characters."""
    while len(os.fsencode(text)) > limit:
        text = text[:-1]
    return text


def numbered(name: str, number: int) -> str:
    """`a.txt` for 0, then `a_1.txt`, `a_2.txt` and so on."""
    if number == 0:
        return name
    stem, extension = os.path.splitext(name)
    tail = f"_{number}{shorten(extension, MAX_NAME_BYTES // 2)}"
    return shorten(stem, MAX_NAME_BYTES - len(os.fsencode(tail))) + tail


def search_free_number() -> Generator[int, bool, int]:
    """Yield numbers to try, be sent whether each is taken, and return a free one that follows a taken one.

    It doubles and then halves, so the 10,000th file of one name costs 28 looks and not 10,000.
    """
    taken, free = -1, 0
    while (yield free):
        taken, free = free, max(1, free * 2)
    while free - taken > 1:
        middle = (taken + free) // 2
        if (yield middle):
            taken = middle
        else:
            free = middle
    return free


async def free_path(path: str, is_taken: Callable[[str], Awaitable[object]]) -> str:
    """`path` itself, or the same with a number."""
    folder, name = posixpath.split(path)
    search = search_free_number()
    number = next(search)
    while True:
        taken = bool(await is_taken(posixpath.join(folder, numbered(name, number))))
        try:
            number = search.send(taken)
        except StopIteration as found:
            return posixpath.join(folder, numbered(name, found.value))


def path_below(root: str, path: str) -> str | None:
    """The way from `root` down to `path`: empty for the same place, None if it is not below."""
    if path == root:
        return ""
    if root == ".":
        return None if path.startswith("/") or path.split("/")[0] == ".." else path
    prefix = root.rstrip("/") + "/"
    return path.removeprefix(prefix) if path.startswith(prefix) else None
