"""Finding a program, and the faults of its file that the system would report in riddles."""

import codecs
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from ferrybus.foundation.errors import FerrybusError, NotHere

SHELLS = frozenset({"sh", "bash", "dash", "ksh", "zsh", "ash"})
_LOOKED_AT = 2**20


def find_program(command: Sequence[str], folder: Path, search_path: str) -> str:
    """The file to execute. Raises FerrybusError if it could not run."""
    name = command[0]
    path = _locate(name, folder, search_path)
    start = _start_of(path, 256)
    _refuse_marks(name, start)
    if start.startswith(b"#!"):
        _check_script(name, _start_of(path, _LOOKED_AT), folder)
    elif os.access(path, os.R_OK) and b"\0" not in start:
        raise FerrybusError(f"{name} does not say what runs it. Make its first line #!/bin/sh, or the like.")
    if os.path.basename(name) in SHELLS:
        script = next((each for each in command[1:] if each not in ("-e", "-u", "-eu", "-x")), "-")
        if not script.startswith(("-", "+")):
            if not (folder / script).is_file():
                raise FerrybusError(f"there is no script {folder / script}. Correct the path.")
            _refuse_marks(script, text := _start_of(folder / script, _LOOKED_AT))
            _refuse_crlf(script, text)
    return str(path)


def _locate(name: str, folder: Path, search_path: str) -> Path:
    split = " Put a comma between the program and each argument." if " " in name else ""
    if "/" not in name:
        folders = os.pathsep.join(str(folder / each) for each in search_path.split(os.pathsep))
        if found := shutil.which(name, path=folders):
            return Path(found)
        if (folder / name).is_file():
            raise FerrybusError(f"'{name}' is not on the PATH. Write ./{name} for the one in {folder}.")
        raise (FerrybusError if split else NotHere)(
            f"there is no program '{name}' on the PATH.{split or ' Install it, or give its path.'}"
        )
    path = folder / os.path.expanduser(name)
    if not path.is_file():
        kind = FerrybusError if split or path.is_relative_to(folder) else NotHere
        raise kind(f"there is no program {path}.{split or ' Correct the path.'}")
    if not os.access(path, os.X_OK):
        raise FerrybusError(f"{name} is not executable. Run: chmod +x {path}")
    return path


def _start_of(path: Path, size: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(size)
    except PermissionError:  # a binary may be executable without being readable
        return b""


def _check_script(name: str, text: bytes, folder: Path) -> None:
    first = text.partition(b"\n")[0]
    words = os.fsdecode(first[2:]).split()
    is_shell = any(os.path.basename(word) in SHELLS for word in words)
    _refuse_crlf(name, text if is_shell else first)
    if not (words and (folder / words[0]).is_file()):
        raise FerrybusError(f"the first line of {name} names a program that is not here. Correct it.")


def _refuse_marks(name: str, start: bytes) -> None:
    if start.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"#\0!\0")):
        raise FerrybusError(f"{name} has a byte order mark, or is UTF-16. Save it as UTF-8 without a BOM.")


def _refuse_crlf(name: str, text: bytes) -> None:
    text = text.partition(b"\0")[0]  # an installer may carry an archive
    if b"\r\n" in text or b"\r" in text.partition(b"\n")[0]:
        raise FerrybusError(f"{name} has CRLF or CR line ends, as Windows saves them. Save it with LF.")
