"""Finding a file that two sources would both take."""

import itertools
import os
import posixpath
import re
from collections.abc import Iterator

from ferrybus.foundation.macros import MacroValues, expand
from ferrybus.foundation.names import folder_of, path_below, split_extension
from ferrybus.transfer.definition import Side, Source
from ferrybus.transfer.source.listing import marker_name

_ANY = "\0"  # in an example: any one character
_MOST_EXAMPLES = 32


def real_place(side: Side, path: str) -> tuple[str, str]:
    address = side.connection.address
    return address, os.path.realpath(path) if address == "file://" else path


def reaches(source: Source, values: MacroValues, place: tuple[str, str]) -> bool:
    """Whether the source lists that folder, however either is spelt."""
    root = source.locate(source.settings.path, values)
    address, real_root = real_place(source, root)
    below = path_below(real_root, place[1]) if address == place[0] else None
    return below is not None and source.reaches(root, posixpath.normpath(posixpath.join(root, below)))


def takes(source: Source, values: MacroValues, side: Side, path: str) -> bool:
    """Whether the source would take that file of `side`, however its folder is spelt."""
    place, name = real_place(side, folder_of(path)), posixpath.basename(path)
    if source.settings.files:
        return any(
            posixpath.basename(each) == name and real_place(source, folder_of(each)) == place
            for each in source.named_files(values)
        )
    return reaches(source, values, place) and source.selector(values)(name)


def common_file(one: Source, one_values: MacroValues, other: Source, other_values: MacroValues) -> str | None:
    """An example, tried against both real selectors, so an answer is never wrong. Exotic masks can be missed."""
    sides = ((one, one_values), (other, other_values))
    for (first, first_values), (second, second_values) in (sides, sides[::-1]):
        for path in first.named_files(first_values):
            if takes(second, second_values, first, path):
                return posixpath.basename(path)
    if one.settings.files or other.settings.files:
        return None
    if not _share_a_folder(one, one_values, other, other_values):
        return None
    takes_one, takes_other = one.selector(one_values), other.selector(other_values)
    for a, b in itertools.product(_examples(one, one_values), _examples(other, other_values)):
        merged = "".join(y if x == _ANY else x for x, y in zip(a, b, strict=False))
        for example in (a, b, merged, a + b, b + a, a + b + a, b + a + b):
            name = example.replace(_ANY, "x")
            if takes_one(name) and takes_other(name):
                return name
    return None


def common_marker(
    one: Source, one_values: MacroValues, other: Source, other_values: MacroValues
) -> str | None:
    """An example of a marker that one source waits for, and that the other would take away."""
    listed = not (one.settings.files or other.settings.files)
    if not (listed and _share_a_folder(one, one_values, other, other_values)):
        return None
    names = [each.replace(_ANY, "x") for each in _examples(one, one_values) + _examples(other, other_values)]
    # Two files share a marker through their stem, so try each example's stem with each one's extension.
    names = [split_extension(a)[0] + split_extension(b)[1] for a, b in itertools.product(names, repeat=2)]
    sides = ((one, one_values), (other, other_values))
    markers = [
        {marker_name(source.settings.marker, name, values) for name in filter(source.selector(values), names)}
        if source.settings.marker
        else set()
        for source, values in sides
    ]
    taken = [
        name
        for (source, values), theirs in zip(sides, markers[::-1], strict=True)
        for name in filter(source.selector(values), theirs)
    ]
    return min([*(markers[0] & markers[1]), *taken], default=None)


def _share_a_folder(one: Source, one_values: MacroValues, other: Source, other_values: MacroValues) -> bool:
    sides = ((one, one_values), (other, other_values))
    roots = [real_place(source, source.locate(source.settings.path, values)) for source, values in sides]
    return reaches(one, one_values, roots[1]) or reaches(other, other_values, roots[0])


def _examples(source: Source, values: MacroValues) -> list[str]:
    settings = source.settings
    if settings.mask is None:
        wanted = [glob for glob in settings.match or () if not glob.startswith("!")]
        return [_plain(expand(glob, values)) for glob in wanted or ["*"]]
    mask = expand(settings.mask, values)
    if mask.startswith("<regex>"):
        mask = re.sub(r"\.[*+]|(?<!\\)\.", "*", mask.removeprefix("<regex>").strip("^$"))
    return [_plain(_repeat(each)) for each in itertools.islice(_alternatives(mask), _MOST_EXAMPLES)]


def _alternatives(mask: str) -> Iterator[str]:
    group = re.search(r"\(([^()]*)\)", mask)
    if group is None:
        yield from mask.split("|")
        return
    for choice in group[1].split("|"):
        yield from _alternatives(mask[: group.start()] + choice + mask[group.end() :])


def _repeat(mask: str) -> str:
    mask = re.sub(
        r"(\\.|\[[^\]]+\]|.)(?:\{(\d{1,3})[\d,]*\}|\+)", lambda found: found[1] * int(found[2] or 1), mask
    )
    return re.sub(r"\\(.)", lambda found: {"d": "0", "w": _ANY, "s": " "}.get(found[1], found[1]), mask)


def _plain(pattern: str) -> str:
    return re.sub(
        r"\[([^\]])[^\]]*\]|[*?]", lambda found: _ANY if found[1] in (None, "!", "^") else found[1], pattern
    )
