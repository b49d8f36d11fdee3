"""Which sets are whole and ready."""

import hashlib
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from ferrybus.endpoints import Denied, Missing
from ferrybus.foundation.text import byte_size, count, printable
from ferrybus.processing_steps.base import Checksum
from ferrybus.processing_steps.checksums import comparable
from ferrybus.transfer.context import Run
from ferrybus.transfer.record.state import Remembered
from ferrybus.transfer.source.checksum_files import read_small
from ferrybus.transfer.source.listing import Listing
from ferrybus.transfer.source.manifests import LARGEST_MANIFEST, BadManifest, is_same_name, read_manifest
from ferrybus.transfer.source.recognition import Candidate

_BLANK = b" \t\r\n\0\xef\xbb\xbf\xff\xfe"  # byte-order marks too


@dataclass
class FileSet:
    """Files that go only together."""

    name: str  # that of its manifest or marker
    files: list[Candidate] = field(default_factory=list)  # in the order in which they go
    checksums: dict[str, Checksum] = field(default_factory=dict)  # by path
    manifest_sha256: str = ""  # of the list that was followed
    lacking: list[str] = field(default_factory=list)  # what it waits for


async def find_sets(
    run: Run, listing: Listing, candidates: Sequence[Candidate], ready: Sequence[Candidate]
) -> list[FileSet]:
    """A manifest that cannot be followed gets a refusal, and so fails as a file of its own."""
    settings = run.transfer.source.settings.set
    assert settings
    candidates = [each for each in candidates if not (each.refusal or each.sent_as)]
    # An older file of the same name is stored and has yet to arrive. A newer one must not overtake it.
    owed = {
        each.name for each in run.journal.ledger.pickups.values() if each.bundled_in and not each.complete
    }
    usable = {each.path for each in ready if each.name not in owed}
    if settings.by == "marker":
        return _by_marker(run, candidates, usable)
    shelf, sets = _Shelf(run, listing, candidates), []
    for each in candidates:
        if each.path in usable and _is_manifest(run, each):
            try:
                if (content := await read_small(run, each, LARGEST_MANIFEST)) is None:
                    raise BadManifest(f"a manifest may have {byte_size(LARGEST_MANIFEST)}. Split the set.")
                sets.append(found := shelf.follow(each, content, usable))
            except (BadManifest, Denied) as error:
                each.refusal = str(error)
            except Missing:
                continue
            else:
                usable -= set() if found.lacking else {file.path for file in found.files}
    return sets


def describe_wait(each: FileSet) -> str:
    more = f" and {count(len(each.lacking) - 1, 'other file')}" if len(each.lacking) > 1 else ""
    return printable(f"the set {each.name} waits for {each.lacking[0]}{more}")


def _quoted(name: str) -> str:
    hint = "" if name == name.encode(errors="replace").decode() else " (not UTF-8: save the manifest as that)"
    return f"'{name[:200]}'{hint}"


def _is_manifest(run: Run, candidate: Candidate) -> bool:
    return run.transfer.source.is_manifest(posixpath.basename(candidate.name), run.macros)


def _by_marker(run: Run, candidates: Sequence[Candidate], usable: set[str]) -> list[FileSet]:
    sets: dict[object, FileSet] = {}
    for each in sorted(candidates, key=lambda each: _is_manifest(run, each)):
        if each.marker:
            name = posixpath.join(posixpath.dirname(each.name), posixpath.basename(each.marker.path))
            found = sets.setdefault(each.marker.path, FileSet(name))
            found.files.append(each)
            found.lacking += [] if each.path in usable else [_quoted(each.name)]
    settings = run.transfer.source.settings.set
    for found in sets.values():
        if settings and settings.manifest and not _is_manifest(run, found.files[-1]):
            found.lacking.append("its manifest")
    return list(sets.values())


def _place(file: Candidate | Remembered) -> str:
    """Its path before any claim. Names alone would mix up the folders of two dates."""
    return posixpath.join(posixpath.dirname(file.path), posixpath.basename(file.name))


class _Shelf:
    """The files that a manifest can name."""

    def __init__(self, run: Run, listing: Listing, candidates: Sequence[Candidate]) -> None:
        self._new: dict[str, Candidate] = {}
        for each in candidates:
            self._new.setdefault(_place(each), each)
        # Under `after: keep`, a file that has gone before and has not changed need not go again.
        self._kept = {
            _place(each): each.sha256
            for each in run.journal.ledger.remembered.values()
            if each.why != "set_aside" and listing.entry(each.path)
        }
        self._spellings: dict[str, set[str]] = {}
        for name in (*self._new, *self._kept):
            self._spellings.setdefault(comparable(name), set()).add(name)

    def follow(self, manifest: Candidate, content: bytes, usable: set[str]) -> FileSet:
        found = FileSet(manifest.name, manifest_sha256=hashlib.sha256(content).hexdigest())
        files: dict[str, Candidate] = {}
        for digest, written in read_manifest(content):
            name = self._spelling(posixpath.join(posixpath.dirname(manifest.path), written))
            if is_same_name(name, _place(manifest)):  # as `ls > list` makes it
                continue
            if (file := self._new.get(name)) and file.path in usable:
                files[name] = file
                if digest:
                    found.checksums[file.path] = Checksum(posixpath.basename(manifest.name), digest)
            elif file or not self._has_gone_before(name, digest):
                found.lacking.append(_quoted(written))
        if not content.strip(_BLANK):  # as a failed export leaves it. A comment says that none is meant.
            found.lacking.append("a list of files in it")
        found.files = [*files.values(), manifest]
        return found

    def _spelling(self, name: str) -> str:
        alike = self._spellings.get(comparable(name), set())
        return next(iter(alike)) if len(alike) == 1 else name

    def _has_gone_before(self, name: str, digest: str) -> bool:
        sha256 = self._kept.get(name)
        return name in self._kept and (not sha256 or len(digest) != len(sha256) or digest == sha256)
