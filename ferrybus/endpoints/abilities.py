"""What only some endpoints can do. A connection uses each ability that its endpoint has."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable


@runtime_checkable
class Striping(Protocol):
    """An endpoint that is faster with a large file if the bytes may land out of order."""

    gap_span: int
    """A write that was cut short may have gaps within this many bytes of its end. `resume` writes over them."""

    async def write_striped(self, path: str, chunks: AsyncIterator[bytes]) -> int | None:
        """As `write` without replacing."""


@runtime_checkable
class ReadingAhead(Protocol):
    """An endpoint that asks for bytes long before they are wanted."""

    read_ahead: int | None
    """The most bytes that it may have asked for, in all its files. None leaves that to the endpoint."""


@runtime_checkable
class RemovingRevisions(Protocol):
    """An endpoint that can check and remove in one step."""

    async def remove_revision(self, path: str, revision: str) -> None:
        """As `remove`, but raises Replaced if the file has another revision."""


@runtime_checkable
class TakingTurns(Protocol):
    """An endpoint that writes fewer files at once than it has in flight."""

    def turn_to_write(self, size: int) -> AbstractAsyncContextManager[None]:
        """Waits until a write of this size would begin at once."""
