"""The soak's transfers, each with a producer and a receiver that know only the folders."""

import gzip
import os
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.world import Folder
from tests.transfer.bundle_scenarios import unzipped, zipped

_NAMES = 4
_SIZES = (0, 40, 40, 5000, 5000, 70_000, 300_000)


@dataclass
class Route:
    """`source` and `destination` name connections, and `copies` the subfolders that each file must reach."""

    name: str
    source: str = "local"
    destination: str = "local"
    steps: tuple = ()
    archives: bool = False
    batches: bool = False
    copies: tuple = ("",)
    produced: list = field(default_factory=list)
    received: Counter = field(default_factory=Counter)

    def set_up(self, root, destinations, seed):
        self._seed = seed
        self.outbox, self.archive, self.backup = (
            Folder(root / self.name / each) for each in ("outbox", "archive", "backup")
        )
        self.inbox = Folder(destinations / self.name)

    @property
    def is_remote(self):
        return (self.source, self.destination) != ("local", "local")

    @property
    def stores_content(self):
        return self.batches or "unzip" in self.steps

    def settings(self):
        source = {"connection": self.source, "path": str(self.outbox.path), "quiet_for": "0s"}
        source["after"] = {"move_to": str(self.archive.path)} if self.archives else "delete"
        if self.batches:
            source["batch"] = {}
        path = str(self.inbox.path) + ("/{CP:/folder}" if len(self.copies) > 1 else "")
        options = {"backup": {"path": str(self.backup.path)}}
        return {
            "source": source,
            "steps": [{"type": each, **options.get(each, {})} for each in self.steps],
            "destination": {"connection": self.destination, "path": path, "if_exists": "number"},
        }

    def produce(self):
        """The next file, if its name is free. Names recur with one time and size, and some with the same bytes."""
        number = len(self.produced)
        turn, slot = divmod(number, _NAMES)
        name = f"{slot}.zip" if "unzip" in self.steps else f"{slot}.dat"
        if (self.outbox.path / name).exists():
            return False
        size = random.Random(f"{self._seed} {self.name} {slot} {turn // 6}").choice(_SIZES)
        content = random.Random(f"{self._seed} {self.name} {slot} {turn * 2 // 3}").randbytes(size)
        self.produced.append(content)
        if "unzip" in self.steps:
            content = zipped({f"{number}{part}.dat": part.encode() + content for part in "ab"})
        self.outbox.put(name, content)
        return True

    def receive(self):
        for copy in self.copies:
            folder = self.inbox.path / copy
            for name in os.listdir(folder) if folder.exists() else ():
                if not name.startswith("."):
                    taken = (folder / name).rename(self.inbox.path.parent / "taken")
                    self.received.update((copy, each) for each in self._unpack(taken.read_bytes()))
                    taken.unlink()

    def _unpack(self, content):
        if self.batches:
            return unzipped(content).values()
        return [gzip.decompress(content) if "gzip" in self.steps else content]

    def findings(self):
        parts = (b"a", b"b") if "unzip" in self.steps else (b"",)
        due = Counter((copy, part + each) for each in self.produced for copy in self.copies for part in parts)
        places = [("the receiver", due, self.received)]
        for folder, is_used in ((self.archive, self.archives), (self.backup, "backup" in self.steps)):
            if is_used:
                places.append((folder.path.name, Counter(self.produced), Counter(folder.files().values())))
        for place, expected, found in places:
            if lost := (expected - found).total():
                yield f"{self.name}: {lost} lost on the way to {place}"
            if extra := (found - expected).total():
                yield f"{self.name}: {extra} doubled or partial at {place}"
        for name in self.outbox.names() + self.inbox.names():
            yield f"{self.name}: {Path(name).name} is left behind"


def all_routes():
    return [
        Route("local"),
        Route("sftp-up", destination="sftp"),
        Route("sftp-down", source="sftp", archives=True),
        Route("ftps-up", destination="ftps"),
        Route("ftps-down", source="ftps"),
        Route("steps", steps=("backup", "gzip"), archives=True),
        Route("group", destination="both", copies=("near", "far")),
        Route("unzip", steps=("unzip",)),
        Route("batch", batches=True),
    ]
