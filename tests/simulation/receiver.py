"""The other side of the destination: it notes all that appears, takes files, and runs a cleaner."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from tests.simulation.clock import CLOCK
from tests.simulation.records import Record, records_in, unpacked
from tests.simulation.volumes import content_of, files_in

HEADER = b"# the receiver's header\n"


class Arrival(NamedTuple):
    """A file that has appeared, or what one has grown by."""

    volume: str
    name: str
    content: bytes  # all of the file
    records: list[Record]  # those that are new
    is_empty: bool
    at: float


class Receiver:
    def __init__(self, configuration, volumes):
        self._volumes = {name: volumes[name] for name in configuration.destinations}
        self._configuration = configuration
        self.arrivals = []
        self.known = {}  # the content of each file, by volume and inode; tmpfs uses no inode twice

    def look(self):
        for name, volume in self._volumes.items():
            for entry in files_in(volume.path, hidden=False):
                before, content = self.known.get((name, entry.inode())), content_of(entry)
                if content != before:
                    self.known[name, entry.inode()] = content
                    files = unpacked(content)
                    new = records_in(b"".join(files))[len(records_in(before or b"")) :]
                    self.arrivals.append(
                        Arrival(name, entry.name, content, new, not all(files), CLOCK.steady)
                    )

    def take(self, *, leave_header=False):
        self.look()
        for name, volume in self._volumes.items():
            for entry in files_in(volume.path, hidden=False):
                os.unlink(entry.path)
            if leave_header and self._configuration.if_exists == "append" and not volume.is_full:
                path = Path(volume.path, self._configuration.outbox, "all.csv")
                path.write_bytes(HEADER)
                self.known[name, path.stat().st_ino] = HEADER

    def clean(self, *, older_than):
        """As `find -mtime +N -delete`, which takes hidden files too."""
        self.look()
        for volume in self._volumes.values():
            for entry in files_in(volume.path):
                if os.stat(entry.path).st_mtime < CLOCK.wall - older_than:
                    os.unlink(entry.path)

    def has(self, volume, sha256, *, contents=(), since=0):
        """Whether such a file has come, or has been appended. An append is known by being one of `contents`."""
        wanted = [each for each in contents if hashlib.sha256(each).hexdigest() == sha256]
        arrivals = [each for each in self.arrivals if each.volume == volume and each.at >= since]
        records = {record for each in arrivals for record in each.records}
        return any(hashlib.sha256(each.content).hexdigest() == sha256 for each in arrivals) or any(
            records.issuperset(records_in(each)) for each in wanted
        )
