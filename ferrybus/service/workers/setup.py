"""What the core and a new parent tell each other."""

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from ferrybus.service.config_files import ConfigFiles


@dataclass(frozen=True)
class Setup:
    files: ConfigFiles
    """A version to load as it was read. With no contents, the parent reads the disk and checks what it finds."""
    without: Collection[str] = ()  # roles, for that check
    only: Collection[str] | None = None  # the routines to get ready for; None for all
    import_path: Sequence[str] = field(default_factory=lambda: list(sys.path))


@dataclass(frozen=True)
class Answer:
    files: ConfigFiles
    mistakes: Sequence[str] = ()
