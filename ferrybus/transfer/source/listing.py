"""One look at a source: what lies there now. It knows nothing of the log."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ferrybus.endpoints import Denied, EndpointError, Entry, LoginFailed, Missing, Passing, Unsupported
from ferrybus.endpoints.base import Wanted
from ferrybus.endpoints.errors import Unmounted
from ferrybus.foundation.grouping import side_by_side
from ferrybus.foundation.macros import MacroValues, expand, expand_name, macros_in
from ferrybus.foundation.names import UnsafeName, folder_of, path_below, require_safe_name
from ferrybus.transfer import hidden_names
from ferrybus.transfer.definition import Source
from ferrybus.transfer.source.selection import Selector, marker_selector

# Far beyond real trees. It ends the loop on a server that shows links to folders as folders.
MAX_DEPTH = 40
_LOOKS_AT_ONCE = 16


class Scope:
    """What a source takes at one reading of the clock."""

    def __init__(self, source: Source, macros: MacroValues) -> None:
        self.source, self.macros = source, macros
        self.root = source.locate(source.settings.path, macros)
        self.named = source.named_files(macros)  # the paths in `files`
        self.selects: Selector = source.selector(macros)

    def takes(self, path: str) -> bool:
        if self.named:
            return path in self.named
        return self.selects(posixpath.basename(path)) and self.source.reaches(self.root, folder_of(path))


@dataclass
class Listing:
    """The entries of a source at one moment."""

    source: Source
    scopes: Sequence[Scope]  # the present one, and then those of earlier dates that are not through
    folders: dict[str, dict[str, Entry]] = field(default_factory=dict)  # by path, then by name
    subfolders: dict[str, str] = field(default_factory=dict)  # each folder's way from the root
    problems: dict[str, str] = field(default_factory=dict)  # by the folder that could not be listed
    singles: dict[str, Entry] = field(default_factory=dict)  # by path; outside what the source selects
    new_markers: set[str] = field(
        default_factory=set
    )  # they came while it was made, so it may lack their files

    def takes(self, folder: str, name: str) -> bool:
        """For an entry of one of its folders."""
        if len(self.scopes) == 1 and not self.scopes[0].named:
            return self.scopes[0].selects(name)
        return any(each.takes(join(folder, name)) for each in self.scopes)

    def entry(self, path: str) -> Entry | None:
        return self.folders.get(folder_of(path), {}).get(posixpath.basename(path)) or self.singles.get(path)

    def entries(self) -> Iterator[tuple[str, Entry]]:
        for folder, entries in self.folders.items():
            for entry in entries.values():
                yield folder, entry

    def covers(self, path: str) -> bool:
        """Whether this listing would have shown the path, had it been there."""
        if self.source.settings.files:
            return any(path in each.named for each in self.scopes)
        return not self.failed_at(path) and any(
            self.source.reaches(each.root, folder_of(path)) for each in self.scopes
        )

    def failed_at(self, path: str) -> bool:
        return any(path.startswith(folder + "/") for folder in self.problems)


def changes_with_time(source: Source) -> bool:
    return any(
        macros_in(each) - {"TransferName", "TransferGroupName", "SourceConnection"}
        for each in _patterns(source)
    )


def expansion(source: Source, macros: MacroValues) -> tuple[str, ...]:
    """Equal for two times at which the source takes the same files."""
    return tuple(expand(each, macros) for each in _patterns(source))


def _patterns(source: Source) -> list[str]:
    settings = source.settings
    return [settings.path, settings.mask or "", *(settings.match or ()), *(settings.files or ())]


def looks_at_once(source: Source) -> int:
    """A server that takes many files at a time takes as many questions."""
    connection = source.connection
    return max(_LOOKS_AT_ONCE, connection.endpoint.files_in_flight if connection.is_remote else 0)


async def list_source(
    source: Source, macros: MacroValues, owed: Sequence[str] = (), earlier: Sequence[MacroValues] = ()
) -> Listing:
    """`owed` are the paths of files that have yet to be read, whether or not the source still selects them."""
    listing = Listing(source, [Scope(source, each) for each in (macros, *earlier)])
    if source.settings.files:
        await _look_at_named(listing)
        await _look_for_claims(
            listing, (path for path in owed if hidden_names.parse(posixpath.basename(path)))
        )
        return listing
    level = [(root, root, "") for root in dict.fromkeys(each.root for each in listing.scopes)]
    wanted = _worth_details(listing, owed)
    while level:
        width = looks_at_once(source)
        for start in range(0, len(level), width):
            some = level[start : start + width]
            await side_by_side(
                _list_folder(listing, wanted, folder, subfolder) for _, folder, subfolder in some
            )
        level = [below for each in level for below in _subfolders(listing, *each)]
    return listing


async def look_also_at(listing: Listing, paths: Iterable[str]) -> None:
    async def look(path: str) -> None:
        if entry := await listing.source.connection.peek(path):
            listing.singles[path] = entry

    unseen = [path for path in paths if listing.entry(path) is None]
    width = looks_at_once(listing.source)
    for start in range(0, len(unseen), width):
        await side_by_side(map(look, unseen[start : start + width]))


async def respell_archives(source: Source) -> bool:
    """Finds the archives that lie in the source by way of a link, or of the home folder. True if that is news."""
    if not (folders := source.archive_folders):
        return False
    top = source.locate_fixed(source.settings.path)
    real = dict.fromkeys([top, *folders], "")

    async def resolve(folder: str) -> None:
        real[folder] = await source.connection.real_path(folder)

    await side_by_side(map(resolve, real))
    ways = {each: path_below(real[top], real[each]) for each in folders}
    spelt = {
        each: posixpath.normpath(posixpath.join(top, way)) for each, way in ways.items() if way is not None
    }
    found, before = {each: own for each, own in spelt.items() if own != each}, dict(source.respelt)
    source.respelt.clear()
    source.respelt.update(found)
    return found != before


def _worth_details(listing: Listing, owed: Sequence[str]) -> Wanted:
    """Of all other files, remembered ones too, it only matters that they are there."""
    settings, owed_names = listing.source.settings, {posixpath.basename(path) for path in owed}
    tests: list[Callable[[str], object]] = [each.selects for each in listing.scopes]
    tests += [hidden_names.parse, owed_names.__contains__]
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
        # Web servers refuse a date without a file in many ways, and that must not hold up today's for ever.
        if isinstance(error, Denied) and not listing.source.has_folders and folder != listing.scopes[0].root:
            return
        if not subfolder or (isinstance(error, Passing | LoginFailed) and not isinstance(error, Unmounted)):
            raise
        listing.problems[folder] = str(error)
    else:
        listing.folders[folder] = {entry.name: entry for entry in entries}
        listing.subfolders[folder] = subfolder


def _subfolders(listing: Listing, root: str, folder: str, subfolder: str) -> Iterator[tuple[str, str, str]]:
    if not listing.source.settings.subfolders:
        return
    for entry in listing.folders.get(folder, {}).values():
        if entry.kind == "folder":
            try:
                path = join(folder, require_safe_name(entry.name))
            except UnsafeName as error:
                listing.problems[posixpath.join(folder, entry.name)] = f"a folder is passed over: {error}"
                continue
            if listing.source.reaches(root, path):
                yield root, path, posixpath.join(subfolder, entry.name)


async def _look_at_named(listing: Listing) -> None:
    source = listing.source
    beside = [each for each in (source.settings.marker, source.checksum_file) if each]
    for path, macros in {path: each.macros for each in listing.scopes for path in each.named}.items():
        folder, name = folder_of(path), posixpath.basename(path)
        listing.subfolders[folder] = ""
        entries = listing.folders.setdefault(folder, {})
        for wanted in [name, *(marker_name(each, name, macros) for each in beside)]:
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
