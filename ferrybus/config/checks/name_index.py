"""Ruling out pairs of sources by how the names that they take begin and end, without trying each pair."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from glob import escape as escape_glob

from ferrybus.foundation.macros import MacroValues, expand
from ferrybus.foundation.names import split_extension
from ferrybus.transfer.definition import Source
from ferrybus.transfer.source.selection import mask_regex

# An outline is a name with these two wildcards. It fits at least every name that its pattern does.
_ONE, _RUN = "\0", "/"
_LITERAL = r"(?:(?<!\\)[\w -]|\\[^\w])"


class NameIndex:
    """Sets of outlines are the bits of a number, by their place in the list."""

    def __init__(self, outlines: Sequence[str]) -> None:
        self._all = (1 << len(outlines)) - 1
        self._fixed: defaultdict[int, int] = defaultdict(int)  # by place in the name
        self._with: defaultdict[tuple[int, str], int] = defaultdict(int)
        for number, outline in enumerate(outlines):
            for place, letter in _fixed_letters(outline):
                self._fixed[place] |= 1 << number
                self._with[place, letter] |= 1 << number

    def compatible_with(self, outline: str) -> int:
        found = self._all
        for place, letter in _fixed_letters(outline):
            found &= ~self._fixed[place] | self._with[place, letter]
        return found


def _fixed_letters(outline: str) -> Iterator[tuple[int, str]]:
    """Places from the end are negative."""
    parts = unicodedata.normalize("NFC", outline).split(_RUN)
    for place, letter in (*enumerate(parts[0]), *enumerate(parts[-1], start=-len(parts[-1]))):
        if letter != _ONE:
            yield place, letter.casefold()


def outlines_of(source: Source, values: MacroValues) -> list[str]:
    """Of the files that it takes, and of their markers."""
    settings = source.settings
    if settings.files:
        return [posixpath.basename(each) for each in source.named_files(values)]
    if settings.mask is not None:
        files = [_of_regex(mask_regex(expand(settings.mask, values, re.escape)))]
    else:
        globs = [each for each in settings.match or () if not each.startswith("!")]
        files = [_of_glob(expand(each, values, escape_glob)) for each in globs or ["*"]]
    return files + [_named_after(settings.marker, each) for each in files if settings.marker]


def companions_of(source: Source, values: MacroValues) -> list[str]:
    """Of its manifests and checksum files, which it takes whatever `match` says."""
    manifests = (source.settings.set and source.settings.set.manifest) or ()
    checksums = [_named_after(source.checksum_file, _RUN)] if source.checksum_file else []
    return [_of_glob(expand(each, values, escape_glob)) for each in manifests] + checksums


def _of_glob(glob: str) -> str:
    return re.sub(r"\[!?\]?[^\]]*\]|\?", _ONE, glob).replace("*", _RUN)


def _of_regex(regex: str) -> str:
    regex = re.sub(r"^\\A\(\?:(.*)\)\\Z$", r"^\1$", regex)
    outside, groups = re.sub(r"\\.|\[[^\]]+\]", "", regex), 1
    while groups:
        outside, groups = re.subn(r"\([^()]*\)", "", outside)
    if "|" in outside or re.search(r"\\[xuUN0-9]|\(\?\w*x", regex):
        return _RUN
    start = re.match(rf"(?:\^|\\A)({_LITERAL}*)(?![*?{{])", regex)
    end = re.search(rf"({_LITERAL}*)(?:(?<!\\)\$|\\Z)$", regex)
    return re.sub(r"\\(.)", r"\1", _RUN.join(found[1] if found else "" for found in (start, end)))


def _named_after(pattern: str, outline: str) -> str:
    stem, extension = split_extension(outline.replace(_RUN, "*"))
    if not extension or "*" in extension or _ONE in extension:  # the last dot could be anywhere
        stem, extension = re.split(rf"[.*{_ONE}]", stem)[0] + "*", "*"
    pattern = pattern.replace("*", "%SourceFileName%" + ("" if "*." in pattern else "%SourceFileExtension%"))
    pattern = re.sub(r"(?i)%SourceFile(Name)?\w*%", lambda found: stem if found[1] else extension, pattern)
    return _RUN if "%" in pattern else pattern.replace("*", _RUN)
