"""Reading the sections `connections`, `groups` and `transfers`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from ferrybus.bus.sqlite.file import LOCKS_FOLDER
from ferrybus.config.checks.replies import check_replies
from ferrybus.config.checks.steps import misfits_along, misfits_in, misfits_of
from ferrybus.config.checks.values import unknown_values
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.layers.items import LIKE
from ferrybus.config.model import (
    RouteConfig,
    TransferConfig,
)
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.limits import ClosedReader, Rate
from ferrybus.config.sections.reader import SectionReader, misspelling
from ferrybus.config.sections.steps import Sides, StepReader
from ferrybus.endpoints import ENDPOINTS, QueueEndpoint, SendingEndpoint
from ferrybus.endpoints.mail.destination import MailSettings
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.connection_data import ConnectionData, DataError, fill
from ferrybus.foundation.errors import Problem, suggest
from ferrybus.foundation.macros import as_text, check_macros
from ferrybus.foundation.plugins import PluginError
from ferrybus.foundation.secrets import CONNECTION
from ferrybus.foundation.settings import FolderPattern, LocalPath, OneOrMany, Settings
from ferrybus.foundation.validation import S, keys_of, validate
from ferrybus.foundation.yaml_file import Section
from ferrybus.processing_steps.conditions import Condition
from ferrybus.routines.schedules.closed_times import ClosedSettings
from ferrybus.transfer.replies.settings import ASKERS, Asker, ReplySettings
from ferrybus.transfer.routes import MEMBERS_AT_ONCE, Route, RouteSettings
from ferrybus.transfer.settings import (
    QUEUE_KEYS,
    DestinationSettings,
    SourceSettings,
    TransferSettings,
)

_TRANSFER_PARTS = frozenset({"source", "steps", "destination", "routes", "schedule", "expect", "needs"})
_ROUTE_PARTS = frozenset({"when", "steps", "destination"})

# The keys of each side that mean something where there are no folders.
_RECEIVER_KEYS = {"source": {"after", "if_none", "poll_every"}, "destination": {"name"}}


class ConnectionSettings(Settings):
    path: Annotated[FolderPattern, AfterValidator(lambda text: check_macros(text, frozenset()))] | None = None
    """The folder at which the paths of transfers that use this connection start."""
    data: dict[str, Any] | None = None
    """Values of your own, for `{CP:xpath}` to read."""
    data_file: LocalPath | None = None
    """An XML file, in place of `data`."""
    closed: OneOrMany[ClosedSettings] | None = None
    """Times at which nothing logs in to it, and files wait."""
    bandwidth: Rate | None = None
    """Bytes a second, such as `5MB` or `40Mbit`, for all its transfers on one machine and both directions together."""


class TransferReader(SectionReader):
    def __init__(
        self,
        folder: Path,
        state: Path,
        problems: list[Problem],
        named: Mapping[str, Section],
        *,
        saw_every_name: bool,
        smtp: SmtpSettings | None = None,
    ) -> None:
        super().__init__(folder, problems)
        self._state, self._named = state, named
        self._smtp = smtp
        self._saw_every_name = saw_every_name
        self.groups: dict[str, GroupSettings | None] = {}
        self.points: dict[str, ConnectionData | None] = {}  # the data of each connection that is sound
        self._data_only: set[str] = set()
        self._steps = StepReader(
            folder, problems, named["connections"], self.groups, self.points, saw_every_name=saw_every_name
        )

    def read(self) -> tuple[dict[str, EndpointConfig], dict[str, TransferConfig]]:
        """The connections and transfers that are sound."""
        connections = {
            name: self._connection(name, node) for name, node in self._named["connections"].items()
        }
        self.groups |= {name: self._group(name, node) for name, node in self._named["groups"].items()}
        transfers = {
            name: self._transfer(name, node, connections) for name, node in self._named["transfers"].items()
        }
        sound = {name: each for name, each in transfers.items() if each}
        self._problems += check_replies(sound, self._named["transfers"])
        return {name: each for name, each in connections.items() if each}, sound

    def _connection(self, name: str, node: Any) -> EndpointConfig | None:
        section = self._as_section(node, self._named["connections"].where(name), name)
        if section is None:
            return None
        given, section = section.split({"data", "data_file"})
        _, named = given.split({"data"})
        if (located := self._validate(ConnectionSettings, named)) is None:
            return None
        try:
            if len(given) > 1:
                raise DataError("this cannot be used with 'data'. Remove one of them.")
            data = ConnectionData.from_file(located.data_file) if located.data_file else None
            data = ConnectionData.from_yaml(given["data"]) if "data" in given else data
        except DataError as error:
            self._complain(given.where(max(given)), f"{max(given)}: {error}")
            return None
        if data and not section.positions:
            self.points[name] = data
            self._data_only.add(name)
            return None
        if (section := fill(section, name, data, self._problems)) is None:
            return None
        general, rest = section.split({"path", "bandwidth"})
        windows, rest = rest.split({"closed"})
        closed_times = self._closed.closed_times(name, windows) if "closed" in windows else None
        settings = self._validate(ConnectionSettings, general)
        base = as_text((settings and settings.path) or "")
        endpoint = self._endpoint(name, rest, base, keys_of(ConnectionSettings))
        if endpoint:
            self.points[name] = data
        rate = settings and settings.bandwidth
        return endpoint and replace(
            endpoint,
            data=data,
            data_file=located.data_file,
            closed_times=closed_times,
            bandwidth=(rate, self._state / LOCKS_FOLDER / f"bandwidth-{name}") if rate else None,
        )

    @cached_property
    def _closed(self) -> ClosedReader:
        return ClosedReader(self._folder, self._problems, self._named["calendars"])

    def _group(self, name: str, node: Any) -> GroupSettings | None:
        position, connections = self._named["groups"].where(name), self._named["connections"]
        if name in connections:
            self._complain(
                position, f"'{name}' is also a connection, at {connections.where(name)}. Rename one."
            )
            return None
        if not isinstance(section := node, Section):
            section = Section(position)
            section.put("members", node, position)
        group = self._validate(GroupSettings, section)
        strangers = [each for each in (group.members if group else ()) if each not in connections]
        for each in strangers if self._saw_every_name else ():
            advice = "List its members here." if each in self._named["groups"] else suggest(each, connections)
            self._complain(section.where("members"), f"there is no connection '{each}'. {advice}")
        return None if strangers else group

    def _transfer(
        self, name: str, node: Any, connections: dict[str, EndpointConfig | None]
    ) -> TransferConfig | None:
        section = self._as_section(node, self._named["transfers"].where(name), name)
        if section is None or section.mentions(LIKE):  # what is wrong with its template has been reported
            return None
        askers = self._askers(section[ASKERS]) if ASKERS in section else None
        parts, rest = section.split(_TRANSFER_PARTS | {ASKERS})
        settings = self._validate(TransferSettings, rest, sorted({*_TRANSFER_PARTS, LIKE}))
        if parts.mentions("routes") and parts.mentions("destination"):
            self._complain(
                parts.where("destination"),
                "with 'routes', each route has its own 'destination'. Move it into one.",
            )
            return None
        if parts.mentions("routes") and rest.mentions("reply"):
            self._complain(
                rest.where("reply"), "with 'routes', each route has its own 'reply'. Move it into one."
            )
            return None
        has_routes = parts.mentions("routes") or misspelling("routes", rest)
        self._require_sides(parts, rest, ["source"] if has_routes else ["source", "destination"])
        sources = self._members(parts, "source", SourceSettings, connections)
        routes = self._routes(parts, connections) if has_routes else self._only_route(section, connections)
        steps = self._steps.read(parts, Sides(parts.get("source"), parts.get("destination")))
        if not (settings and sources and routes and steps is not None):
            return None
        member, (endpoint, source) = next(iter(sources.items()))
        for each in routes.values() if member else ():
            if "" not in each.destinations:
                self._complain(
                    each.section["destination"].where("connection"),
                    "only one side of a transfer can be a group. Collect into a folder, and send from there.",
                )
                return None
        own_steps = [each for each in steps if each.member in ("", member)]
        if misfits := [
            *misfits_of(own_steps, endpoint, source, parts["source"]),
            *misfits_in(routes, source),
            *misfits_along(own_steps, routes),
            *unknown_values(source, parts["source"], own_steps, routes.values()),
        ]:
            for position, problem in misfits:
                self._complain(position, problem)
            return None
        return TransferConfig(
            name, settings, sources, steps, routes, self._at_once(parts["source"]), section, askers
        )

    def _askers(self, written: Any) -> list[Asker]:
        found = ((each, self._validate(ReplySettings, each["reply"])) for each in written)
        return [
            Asker(each["transfer"], each.get("route", ""), each["routes"], reply)
            for each, reply in found
            if reply
        ]

    def _only_route(
        self, transfer: Section, connections: dict[str, EndpointConfig | None]
    ) -> dict[str, RouteConfig] | None:
        if destinations := self._members(transfer, "destination", DestinationSettings, connections):
            route = Route(members_at_once=self._at_once(transfer["destination"]))
            return {"": RouteConfig(route, (), destinations, transfer)}
        return None

    def _routes(
        self, parts: Section, connections: dict[str, EndpointConfig | None]
    ) -> dict[str, RouteConfig] | None:
        written = (
            self._as_section(parts["routes"], parts.where("routes"), "routes") if "routes" in parts else None
        )
        if written is None:
            return None
        if not written.positions:
            self._complain(parts.where("routes"), "routes: there are none. Add one, or write 'destination'.")
        self._collect(named := Section(written.position), written)
        routes = {name: self._route(name, named, parts, connections) for name in named}
        sound = {name: each for name, each in routes.items() if each}
        return sound if len(sound) == len(written.positions) else None

    def _route(
        self, name: str, named: Section, transfer: Section, connections: dict[str, EndpointConfig | None]
    ) -> RouteConfig | None:
        section = self._as_section(named[name], named.where(name), f"the route '{name}'")
        if section is None:
            return None
        parts, rest = section.split(_ROUTE_PARTS)
        settings = self._validate(RouteSettings, rest, sorted(_ROUTE_PARTS))
        # Apart from the rest, so that a mistake in a condition is not also reported as no `otherwise`.
        when = parts.get("when")
        if isinstance(when, Section):
            when = self._validate(Condition, when)
        elif when not in (None, "otherwise"):
            self._complain(
                parts.where("when"), """when: write a condition, such as {match: "*.xml"}, or 'otherwise'."""
            )
            when = None
        self._require_sides(parts, rest, ["destination"])
        destinations = self._members(parts, "destination", DestinationSettings, connections)
        steps = self._steps.read(
            parts, Sides(transfer.get("source"), parts.get("destination"), of_route=True)
        )
        if not (settings and destinations) or steps is None or (parts.mentions("when") and when is None):
            return None
        route = Route(name, settings.model_copy(update={"when": when}), self._at_once(parts["destination"]))
        return RouteConfig(route, steps, destinations, section)

    def _require_sides(self, parts: Section, rest: Section, keys: list[str]) -> None:
        for key in keys:
            if not (parts.mentions(key) or misspelling(key, rest)):
                self._complain(
                    parts.position, f"'{key}' is missing. Add it, with a 'type' or 'connection' and a 'path'."
                )

    def _at_once(self, side: Section) -> int:
        return group.parallel if (group := self._group_of(side)) else MEMBERS_AT_ONCE

    def _group_of(self, side: Section) -> GroupSettings | None:
        name = side.get("connection")
        return self.groups.get(name) if isinstance(name, str) else None

    def _members(
        self, parts: Section, key: str, model: type[S], connections: dict[str, EndpointConfig | None]
    ) -> dict[str, tuple[EndpointConfig, S]] | None:
        """A side is read once for each member, as if it named that connection."""
        section = self._as_section(parts[key], parts.where(key), key) if key in parts else None
        if section is None:
            return None
        group, sides = self._group_of(section), {}
        members = group.members if group else [""]
        for member in members:
            own = Section(section.position).over(section)
            if member:
                own["connection"] = member
            if isinstance(name := own.get("connection"), str):
                if name in self._data_only:
                    advice = f"'{name}' holds only data, which is for tasks. Give it a 'type'."
                    self._complain(section.where("connection"), advice)
                    continue
                if connection := connections.get(name):
                    if (filled := fill(own, name, connection.data, self._problems)) is None:
                        continue
                    own = filled
                elif name in self.groups or (name in connections and "{CP:" in str(list(own.values()))):
                    continue  # its own mistake has been reported
            endpoint, settings = self._side(own, key, model, connections)
            if endpoint and settings:
                sides[member] = endpoint, settings
        return sides if len(sides) == len(members) else None

    def _side(
        self, section: Section, key: str, model: type[S], connections: dict[str, EndpointConfig | None]
    ) -> tuple[EndpointConfig | None, S | None]:
        own, rest = section.split(set(keys_of(model)) - self._keys_of_queue(section, connections))
        side_keys = [*keys_of(model), "connection"]
        before = len(self._problems)
        endpoint = self._endpoint_of_side(rest, side_keys, connections)
        hinted = " ".join(problem.message for problem in self._problems[before:])
        if endpoint and issubclass(endpoint.plugin, QueueEndpoint):
            own = self._for_queue(key, own)
        elif endpoint and issubclass(endpoint.plugin, SendingEndpoint):
            own = self._for_receiver(key, own, endpoint.plugin.called)
            if key == "source":
                own.put("path", endpoint.plugin.source_path(endpoint.settings), own.position)
        elif endpoint:
            for each in own.keys() & {"dead_letter_after", "properties"}:
                self._complain(own.where(each), f"'{each}' is for queues. Remove it.")
        found: list[Problem] = []
        settings = validate(model, own, self._folder, found)
        # A misspelt key has been reported with its spelling, so it is not missing too.
        self._problems += [
            each for each in found if f"mean {each.message.split(' is missing')[0]}?" not in hinted
        ]
        if endpoint and endpoint.type == "file" and not endpoint.base and not {"path", "files"} & set(own):
            if "'path'" not in hinted and not (own.mentions("path") or own.mentions("files")):
                self._complain(section.position, "'path' is missing. Name the folder.")
            return None, None
        return endpoint, settings

    def _keys_of_queue(self, side: Section, connections: dict[str, EndpointConfig | None]) -> set[str]:
        """A queue may give a meaning of its own to a folder's keys, as a mail folder does to `match` and `after`."""
        connection = connections.get(str(side.get("connection")))
        with suppress(PluginError):
            plugin = (
                connection.plugin
                if connection
                else ENDPOINTS.load(str(side.get("type", "file")), self._folder)
            )
            if issubclass(plugin, QueueEndpoint):
                return set(keys_of(plugin.settings_model()))
        return set()

    def _only(self, keys: set[str], section: Section, what: str) -> Section:
        own, others = section.split(keys)
        for key in others:
            kind = "queues" if key in ("dead_letter_after", "properties") and what != "a queue" else "folders"
            self._complain(others.where(key), f"'{key}' is for {kind}, and this is {what}. Remove it.")
        return own

    def _for_receiver(self, side: str, section: Section, what: str) -> Section:
        own = self._only(_RECEIVER_KEYS[side], section, what)
        if side == "source":
            if own.get("after", "keep") != "keep":
                self._complain(own.where("after"), f"after: this is {what}, which is only read. Remove this.")
            own.put("after", "keep", own.where("after"))
            own.put("quiet_for", 0, own.position)
        return own

    def _for_queue(self, side: str, section: Section) -> Section:
        own = self._only(QUEUE_KEYS[side], section, "a queue")
        if side == "source":
            if own.get("after", "complete") not in ("complete", "delete"):
                self._complain(
                    own.where("after"), "after: a delivered message is always completed. Remove this."
                )
            own.put("after", "delete", own.where("after"))
        return own

    def _endpoint_of_side(
        self, section: Section, side_keys: list[str], connections: dict[str, EndpointConfig | None]
    ) -> EndpointConfig | None:
        for key in section.keys() & {"closed", "bandwidth"}:
            advice = "is for all transfers of a connection. Move it to one under 'connections'."
            self._complain(section.where(key), f"'{key}' {advice}")
            return None
        if "connection" not in section:
            if section.mentions("connection"):
                return None
            return self._endpoint("", section, "", side_keys)
        name = self._text(section, "connection")
        if name is not None and name not in connections and self._saw_every_name:
            self._complain(
                section.where("connection"),
                f"there is no connection '{name}'. {suggest(name, [*connections, *self.groups])}",
            )
        connection = connections.get(name or "")
        _, overrides = section.split({"connection"})
        if connection is None or not overrides:
            return connection
        if overrides.get("type", connection.type) != connection.type:
            self._complain(
                overrides.where("type"), f"type: '{name}' is of type {connection.type}. Remove this line."
            )
            return None
        changed = self._endpoint(
            connection.name, overrides.over(connection.section), connection.base, side_keys
        )
        return changed and replace(connection, settings=changed.settings, section=changed.section)

    def _endpoint(
        self, name: str, section: Section, base: str, other_keys: list[str]
    ) -> EndpointConfig | None:
        outside = CONNECTION.set(name)
        loaded = self._plugin(ENDPOINTS, section, other_keys)
        CONNECTION.reset(outside)
        if loaded and isinstance(settings := loaded[1], MailSettings) and not settings.smtp:
            loaded = loaded[0], settings.model_copy(update={"smtp": self._smtp})
        return EndpointConfig(loaded[0], section["type"], name, loaded[1], base, section) if loaded else None
