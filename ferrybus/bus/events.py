"""What the log holds."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from ferrybus.bus.event_types import FileEvent
from ferrybus.foundation import clock
from ferrybus.foundation.randomness import random_hex

Level = Literal["info", "warning", "error"]

Effect = Literal["add", "snapshot", "close"]
"""What an event does to its stream. `add` opens it if need be. A `snapshot` holds all that still matters,
so readers of the open stream start there. `close` ends it."""


def new_event_id() -> str:
    """Starts with the time, so that the index of ids grows at one end."""
    return f"{time.time_ns() // 1_000_000:012x}{random_hex()[:20]}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """One thing that happened, as the log holds it."""

    type: str  # noun.verb
    message: str
    level: Level = "info"
    source: str = "ferrybus"
    headers: Mapping[str, str] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    stream: str | None = None
    effect: Effect = "add"
    id: str = field(default_factory=new_event_id)
    time: datetime = field(default_factory=lambda: clock.now())
    position: int = 0  # given by the store

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        """For what `as_json` gave. Anything from outside goes through `wire` instead."""
        return cls(**{**fields, "time": datetime.fromisoformat(fields["time"])})

    def as_json(self) -> dict[str, Any]:
        return {
            "position": self.position,
            "id": self.id,
            "time": clock.timestamp(self.time),
            "type": self.type,
            "level": self.level,
            "source": self.source,
            "message": self.message,
            "headers": self.headers,
            "data": self.data,
            "stream": self.stream,
        }


# Events about a file's stored copy that lie outside its stream, each with the key of the file's id in `data`.
COPY_USES = {FileEvent.REPLAYED: "of", "content.downloaded": "file"}
