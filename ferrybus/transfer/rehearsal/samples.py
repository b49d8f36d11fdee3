"""Laying a test's sample files into the stand-in for the source."""

import posixpath
from collections.abc import Iterator
from pathlib import Path

from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.yaml_file import shown_path
from ferrybus.processing_steps import File
from ferrybus.transfer.definition import Source
from ferrybus.transfer.rehearsal.stand_ins import ScratchFolders
from ferrybus.transfer.source.listing import marker_name
from ferrybus.transfer.source.selection import marker_selector

# Git and file managers leave these in any folder.
_LITTER = {".ds_store", ".gitattributes", ".gitignore", ".gitkeep", "desktop.ini", "thumbs.db"}


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths below it."""
    found = (path for path in folder.rglob("*") if path.is_file() and path.name.lower() not in _LITTER)
    return {path.relative_to(folder).as_posix(): path for path in sorted(found)}


def on_disk(path: Path) -> File:
    """Its hash is not known."""
    return File(path.name, path.stat().st_size, "", lambda: path.open("rb"))


def lay_out(sample: Path, source: Source, folders: ScratchFolders, macros: MacroValues) -> None:
    """Each with the marker and the checksum file that it waits for. Raises UsageError if one would not be taken."""
    if not (sample.is_dir() or sample.is_file()):
        raise UsageError(f"there is no sample {shown_path(sample)}. Correct 'input'.")
    settings = source.settings
    root = source.locate(settings.path, macros)
    named = {posixpath.basename(path): path for path in source.named_files(macros)}
    patterns = list(filter(None, (source.checksum_file, settings.marker)))
    files = files_in(sample) if sample.is_dir() else {sample.name: sample}
    for name, file in files.items():
        path = named.get(name) or posixpath.join(root, name)
        folders.put(path, on_disk(file))
        if any(marker_selector(each)(file.name) for each in patterns):
            continue
        if not source.would_take(path, macros):
            raise UsageError(f"the source would not take {name}: {' '.join(_rules(source, name, macros))}")
        for pattern in patterns:
            beside = file.with_name(marker_name(pattern, file.name, macros))
            if beside.is_file() or pattern == settings.marker:
                content = on_disk(beside) if beside.is_file() else File.of(beside.name, b"")
                folders.put(posixpath.join(posixpath.dirname(path), beside.name), content)
            elif not source.skips_steps(file.name, macros):
                raise UsageError(f"{name} waits for its checksum file. Add {shown_path(beside)}.")


def _rules(source: Source, name: str, macros: MacroValues) -> Iterator[str]:
    settings = source.settings
    written = {key: getattr(settings, key) for key in ("match", "mask", "files", "exclude")}
    rules = {key: text if isinstance(text, str) else ", ".join(text) for key, text in written.items() if text}
    if "/" in name and not settings.subfolders:
        yield "it is in a subfolder, and the source has no 'subfolders'."
        return
    yield "; ".join(f"'{key}' is {text}" for key, text in rules.items()) or "its name is hidden or temporary"
    if any("%" in text for text in rules.values()):
        yield f"(the test's time is {macros.time:%Y-%m-%d %H:%M:%S}; 'at' sets it)"
    yield "- rename the sample, or correct the source."
