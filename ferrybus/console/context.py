"""What every route works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any

from fastapi import Depends, Request

from ferrybus.audit.receipts import make_receipt
from ferrybus.bus.events import Event, Level
from ferrybus.bus.search import Search
from ferrybus.bus.store import LogStore, Mark
from ferrybus.bus.tail import Tail
from ferrybus.config.model import Config
from ferrybus.console.concerns import ConcernSource, KnownConcerns
from ferrybus.console.event_index import EventIndex
from ferrybus.console.right_of_way import RightOfWay
from ferrybus.console.systems import Landscapes
from ferrybus.console.teams.visibility import Visibility
from ferrybus.console.timetable import Timetable
from ferrybus.console.totals import totals
from ferrybus.console.view import ConsoleView, ViewSource
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import printable
from ferrybus.service.editing.editor import Editor
from ferrybus.service.housekeeping.statistics import Period, Unit, read_statistics
from ferrybus.transfer.context import Storage


class NotFound(UsageError):
    pass


@dataclass(frozen=True)
class Console:
    """It keeps nothing that another node would need: that is in the log. Its caches can all be worked out again."""

    storage: Storage  # with a connection of its own, so that a slow search cannot hold up the scheduler
    in_force: Callable[[], Config]
    node: str
    tail: Tail
    reload: Callable[[], None] = lambda: None  # has the service read its files now
    right_of_way: RightOfWay = field(default_factory=RightOfWay)
    landscapes: Landscapes = field(default_factory=Landscapes)
    timetable: Timetable = field(default_factory=Timetable)
    visibility: Visibility | None = None  # set if all its parts are narrowed to some teams

    @property
    def log(self) -> LogStore:
        return self.storage.log

    @property
    def config(self) -> Config:
        return self.in_force()

    @cached_property
    def editor(self) -> Editor:
        return Editor(self.storage, self.in_force)

    @cached_property
    def event_index(self) -> EventIndex:
        return EventIndex(self.log, self.config.state, self.right_of_way)

    @cached_property
    def known_concerns(self) -> KnownConcerns:
        return KnownConcerns(self.log, self.right_of_way)

    @cached_property
    def kept_view(self) -> ConsoleView:
        return ConsoleView(self.log, self.in_force, self.right_of_way)

    @property
    def concerns(self) -> ConcernSource:
        return self.known_concerns

    @property
    def view(self) -> ViewSource:
        return self.kept_view

    def search(self, filter: str) -> Search:
        return Search(self.log, filter, self.event_index)

    async def totals(self) -> dict[str, Mark]:
        return await totals(self.log)

    async def statistics(self, unit: Unit, since: datetime) -> list[Period]:
        return await read_statistics(self.log, unit, since=since)

    async def receipt(self, file_id: str) -> bytes:
        return await make_receipt(self.log, self.config.state, file_id)

    async def record(
        self, by: str, type: str, message: str, data: Mapping[str, Any] | None = None, level: Level = "info"
    ) -> None:
        """For an action whose own event does not name who did it."""
        event = Event(type=type, message=printable(message), level=level, data={**(data or {}), "by": by})
        await self.log.append([event])


async def whole_console(request: Request) -> Console:
    console: Console = request.app.state.console
    return console


async def callers_console(request: Request) -> Console:
    console: Console = request.state.console
    return console


TheConsole = Annotated[Console, Depends(whole_console)]
"""A route that takes this is closed to the members of teams."""
TeamConsole = Annotated[Console, Depends(callers_console)]
"""A route that takes this instead is open to them, and for them it holds only their transfers and routines."""
