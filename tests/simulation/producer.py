"""The programs that write into the source. Each file that they begin is a document."""

import hashlib
import os
import posixpath
from dataclasses import dataclass, field
from typing import BinaryIO

from tests.simulation.clock import CLOCK, SECOND
from tests.simulation.records import BAD, LAST, Record, records_in


@dataclass(eq=False)
class Document:
    number: int
    text: int  # its own number, unless it repeats the content of another
    volume: str
    folder: str  # the source's folder on that day, within the volume
    name: str  # with its subfolder
    begun_at: float
    modified: float = 0  # as the source shows it
    changed: float = 0  # the same, before the producer gave it an old time
    content: bytes = b""
    hashes: set = field(default_factory=set)  # of each length that it has had
    file: BinaryIO | None = None  # while it is open
    written_at: float = 0
    closed_at: float | None = None
    announced_at: float | None = None  # when it was whole, and had the marker or manifest that it needs
    marked_at: float = 0  # when a marker that it shares was last written
    is_destroyed: bool = False  # the producer has replaced or removed it
    listed: tuple = ()  # the documents of a manifest

    def __str__(self):
        return f"{self.name} (#{self.number})"

    @property
    def path(self):
        return posixpath.normpath(f"{self.folder}/{self.name}")

    @property
    def records(self):
        return records_in(self.content)

    @property
    def is_bad(self):
        return BAD in self.content


class Producer:
    def __init__(self, configuration, volumes):
        self._configuration = configuration
        self._volumes = volumes
        self.documents = []

    @property
    def open_documents(self):
        return [each for each in self.documents if each.file]

    def put(self, volume, name, *, age=0, bad=False, like=None, listed=()):
        """A whole file, which appears by a rename. With `age` it keeps an old time, as after `mv` or `cp -p`."""
        if not (document := self._new(volume, name, like)):
            return None
        document.listed = listed
        names = "".join(f"{each.name}\n" for each in listed).encode()
        ends = [bytes(Record(document.text, part)) for part in (0, LAST)]
        content = like.content if like else ends[0] + names + BAD * bad + ends[1]
        draft = self._volumes[volume].path / ".draft"
        with draft.open("wb", buffering=0) as document.file:
            self._write(document, content)
        if age:
            document.modified = CLOCK.wall - age
            os.utime(draft, (document.modified, document.modified))
        draft.rename(self._place(document))
        document.file, document.closed_at = None, CLOCK.steady
        return document

    def begin(self, volume, name, *, empty=False):
        """Opens the file under its final name, over any that is there, and keeps it open."""
        if document := self._new(volume, name):
            document.file = self._place(document).open("wb", buffering=0)
            self._write(document, b"" if empty else bytes(Record(document.text, 0)))

    def write_more(self, document):
        if (part := len(document.records)) < LAST:
            self._write(document, bytes(Record(document.text, part)))

    def finish(self, document):
        self._write(document, bytes(Record(document.text, LAST)))
        document.file.close()
        document.file, document.closed_at = None, CLOCK.steady

    def withdraw(self, volume, name):
        self._remove(self._volumes[volume].path / self.folder() / name)

    def take_back(self, document):
        self._remove(self._place(document))

    def announce(self, *, again=False):
        """Writes the markers or manifests that whole files lack. `again` is for when `status` asks for them."""
        whole = [each for each in self.documents if each.closed_at and not each.is_destroyed]
        lies_there = (self._lies_in_place, self._lies_claimed) if again else ()
        due = [each for each in whole if not each.announced_at or any(test(each) for test in lies_there)]
        if self._configuration.bundle == "set by manifest":
            due = self._write_manifests([each for each in due if not each.announced_at])
        elif self._configuration.marker:
            due = [each for each in due if self._write_marker(each)]
        for each in due:
            each.announced_at = each.announced_at or CLOCK.steady

    def close(self):
        for each in self.open_documents:
            each.file.close()

    def _remove(self, path):
        if not self._is_open(path) and path.exists():
            self._note_destruction(path)
            path.unlink()

    def _write_marker(self, document):
        path = self._place(document)
        if self._configuration.marker == "READY":
            if any(self._place(each).parent == path.parent for each in self.open_documents):
                return False  # it would vouch for that one too
            path.with_name("READY").write_bytes(b"")
            for each in self.documents:
                if (each.volume, each.folder) == (document.volume, document.folder):
                    each.marked_at = CLOCK.steady
        else:
            path.with_suffix(".done").write_bytes(b"")
        # A server shows whole seconds, so no tool could tell that a file begun in the same second came later.
        CLOCK.advance(1 - CLOCK.steady_ns % SECOND / SECOND)
        return True

    def _write_manifests(self, documents):
        announced = []
        for volume in self._configuration.sources:
            # A manifest can name only what lies in its own folder or below.
            listed = tuple(
                each for each in documents if (each.volume, each.folder) == (volume, self.folder())
            )
            if listed:
                announced += [*listed, self.put(volume, "set.lst", listed=listed)]
        return announced

    def _new(self, volume, name, like=None):
        number = len(self.documents) + 1
        if (
            self._configuration.bundle == "set by manifest"
        ):  # a manifest cannot tell two files of one name apart
            name = name.replace(".", f"{number}.")
        document = Document(number, like.text if like else number, volume, self.folder(), name, CLOCK.steady)
        path = self._place(document)
        if self._is_open(path):
            return None
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            self._note_destruction(path)
        self.documents.append(document)
        return document

    def _write(self, document, content):
        document.file.write(content)
        document.content += content
        document.hashes.add(hashlib.sha256(document.content).hexdigest())
        document.written_at = CLOCK.steady
        document.changed = CLOCK.wall if self._configuration.source == "local" else CLOCK.steady
        document.modified = document.changed

    def _note_destruction(self, path):
        for each in self.documents:
            if self._place(each) == path and self._lies_in_place(each):
                each.is_destroyed = True

    def _lies_in_place(self, document):
        path = self._place(document)
        return path.exists() and path.read_bytes() == document.content

    def _lies_claimed(self, document):
        """With `claim_first`, `status` can ask for the marker of a file that already has a hidden name."""
        path = self._place(document)
        claims = () if path.exists() else path.parent.glob(f".ferrybus-*-early*.{path.name}.claim")
        return any(each.read_bytes() == document.content for each in claims)

    def _is_open(self, path):
        return any(self._place(each) == path for each in self.open_documents)

    def folder(self):
        inbox = self._configuration.inbox
        return f"{inbox}/{CLOCK.now():%Y-%m-%d}" if self._configuration.dated_source else inbox

    def _place(self, document):
        return self._volumes[document.volume].path / document.path
