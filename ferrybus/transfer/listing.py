"""One look at a source: what lies there now. It knows nothing of the log."""

import asyncio
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ferrybus.endpoints import Denied, EndpointError, Entry, LoginFailed, Missing, Passing, Unsupported
from ferrybus.endpoints.base import Wanted
from ferrybus.foundation.macros import MacroValues, expand_name, macros_in
from ferrybus.foundation.names import UnsafeName, folder_of, require_safe_name
from ferrybus.transfer import hidden_names
from ferrybus.transfer.definition import Source
from ferrybus.transfer.selection import marker_selector

# Far beyond real trees. It ends the loop on a server that shows links to folders as folders.
MAX_DEPTH = 40
_LOOKS_AT_ONCE = 16


@dataclass
class Listing:
    """The entries of a source at one moment."""

    source: Source
    macros: MacroValues
    root: str
    folders: dict[str, dict[str, Entry]] = field(default_factory=dict)  # by path, then by name
    subfolders: dict[str, str] = field(default_factory=dict)  # each folder's way from the root
    named: list[str] = field(default_factory=list)  # the paths in `files`
    problems: dict[str, str] = field(default_factory=dict)  # by the folder that could not be listed
    singles: dict[str, Entry] = field(default_factory=dict)  # by path; outside what the source selects

    def entry(self, path: str) -> Entry | None:
        return self.folders.get(folder_of(path), {}).get(posixpath.basename(path)) or self.singles.get(path)

    def entries(self) -> Iterator[tuple[str, Entry]]:
        for folder, entries in self.folders.items():
            for entry in entries.values():
                yield folder, entry

    def covers(self, path: str) -> bool:
        """Whether this listing would have shown the path, had it been there."""
        if self.source.settings.files:
            return path in self.named
        failed = any(path.startswith(folder + "/") for folder in self.problems)
        return not failed and self.source.reaches(self.root, folder_of(path))


def changes_with_time(source: Source) -> bool:
    settings = source.settings
    patterns = [settings.path, settings.mask or "", *(settings.match or ()), *(settings.files or ())]
    return any(
        macros_in(each) - {"TransferName", "TransferGroupName", "SourceConnection"} for each in patterns
    )


async def list_source(source: Source, macros: MacroValues, owed: Sequence[str] = ()) -> Listing:
    """`owed` are the paths of files that have yet to be read, whether or not the source still selects them."""
    listing = Listing(source, macros, source.locate(source.settings.path, macros))
    if source.settings.files:
        await _look_at_named(listing)
        await _look_for_claims(
            listing, (path for path in owed if hidden_names.parse(posixpath.basename(path)))
        )
        return listing
    level, wanted = [(listing.root, "")], _worth_details(source, macros, owed)
    while level:
        for start in range(0, len(level), _LOOKS_AT_ONCE):
            looks = (_list_folder(listing, wanted, *each) for each in level[start : start + _LOOKS_AT_ONCE])
            for outcome in await asyncio.gather(*looks, return_exceptions=True):
                if outcome:
                    raise outcome
        level = [below for folder, subfolder in level for below in _subfolders(listing, folder, subfolder)]
    return listing


async def look_also_at(listing: Listing, paths: Iterable[str]) -> None:
    for path in paths:
        if listing.entry(path) is None and (entry := await listing.source.connection.peek(path)):
            listing.singles[path] = entry


def _worth_details(source: Source, macros: MacroValues, owed: Sequence[str]) -> Wanted:
    """Of all other files, remembered ones too, it only matters that they are there."""
    settings, owed_names = source.settings, {posixpath.basename(path) for path in owed}
    tests: list[Callable[[str], object]] = [
        source.selector(macros),
        hidden_names.parse,
        owed_names.__contains__,
    ]
    if settings.marker:
        tests.append(marker_selector(settings.marker))
    return lambda entry: (
        (settings.subfolders and entry.size is None) or any(test(entry.name) for test in tests)
    )


async def _list_folder(listing: Listing, wanted: Wanted, folder: str, subfolder: str) -> None:
    try:
        if subfolder.count("/") >= MAX_DEPTH:
            raise EndpointError(f"{listing.source.connection.show(folder)} is over {MAX_DEPTH} folders deep.")
        entries = await listing.source.connection.list(folder, wanted)
    except Missing:
        # Today's folder may not have been made yet. A fixed one that is missing is a fault.
        if not subfolder and not macros_in(listing.source.settings.path):
            raise
    except EndpointError as error:
        if not subfolder or isinstance(error, Passing | LoginFailed):
            raise
        listing.problems[folder] = str(error)
    else:
        listing.folders[folder] = {entry.name: entry for entry in entries}
        listing.subfolders[folder] = subfolder


def _subfolders(listing: Listing, folder: str, subfolder: str) -> Iterator[tuple[str, str]]:
    if not listing.source.settings.subfolders:
        return
    for entry in listing.folders.get(folder, {}).values():
        if entry.kind == "folder":
            try:
                path = join(folder, require_safe_name(entry.name))
            except UnsafeName as error:
                listing.problems[posixpath.join(folder, entry.name)] = f"a folder is passed over: {error}"
                continue
            if listing.source.reaches(listing.root, path):
                yield path, posixpath.join(subfolder, entry.name)


async def _look_at_named(listing: Listing) -> None:
    source = listing.source
    beside = [each for each in (source.settings.marker, source.checksum_file) if each]
    listing.named = source.named_files(listing.macros)
    for path in listing.named:
        folder, name = folder_of(path), posixpath.basename(path)
        listing.subfolders[folder] = ""
        entries = listing.folders.setdefault(folder, {})
        for wanted in [name, *(marker_name(each, name, listing.macros) for each in beside)]:
            try:
                entry = await source.connection.find(join(folder, wanted))
            except Denied:
                entry = Entry(name) if wanted == name else None  # reading it will tell
            if entry:
                entries[wanted] = entry


async def _look_for_claims(listing: Listing, known: Iterable[str]) -> None:
    connection = listing.source.connection
    for folder, entries in listing.folders.items():
        with suppress(Denied, Missing, Unsupported):
            entries |= {
                each.name: each for each in await connection.list(folder, _is_hidden) if _is_hidden(each)
            }
    for path in known:  # they must be seen even where the folder cannot be listed
        if listing.entry(path) is None and (entry := await connection.peek(path)):
            listing.folders.setdefault(folder_of(path), {})[entry.name] = entry


def _is_hidden(entry: Entry) -> bool:
    return hidden_names.parse(entry.name) is not None


def marker_name(pattern: str, file_name: str, macros: MacroValues) -> str:
    return expand_name(pattern, MacroValues(macros.time, file_name=file_name))


def join(folder: str, name: str) -> str:
    """Not posixpath.join, which would let a name that starts with a slash take the folder's place."""
    return name if folder == "." else f"{folder.rstrip('/')}/{name}"
