"""The console as members see it: each of its parts holds only their transfers and routines."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NoReturn, TypeVar

from ferrybus.bus.search import Search, Within
from ferrybus.bus.store import Mark
from ferrybus.config.files import ConfigFiles
from ferrybus.config.model import Config
from ferrybus.console.concerns import Concerns, ConcernSource
from ferrybus.console.context import Console, NotFound
from ferrybus.console.teams.log import NotForTeams, TeamLog
from ferrybus.console.teams.visibility import Visibility
from ferrybus.console.view import Progress, ViewSource
from ferrybus.foundation.clock import timestamp
from ferrybus.log_addins.transfer_view.finding import find_file
from ferrybus.log_addins.transfer_view.narrowing import narrow
from ferrybus.log_addins.transfer_view.reading import View
from ferrybus.service.accounts.teams import Teams
from ferrybus.service.housekeeping.statistics import Period, Unit, read_statistics
from ferrybus.transfer.definition import split_id

T = TypeVar("T")


@dataclass(frozen=True)
class _TeamConfig(Config):
    whole: Config = field(kw_only=True, repr=False)

    def __post_init__(self) -> None:
        """It names no files."""

    def unattended(self, roles: Collection[str]) -> set[str]:
        """A transfer that a hidden routine starts still runs only at that routine's times."""
        started = self.whole.unattended(roles)
        return self.routines.keys() & started.union(*map(self.whole.transfers_of, started))


def _narrowed_config(whole: Config, visibility: Visibility) -> Config:
    """It is built up from nothing, so a new section is left out until it is added here."""

    def own(named: Collection[str]) -> list[str]:
        return [name for name in named if name in visibility.names]

    transfers = {name: whole.transfers[name] for name in own(whole.transfers)}
    used = {end.name for each in transfers.values() for end in each.endpoints}
    return _TeamConfig(
        files=(),
        home=whole.home,
        connections={name: each for name, each in whole.connections.items() if name in used},
        transfers=transfers,
        addins={},
        inputs={},
        routines={name: whole.routines[name] for name in own(whole.routines)},
        expectations={name: whole.expectations[name] for name in own(whole.expectations)},
        as_read=ConfigFiles(whole.as_read.main),
        written_console=whole.written_console,
        teams={name: whole.teams[name] for name in visibility.teams},
        whole=whole,
    )


@dataclass(frozen=True)
class _TeamView:
    _whole: ViewSource
    _visibility: Visibility

    async def ask(self, question: Callable[[View], T], unbuilt: T) -> tuple[T, Progress]:
        return await self._whole.ask(lambda view: question(narrow(view, self._visibility.names)), unbuilt)


@dataclass(frozen=True)
class _TeamConcerns:
    _whole: ConcernSource
    _visibility: Visibility

    async def recent(self, *, wait: bool = False) -> Concerns:
        found, complete = await self._whole.recent(wait=wait)
        return Concerns(
            [each for each in found if split_id(each.transfer)[0] in self._visibility.ids], complete
        )


def _closed(console: Console) -> NoReturn:
    raise NotForTeams


@dataclass(frozen=True, kw_only=True)
class NarrowedConsole(Console):
    _whole: Console
    visibility: Visibility = field()

    editor = event_index = kept_view = known_concerns = property(_closed)

    @property
    def concerns(self) -> ConcernSource:
        return _TeamConcerns(self._whole.concerns, self.visibility)

    @property
    def view(self) -> ViewSource:
        return _TeamView(self._whole.view, self.visibility)

    @cached_property
    def _within(self) -> Within:
        return Within.of(self.visibility.shows, self.visibility.as_filter)

    def search(self, filter: str) -> Search:
        return Search(self._whole.log, filter, self._whole.event_index, self._within)

    async def receipt(self, file_id: str) -> bytes:
        file, _ = await self.view.ask(lambda view: find_file(view, file_id), None)
        if file is None:
            raise NotFound("There is no file with that id.")
        return await self._whole.receipt(file_id)

    async def totals(self) -> dict[str, Mark]:
        return {
            name: each for name, each in (await self._whole.totals()).items() if name in self.config.routines
        }

    async def statistics(self, unit: Unit, since: datetime) -> list[Period]:
        sums: dict[datetime, Period] = {}
        log, names = self._whole.log, self.visibility.names
        counted = await asyncio.gather(
            *(read_statistics(log, unit, transfer=each, since=since) for each in names)
        )
        for taken, periods in zip(names.values(), counted, strict=True):
            for each in periods:
                if timestamp(each.start) >= taken:
                    _, files, size, failures = sums.get(each.start, (each.start, 0, 0, 0))
                    sums[each.start] = Period(
                        each.start, files + each.files, size + each.bytes, failures + each.failures
                    )
        return sorted(sums.values())


class TeamConsoles:
    """Keeps one for each set of teams, until the configuration changes."""

    def __init__(self, whole: Console) -> None:
        self._whole, self._config = whole, whole.config
        self._made: dict[tuple[str, ...], Console] = {}

    async def of(self, teams: Teams) -> Console:
        """The whole console for None."""
        whole, config = self._whole, self._whole.config
        if teams is None:
            return whole
        if config is not self._config:
            self._config, self._made = config, {}
        made, key = self._made, tuple(teams)
        if key not in made:
            visibility = await Visibility.of(teams, config, whole.log)
            own = _narrowed_config(config, visibility)
            storage = replace(whole.storage, log=TeamLog(whole.log, visibility, own.connections))
            made[key] = NarrowedConsole(
                storage, lambda: own, whole.node, whole.tail, _whole=whole, visibility=visibility
            )
        return made[key]
