"""Staying logged in between runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

ANSWER_WITHIN = 3.0
"""Seconds in which a connection that was idle must show that it lives. A firewall may drop one without a word."""


@runtime_checkable
class Resting(Protocol):
    """An endpoint whose login can wait for the next run."""

    @property
    def is_resting(self) -> bool:
        """True from `rest` until it is used again."""

    @property
    def keep_open(self) -> float:
        """For how many seconds it may be idle."""

    @property
    def other_login_files(self) -> Sequence[Path]:
        """Files that a login reads, beyond those that the settings name."""

    async def rest(self) -> bool:
        """Keep at most one login, and say whether there is one. It is tested before its next use."""
