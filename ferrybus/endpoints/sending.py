"""The contract of a destination without folders, such as a queue, an API or a mail address.

Each file is handed over in one act, which cannot be looked at or taken back afterwards.
"""

import asyncio
from abc import abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, ClassVar, Literal

from ferrybus.endpoints.base import Endpoint, FolderEndpoint
from ferrybus.endpoints.closures import until_text
from ferrybus.endpoints.errors import TryLater
from ferrybus.foundation import clock
from ferrybus.foundation.errors import SettingError
from ferrybus.foundation.macros import MacroValues

_LONGEST_SLEEP = 10  # a longer wait is left to the run, which can be stopped meanwhile


@dataclass(frozen=True)
class Outgoing:
    """One file to hand over. Every try gets the same."""

    id: str
    """By which the receiver can drop a repeat."""
    name: str
    size: int
    sha256: str
    chunks: Callable[[], AsyncGenerator[bytes, None]]
    """Each call reads it from the start, from this machine's own copy. Let its exceptions pass."""
    fields: Mapping[str, str] = field(default_factory=dict)
    """What `fill` returned, and a queue's `properties`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """With `session` and `metadata`, what the file had if it came from a queue."""
    session: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """What the receiver said on taking a file. It goes in the log, so it is short and holds no secret."""

    summary: str
    """One line, such as `201 Created`."""
    details: Mapping[str, Any] = field(default_factory=dict)


class SendingEndpoint(Endpoint):
    """Methods are called concurrently, connect when needed, and raise the classes of `ferrybus.endpoints.errors`."""

    called: ClassVar[str] = "a receiver of messages"
    """Completes "this is ...", in a message about a setting that needs folders."""

    unit: ClassVar[str] = "file"
    """What `check` calls each thing that is sent."""

    repeat_setting: ClassVar[str] = ""
    """The key that gives `repeat_window`, if there is one."""

    @property
    def largest_body(self) -> int | None:
        """Bytes. A larger file is refused before it is read."""
        return None

    @property
    def repeat_window(self) -> float:
        """Seconds within which the receiver drops a second file with the same id. 0 if it does not."""
        return 0

    @cached_property
    def notes(self) -> dict[str, Any]:
        """What it is to know again in the transfer's next run, as JSON. A crash may lose that."""
        return {}

    @property
    def pause_left(self) -> float:
        """Seconds for which the other side still wants to be left alone."""
        began, seconds = self.notes.get("pause", (0, 0))
        passed = clock.now().timestamp() - began
        return float(seconds - passed) if 0 <= passed < seconds else 0

    def note_pause(self, seconds: float) -> None:
        if seconds > self.pause_left:
            self.notes["pause"] = [clock.now().timestamp(), seconds]

    async def wait_as_asked(self) -> None:
        waited_for = None
        while (seconds := self.pause_left) and self.notes["pause"] != waited_for:
            if seconds > _LONGEST_SLEEP:
                until = datetime.fromtimestamp(round(sum(self.notes["pause"])), UTC).astimezone()
                busy = TryLater(f"the server has asked to be left alone{until_text(until)}.")
                busy.retry_after = int(seconds)
                raise busy
            waited_for = self.notes["pause"]
            await asyncio.sleep(seconds)

    def check_use(self, use: Literal["source", "destination"]) -> None:
        """Raise SettingError if it cannot be that, as a topic without a subscription cannot be a source."""
        if use == "source" and self.as_source() is None:
            raise SettingError("type", f"this is {self.called}, which can only be a destination.")

    def as_source(self) -> FolderEndpoint | None:
        """What can be fetched from it, seen as a folder that is only read. It must set `atomic_write`."""
        return None

    @classmethod
    def source_path(cls, settings: Any) -> str:
        """The folder that `as_source` is listed at. With macros, it is another at another time."""
        return "."

    def fill(self, macros: MacroValues) -> Mapping[str, str]:
        """Expand the macros in its settings for one file. The result is logged, and comes back as `fields`."""
        return {}

    def turn_to_send(self) -> AbstractAsyncContextManager[None]:
        """Wait and log in here, not in `submit`: a crash leaves no doubt about a file that has not had its turn."""
        return nullcontext()

    @abstractmethod
    async def submit(self, outgoing: Outgoing) -> Answer | None:
        """Return once the receiver has taken it. Never hand it over twice.

        Passing means that it may have been taken. Every other error says that it was not: Unreachable and TryLater
        are tried again, and Rejected blames the file.
        """

    @abstractmethod
    async def probe_sending(self) -> None:
        """Log in and see, as far as can be told without sending anything, that `submit` would be allowed."""
