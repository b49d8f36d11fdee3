"""Telling one file from the next that has the same name."""

from typing import NamedTuple, Self

from ferrybus.endpoints import Entry


class Version(NamedTuple):
    """What a listing says of a file."""

    size: int | None
    modified_ns: int | None
    identity: str | None = None
    revision: str | None = None

    @classmethod
    def of(cls, entry: Entry) -> Self:
        return cls(entry.size, entry.modified_ns, entry.identity, entry.revision)

    def looks_like(self, other: "Version") -> bool:
        return self.size == other.size and self.modified_ns == other.modified_ns

    @property
    def has_only_revision(self) -> bool:
        """As of a URL, whose files all look alike."""
        return self.size is None and self.modified_ns is None and self.revision is not None

    @property
    def tick(self) -> float:
        """Seconds within which two writes can get the same time.

        SFTP has whole seconds and FAT even ones. A kernel's file clock moves in steps of up to 10 ms.
        """
        return 0.02 if self.modified_ns and self.modified_ns % 10**9 else 2.0


class Reading(NamedTuple):
    """What was read from a source file."""

    sha256: str
    size: int
    settled: bool
    """Its time was over a tick old when the reading began, so any later write has changed the time."""
