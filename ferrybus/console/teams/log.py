"""The log as members see it. What is not theirs is not there, and they cannot write it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from ferrybus.bus.events import Event, Level
from ferrybus.bus.store import PAGE, Cursor, Lease, LogStore, Mark, Query
from ferrybus.console.teams.visibility import Visibility
from ferrybus.foundation.errors import FerrybusError
from ferrybus.service.cluster.node_reports import NODES, list_nodes
from ferrybus.service.editing.former_names import CONNECTION_NAMES


class NotForTeams(FerrybusError):
    def __init__(self) -> None:
        super().__init__("This concerns the whole service, so it is closed to members of a team.")


class TeamLog(LogStore):
    def __init__(self, whole: LogStore, visibility: Visibility, connections: Collection[str]) -> None:
        self._whole, self._visibility = whole, visibility
        self._of_connections = {CONNECTION_NAMES + each for each in connections}
        self.serves_many_machines = whole.serves_many_machines

    @property
    def log_id(self) -> str:
        return self._whole.log_id

    async def last_position(self) -> int:
        return await self._whole.last_position()

    async def append(
        self,
        events: Sequence[Event],
        *,
        lease: Lease | None = None,
        cursor: Cursor | None = None,
        marks: Mapping[str, Mark | None] | None = None,
    ) -> None:
        if cursor or not all(
            [*map(self._visibility.may_write, events), *map(self._visibility.has, marks or ())]
        ):
            raise NotForTeams
        await self._whole.append(events, lease=lease, marks=marks)

    async def _read(self, query: Query) -> list[Event]:
        found, asked = list[Event](), query
        while len(found) < query.limit and (query.stream is None or self._visibility.has(query.stream)):
            page = await self._whole.read(**vars(asked))
            shown = list(filter(self._visibility.shows, page))
            found = shown + found if query.from_end else found + shown
            if len(page) < asked.limit:
                break
            asked = replace(asked, limit=min(4 * asked.limit, PAGE))
            if query.from_end:
                asked = replace(asked, before=page[0].position)
            else:
                asked = replace(asked, after=page[-1].position)
        return found[-query.limit :] if query.from_end else found[: query.limit]

    async def open_streams(
        self, prefix: str, *, after: str = "", limit: int = PAGE
    ) -> dict[str, list[Event]]:
        """Each is whole, since a part of a stream would fold into a wrong state."""
        found: dict[str, list[Event]] = {}
        while (room := limit - len(found)) and self._visibility.may_have(prefix):
            page = await self._whole.open_streams(prefix, after=after, limit=room)
            found |= {name: events for name, events in page.items() if self._visibility.has(name)}
            if len(page) < room:
                break
            after = list(page)[-1]
            if after not in found and len(parts := after.split("/")) > 2:
                after = f"{parts[0]}/{parts[1]}0"  # past all of that owner's: "0" comes next after "/"
        return found

    async def marks(self, prefix: str, *, after: str = "", limit: int | None = None) -> dict[str, Mark]:
        if prefix == NODES:  # enough to tell whether a queued run will start
            nodes = (each for each in await list_nodes(self._whole) if each.is_alive)
            return {NODES + each.name: asdict(replace(each, workers=[])) for each in nodes}
        if not self._visibility.may_have(prefix):
            return {}
        marks = await self._whole.marks(prefix, after=after)
        return dict([each for each in marks.items() if self._shows_mark(*each)][:limit])

    async def mark(self, name: str) -> Mark | None:
        mark = await self._whole.mark(name)
        return mark if mark and (name in self._of_connections or self._shows_mark(name, mark)) else None

    def _shows_mark(self, name: str, mark: Mark) -> bool:
        since = self._visibility.since(name)
        return since is not None and since <= mark.get("time", since)

    async def holders(self, prefix: str) -> dict[str, str]:
        holders = await self._whole.holders(prefix)
        return {
            name: each
            for name, each in holders.items()
            if name.startswith("node") or self._visibility.has(name)
        }

    async def acquire(self, name: str, holder: str, seconds: float) -> Lease:
        return await self._whole.acquire(name, holder, seconds)

    async def renew(self, lease: Lease, seconds: float) -> None:
        await self._whole.renew(lease, seconds)

    async def release(self, lease: Lease) -> None:
        await self._whole.release(lease)

    async def cursors(self) -> dict[str, int]:
        return {}

    async def drop_cursor(self, name: str) -> None:
        raise NotForTeams

    async def prune(self, older_than: Mapping[Level, datetime], *, up_to: int | None = None) -> int:
        raise NotForTeams

    async def find_damage(self) -> list[str]:
        raise NotForTeams

    async def close(self) -> None:
        raise NotForTeams
