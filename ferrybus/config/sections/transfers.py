"""Reading the section `transfers`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferrybus.config.checks.replies import check_replies
from ferrybus.config.checks.steps import misfits_along, misfits_in, misfits_of
from ferrybus.config.checks.values import unknown_values
from ferrybus.config.layers.items import LIKE
from ferrybus.config.model import RouteConfig, TransferConfig
from ferrybus.config.sections.connections import ConnectionReader
from ferrybus.config.sections.reader import SectionReader, misspelling
from ferrybus.config.sections.sides import SideReader
from ferrybus.config.sections.steps import Sides, StepReader
from ferrybus.foundation.errors import Problem
from ferrybus.foundation.yaml_file import Section
from ferrybus.processing_steps.conditions import Condition
from ferrybus.transfer.replies.settings import ASKERS, Asker, ReplySettings
from ferrybus.transfer.routes import Route, RouteSettings
from ferrybus.transfer.settings import DestinationSettings, SourceSettings, TransferSettings

_TRANSFER_PARTS = frozenset({"source", "steps", "destination", "routes", "schedule", "expect", "needs"})
_ROUTE_PARTS = frozenset({"when", "steps", "destination"})


class TransferReader(SectionReader):
    def __init__(
        self,
        folder: Path,
        problems: list[Problem],
        named: Mapping[str, Section],
        connections: ConnectionReader,
    ) -> None:
        """`connections` has read its sections."""
        super().__init__(folder, problems)
        self._named = named
        self._sides = SideReader(folder, problems, connections)
        self._steps = StepReader(
            folder,
            problems,
            named["connections"],
            connections.groups,
            connections.points,
            saw_every_name=connections.saw_every_name,
        )

    def read(self) -> dict[str, TransferConfig]:
        """The transfers that are sound."""
        transfers = {name: self._transfer(name, node) for name, node in self._named["transfers"].items()}
        sound = {name: each for name, each in transfers.items() if each}
        self._problems += check_replies(sound, self._named["transfers"])
        return sound

    def _transfer(self, name: str, node: Any) -> TransferConfig | None:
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
        sources = self._sides.members(parts, "source", SourceSettings)
        routes = self._routes(parts) if has_routes else self._only_route(section)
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
            name, settings, sources, steps, routes, self._sides.at_once(parts["source"]), section, askers
        )

    def _askers(self, written: Any) -> list[Asker]:
        found = ((each, self._validate(ReplySettings, each["reply"])) for each in written)
        return [
            Asker(each["transfer"], each.get("route", ""), each["routes"], reply)
            for each, reply in found
            if reply
        ]

    def _only_route(self, transfer: Section) -> dict[str, RouteConfig] | None:
        if destinations := self._sides.members(transfer, "destination", DestinationSettings):
            route = Route(members_at_once=self._sides.at_once(transfer["destination"]))
            return {"": RouteConfig(route, (), destinations, transfer)}
        return None

    def _routes(self, parts: Section) -> dict[str, RouteConfig] | None:
        written = (
            self._as_section(parts["routes"], parts.where("routes"), "routes") if "routes" in parts else None
        )
        if written is None:
            return None
        if not written.positions:
            self._complain(parts.where("routes"), "routes: there are none. Add one, or write 'destination'.")
        self._collect(named := Section(written.position), written)
        routes = {name: self._route(name, named, parts) for name in named}
        sound = {name: each for name, each in routes.items() if each}
        return sound if len(sound) == len(written.positions) else None

    def _route(self, name: str, named: Section, transfer: Section) -> RouteConfig | None:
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
        destinations = self._sides.members(parts, "destination", DestinationSettings)
        steps = self._steps.read(
            parts, Sides(transfer.get("source"), parts.get("destination"), of_route=True)
        )
        if not (settings and destinations) or steps is None or (parts.mentions("when") and when is None):
            return None
        route = Route(
            name, settings.model_copy(update={"when": when}), self._sides.at_once(parts["destination"])
        )
        return RouteConfig(route, steps, destinations, section)

    def _require_sides(self, parts: Section, rest: Section, keys: list[str]) -> None:
        for key in keys:
            if not (parts.mentions(key) or misspelling(key, rest)):
                self._complain(
                    parts.position, f"'{key}' is missing. Add it, with a 'type' or 'connection' and a 'path'."
                )
