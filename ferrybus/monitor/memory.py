"""What a monitor remembers, in streams of the log.

The cursor `monitor/NAME` is how far all has been mailed, so retention keeps what is still held back. While something
is, `monitor/NAME/read` is how far the monitor has looked.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any, Self

from ferrybus.bus.events import Effect, Event, Level
from ferrybus.bus.store import LogStore
from ferrybus.foundation import clock
from ferrybus.foundation.text import printable
from ferrybus.monitor import outbox
from ferrybus.monitor.causes import is_about_mail
from ferrybus.monitor.owners import OwnerNote
from ferrybus.monitor.problems import Problem
from ferrybus.monitor.repeats import Repeats

_LONG_AGO = 1.0  # 0 means never


def key_of(name: str) -> str:
    """The name of its lease and its cursor, and what owns its mail."""
    return f"monitor/{name}"


def read_mark(name: str) -> str:
    return f"{key_of(name)}/read"


@dataclass
class Notes:
    mailed_at: float = 0
    template_error: str | None = None  # in the last mail
    repeats: Repeats = field(default_factory=Repeats)
    owners: dict[str, OwnerNote] = field(default_factory=dict)  # of transfers in trouble, by address
    # The rest is for an outside source.
    source: str | None = None
    look_back_to: str | None = None
    place: Any = None  # the source's own memory, unless it is large
    stored_place: dict[str, str] | None = None  # then its `id` and `sha256` in the content store
    placed_at: float = 0
    held: list[dict[str, Any]] = field(default_factory=list)  # batches of events, in the content store
    error: str | None = None
    error_is_mailed: bool = False
    error_mailed_at: float = 0

    @property
    def stored_ids(self) -> list[str]:
        return [each["id"] for each in (self.stored_place, *self.held) if each]


@dataclass
class Memory:
    name: str
    notes: Notes = field(default_factory=Notes)
    problems: dict[tuple[str, str], Problem] = field(default_factory=dict)  # by kind and id
    _on_record: dict[str, Any] = field(default_factory=dict)  # by stream

    @classmethod
    async def load(cls, log: LogStore, name: str) -> Self:
        memory, now = cls(name), clock.now().timestamp()
        async for stream, (event, *_) in log.all_open_streams(f"{key_of(name)}/"):
            # A clock that has been set back must not silence the monitor.
            data = dict(event.data)
            for key in ("mailed_at", "clean_since"):
                if (data.get(key) or 0) > now + clock.TOLERANCE.total_seconds():
                    data[key] = _LONG_AGO
            if stream.endswith("/notes") and "kind" not in data:
                repeats = Repeats(**data.pop("repeats", {}))
                owners = {owner: OwnerNote(*each) for owner, each in data.pop("owners", {}).items()}
                memory.notes = Notes(**data, repeats=repeats, owners=owners)
            else:
                memory.problems[data["kind"], data["id"]] = Problem(**data)
        memory._on_record = {stream: data for stream, _, data in memory._snapshots()}
        return memory

    @property
    def counting(self) -> list[str]:
        """The transfers, sources and the like whose repeats wait for a reminder."""
        parts = [each.name for each in self.problems.values() if each.holds_events]
        return list(dict.fromkeys(parts + self.notes.repeats.sources))

    def changes(self) -> list[Event]:
        """The events that put it on record. None if it is as it was loaded."""
        events, gone = [], dict(self._on_record)
        for stream, about, data in self._snapshots():
            if gone.pop(stream, None) != data:
                events.append(self.event("monitor.noted", f"noted {about}", data=data, stream=stream))
        for stream, data in gone.items():
            message = f"forgot the trouble of {data['kind']} {data['name']}"
            events.append(self.event("monitor.forgot", message, stream=stream, effect="close"))
        return events

    def event(
        self, type: str, message: str, level: Level = "info", *, effect: Effect = "snapshot", **fields: Any
    ) -> Event:
        message, headers = printable(f"monitor {self.name}: {message}"), {"monitor": self.name}
        effect = effect if "stream" in fields else "add"
        return Event(type=type, message=message, level=level, headers=headers, effect=effect, **fields)

    def _snapshots(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        yield f"{key_of(self.name)}/notes", "how far it has come", asdict(self.notes)
        for each in self.problems.values():
            about = f"the state of {each.kind} {each.name}"
            yield f"{key_of(self.name)}/{each.kind}/{each.id}", about, asdict(each)


@dataclass(frozen=True)
class MonitorStatus:
    monitor: str
    state: str  # new, current, behind or failing
    last_mail: datetime | None  # when the server took it
    unread_since: datetime | None  # the time of the first event that it has yet to look at
    counting: list[str]  # the transfers and the like whose repeats wait for a reminder
    error: str | None


async def standing(log: LogStore, name: str) -> MonitorStatus:
    memory, cursors = await Memory.load(log, name), await log.cursors()
    notes, position = memory.notes, cursors.get(key_of(name))
    unread = [] if position is None else await log.read(after=max(position, cursors.get(read_mark(name), 0)))
    since = next((event.time for event in unread if not is_about_mail(event)), None)
    error = notes.error or notes.template_error
    has_run = position is not None or notes.source is not None
    return MonitorStatus(
        name,
        "failing" if error else "behind" if since else "current" if has_run else "new",
        await outbox.last_sent(log, key_of(name)) if notes.mailed_at else None,
        since,
        memory.counting,
        error,
    )
