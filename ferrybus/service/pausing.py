"""Pausing and resuming a routine, a transfer, a connection or a group, whether by command, API or button."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from pydantic import TypeAdapter

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.config.files import texts_in
from ferrybus.config.model import Config
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.endpoints.closures import Closure, longest
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError, suggest
from ferrybus.foundation.settings import Duration
from ferrybus.routines import controls
from ferrybus.routines.controls import Kind
from ferrybus.routines.schedules import notation
from ferrybus.routines.schedules.times import instant_of, local
from ferrybus.service.storage.renames import likeness
from ferrybus.transfer.pauses import as_closure, paused_connections

Sought = Literal["routine", "connection", "group"]
_CALLED = {
    None: "transfer, routine, connection or group",
    "routine": "transfer or routine",
    "connection": "connection",
    "group": "group",
}
_LONGEST = timedelta(days=3660)
# The settings by which a renamed connection is recognised. Its login may change meanwhile.
_SERVER_KEYS = ("host", "url", "account", "container", "bucket", "namespace", "queue", "topic", "to")


class UnknownName(UsageError):
    pass


class Target(NamedTuple):
    kind: Kind
    names: Sequence[str]
    group: str = ""  # of which they are the members
    about: Mapping[str, Mapping[str, Any]] = {}  # what their pauses record of connections


@dataclass(frozen=True)
class Pausable:
    """The names of a configuration."""

    routines: Mapping[str, object]  # with the transfers, and each with its `group`
    connections: Mapping[str, Any]  # as written
    groups: Mapping[str, Any]  # of connections, as written
    content: str | None

    @classmethod
    def of(cls, config: Config) -> Self:
        routines = {name: each.settings.group for name, each in config.routines.items()}
        routines |= {name: each.settings.group for name, each in config.transfers.items()}
        connections = dict.fromkeys(config.connections) | dict(config.written.get("connections", {}))
        content = config.home.content
        return cls(routines, connections, config.written.get("groups", {}), content.name if content else None)

    @classmethod
    def as_written(cls, written: Mapping[str, Any], content: str | None) -> Self:
        """A mistake in the configuration must not keep anyone from pausing."""
        named = {**written["routines"], **written["transfers"]}
        routines = {
            name: each.get("group") if isinstance(each, dict) else None for name, each in named.items()
        }
        return cls(routines, written["connections"], written["groups"], content)

    def find(self, name: str, sought: Sought | None = None) -> Target:
        """Unless one kind is `sought`, a transfer's or routine's name comes first, and then a connection's."""
        if name.startswith(PREFIX) and sought in (None, "routine"):
            raise UsageError(
                "housekeeping cannot be paused. Change its schedule or its ages in the section 'housekeeping'."
            )
        found = self._targets(sought)
        if name not in found:
            shown = name[:200]
            raise UnknownName(f"there is no {_CALLED[sought]} '{shown}'. {suggest(shown, found)}")
        if (target := found[name]).kind == "routine":
            return target
        if self.content in target.names:
            raise UsageError(
                f"'{self.content}' holds the stored content of all transfers, so it cannot be paused."
            )
        return target._replace(about={each: self._about(each) for each in target.names})

    def _about(self, connection: str) -> dict[str, Any]:
        """`beside` stands for the other connections to that server, which are not this one under a new name."""
        server = self._servers.get(connection, "")
        return {
            "server": server,
            "beside": [likeness(each) for each in self._at(server) if each != connection],
        }

    def _at(self, server: str) -> list[str]:
        return [name for name, each in self._servers.items() if each == server and name != self.content]

    @cached_property
    def _servers(self) -> dict[str, str]:
        return {name: _server_of(each) for name, each in self.connections.items() if isinstance(each, dict)}

    def heirs(self, kind: Kind, pauses: Sequence[Event]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Who else those pauses are meant for, each with the data of its own."""
        pauses = sorted(
            (each for each in pauses if "since" in each.data), key=lambda each: each.data["since"]
        )
        latest = {each.data.get("group"): each for each in pauses}
        for group in self.all_groups if any(latest) else ():
            if group.kind == kind and (pause := latest.get(group.group)) and not as_closure(pause).is_over:
                data = {key: each for key, each in pause.data.items() if key != "formerly"}
                for name in group.names:
                    if kind == "routine" or name != self.content:
                        yield name, data | (self._about(name) if kind == "connection" else {})
        for pause in pauses if kind == "connection" else ():
            if (old := as_closure(pause)).connection not in self.connections and not old.is_over:
                for name in self._at(pause.data["server"]):
                    if likeness(name) not in pause.data["beside"]:
                        yield name, {"formerly": old.connection, **pause.data}

    @property
    def all_groups(self) -> list[Target]:
        found = (*self._targets("connection").values(), *self._targets("group").values())
        return list({(each.group, each.kind): each for each in found if each.group}.values())

    def _targets(self, sought: Sought | None) -> dict[str, Target]:
        routines = {name: Target("routine", [name]) for name in self.routines}
        connections = {name: Target("connection", [name]) for name in self.connections}
        of_connections = {
            name: Target("connection", _members(each), name) for name, each in self.groups.items()
        }
        members: dict[str, list[str]] = {}
        for name, group in self.routines.items():
            if group and not name.startswith(PREFIX):
                members.setdefault(str(group), []).append(name)
        of_routines = {group: Target("routine", names, group) for group, names in members.items()}
        return {
            None: of_routines | of_connections | connections | routines,
            "routine": routines,
            "connection": of_connections | connections,
            "group": of_connections | of_routines,
        }[sought]


def _members(group: Any) -> list[str]:
    return [str(each) for _, each in texts_in(group.get("members") if isinstance(group, dict) else group)]


def _server_of(written: Mapping[str, Any]) -> str:
    keys = [key for key in _SERVER_KEYS if key in written] or ["path"]
    return likeness([written.get(key) for key in ("type", *keys)])


async def pause(
    log: LogStore, target: Target, by: str, reason: str = "", until: str | None = None
) -> list[Event]:
    """`until` is as a person has typed it."""
    end = None if until is None else read_until(until)
    return await controls.pause_all(
        log, target.kind, target.names, by, reason, end, target.group, target.about
    )


async def resume(log: LogStore, target: Target, by: str) -> list[Event]:
    """A group's pause ends for those who got it, and their own pauses stay. A member's name ends all of its."""
    if target.group:
        return await controls.resume_all(log, target.kind, by, group=target.group)
    return await controls.resume_all(log, target.kind, by, name=target.names[0])


async def pass_on_pauses(config: Config, log: LogStore) -> None:
    """Before a configuration is used: a group's new members and a renamed connection get their pauses."""
    if events := await _owed_pauses(config, log):
        await log.append(events)


async def _owed_pauses(config: Config, log: LogStore) -> list[Event]:
    owed: list[Event] = []
    for kind in controls.KINDS:
        if pauses := await controls.open_pauses(log, kind=kind):
            given = {(each.headers[kind], each.data.get("since")) for each in pauses}
            for name, data in Pausable.of(config).heirs(kind, pauses):
                if (name, data["since"]) not in given:
                    owed += await controls.pass_on(log, kind, name, data)
    return list({each.stream: each for each in owed}.values())


async def pauses_to_keep(config: Config, log: LogStore) -> dict[str, Closure]:
    """Those of connections, for a command that writes nothing and may have a configuration that is not in use yet."""
    paused = await paused_connections(log)
    owed = (as_closure(each) for each in await _owed_pauses(config, log) if "connection" in each.headers)
    return {each.connection: each for each in owed} | paused


def read_until(text: str) -> datetime:
    """A time without an offset is in this machine's zone."""
    now, shown = clock.now(), text[:100]
    try:
        moment = _moment(text.strip(), now)
    except (ValueError, OverflowError):
        raise UsageError(
            f"until: '{shown}' is no time. Write one like 2h, 18:30, '2027-03-28 06:30' or 2027-03-28T06:30+02:00."
        ) from None
    if not now < moment < now + _LONGEST:
        raise UsageError(f"until: '{shown}' must be in the future, and within ten years.")
    return moment


def _moment(text: str, now: datetime) -> datetime:
    if re.match(r"\d{4}-", text):
        return datetime.fromisoformat(text.upper()).astimezone(UTC)
    if re.fullmatch(r"(?i)\d\d?[:.]\d\d(:\d\d)? ?([ap]m)?|\d\d? ?[ap]m", text):
        seconds, today = notation.time_of_day(text.lower()), now.astimezone().date()
        times = (local(instant_of(today + timedelta(days=each), seconds, None), None) for each in (0, 1))
        return next(each for each in times if each > now)
    return now + timedelta(seconds=TypeAdapter[float](Duration).validate_python(text))


async def closures_in_force(config: Config, log: LogStore) -> dict[str, Closure]:
    paused = await paused_connections(log)
    windows = {name: each.closed_times() for name, each in config.connections.items() if each.closed_times}
    found = {name: longest([paused.get(name), windows.get(name)]) for name in {*paused, *windows}}
    return {name: each for name, each in found.items() if each}
