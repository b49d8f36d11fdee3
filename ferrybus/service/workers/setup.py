"""What the core and a new parent tell each other."""

import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ferrybus.config.files import ConfigFiles


@dataclass(frozen=True)
class Given:
    """What a gateway has from the server, beside its cut of the configuration."""

    version: str  # of the whole
    environment: Mapping[str, str] = field(repr=False)
    decrypted: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class Setup:
    files: ConfigFiles
    """A version to load as it was read. With no contents, the parent reads the disk and checks what it finds."""
    without: Collection[str] = ()  # roles, for that check
    only: Collection[str] | None = None  # the routines to get ready for; None for all
    import_path: Sequence[str] = field(default_factory=lambda: list(sys.path))
    given: Given | None = None
    capabilities: Collection[str] = ()  # of the node, for that check too


@dataclass(frozen=True)
class Answer:
    files: ConfigFiles
    mistakes: Sequence[str] = ()
