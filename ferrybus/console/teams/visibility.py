"""Whose is what: the one rule by which the configuration, the log and the view are narrowed."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

from ferrybus.bus.event_types import EXTERNAL_TYPE
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.bus.wire import CLIENT_TYPE, FORWARDED_TYPE
from ferrybus.config.model import Config
from ferrybus.foundation.clock import timestamp
from ferrybus.routines.names import Identity, identities
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.pauses import CONNECTION_PAUSES

TEAM_HEADER = "team"  # says whose a client's event is
_DOWNLOADED = "content.downloaded"  # it names its transfer in `data`

# The streams, marks and leases that are called KIND/NAME or KIND/ID. Those of any other kind are no team's.
_BY_ID = frozenset({"transfer", "deadline", "reply"})
_BY_NAME = frozenset(
    {"routine", "pause", "paused", "cancel", "unplaced", "outcome", "schedule", "name", "totals"}
)


def routines_of(config: Config, teams: Collection[str]) -> list[str]:
    """With the transfers. A routine can run its transfers and shows their messages, so they must all be included."""
    groups = {group for team in teams if team in config.teams for group in config.teams[team].groups}
    transfers = [name for name, each in config.transfers.items() if each.settings.group in groups]
    routines = [name for name, each in config.routines.items() if each.settings.group in groups]
    return transfers + [name for name in routines if config.transfers_of(name).issubset(transfers)]


@dataclass(frozen=True)
class Visibility:
    """Each name and id comes with the time from which it counts. That is empty unless something else had it before."""

    teams: frozenset[str]  # without those that are no longer configured
    names: Mapping[str, str]  # of transfers and routines, with their former names
    ids: Mapping[str, str]  # of transfers
    connections: frozenset[str] = frozenset()  # that their transfers use, and whose pauses they see
    shared: frozenset[str] = frozenset()  # those of them that others use too, so that they cannot pause them

    @classmethod
    async def of(cls, teams: Collection[str], config: Config, log: LogStore) -> Self:
        known = await identities(log)
        names, ids = set[str](), set[str]()
        for name in routines_of(config, teams):
            own = [name, *_former_names(name, config, known)]
            names.update(own)
            if transfer := config.transfers.get(name):
                ids.update([transfer.id], (known[each].id for each in own[1:] if each in known))
                # An id is its first name, and a decision on a file is recorded under it.
                if transfer.id not in known and transfer.id not in config.routines:
                    names.add(transfer.id)
        ids -= {each.id for name, each in config.transfers.items() if name not in names}

        def dated(keys: set[str]) -> dict[str, str]:
            return {each: known[each].since if each in known else "" for each in keys}

        own_transfers = names & config.transfers.keys()
        used = frozenset(each for name in own_transfers for each in _connections_of(config, name))
        by_others = {
            each for name in config.routines.keys() - names for each in _connections_of(config, name)
        }
        known_teams = frozenset(teams).intersection(config.teams)
        return cls(known_teams, dated(names), dated(ids), used - {""}, used & by_others)

    def covers(self, other: "Visibility") -> bool:
        return other.teams <= self.teams and other.names.items() <= self.names.items()

    def since(self, key: str) -> str | None:
        """For the name of a stream, a mark or a lease. None if it is not theirs."""
        kind, _, rest = key.partition("/")
        name = rest.partition("/")[0]
        if f"{kind}/" == CONNECTION_PAUSES:
            return "" if name in self.connections else None
        if kind in _BY_ID:
            return self.ids.get(split_id(name)[0])
        return self.names.get(name) if kind in _BY_NAME else None

    def has(self, key: str) -> bool:
        return self.since(key) is not None

    def may_have(self, prefix: str) -> bool:
        kind, _, rest = prefix.partition("/")
        return (
            self.has(prefix)
            if "/" in rest
            else not prefix or kind in _BY_ID | _BY_NAME | {CONNECTION_PAUSES[:-1]}
        )

    def shows(self, event: Event) -> bool:
        if event.type == CLIENT_TYPE:  # its other headers are whatever its sender chose
            return event.headers.get(TEAM_HEADER) in self.teams
        if event.type in (FORWARDED_TYPE, EXTERNAL_TYPE):
            return False
        if event.stream:
            starts = [self.since(event.stream)]
        else:
            about = event.data if event.type == _DOWNLOADED else event.headers
            starts = [self.names.get(about[key]) for key in ("transfer", "routine") if key in about]
        return bool(starts) and all(
            each is not None and (not each or each <= timestamp(event.time)) for each in starts
        )

    def may_write(self, event: Event) -> bool:
        is_shared = (event.stream or "").startswith(CONNECTION_PAUSES) and event.headers[
            "connection"
        ] in self.shared
        return self.shows(event) and not is_shared

    @property
    def as_filter(self) -> str:
        """For the index. It also takes some events that are not shown."""
        headers = {"transfer": {*self.names, *self.ids}, "routine": self.names, TEAM_HEADER: self.teams}
        headers["connection"] = self.connections
        tests = [
            f"""Headers["{header}"] In ("{'", "'.join(sorted(names))}")"""
            for header, names in headers.items()
            if names
        ]
        return " Or ".join([*tests, f'Type = "{_DOWNLOADED}"'])


def _connections_of(config: Config, name: str) -> set[str]:
    if transfer := config.transfers.get(name):
        return {each.name for each in transfer.endpoints}
    nodes = config.routines[name].nodes.values()
    references = (each for node in nodes for task in node.instances.values() for each in task.references())
    own = {each for node in nodes for each in (*node.instances, node.settings.connection or "")}
    return own | {each.name for each in references if each.section == "connections"}


def _former_names(name: str, config: Config, known: Mapping[str, Identity]) -> list[str]:
    """Without those that something else has taken since."""
    formerly = known[name].formerly if name in known else ()
    return [
        each
        for each in formerly
        if each not in config.routines and each in known and known[each].successor == name
    ]
