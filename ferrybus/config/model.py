"""The whole configuration as one model."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, ValidationError

from ferrybus.bus.store import FAILOVER_SECONDS
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.files import ConfigFiles, texts_in
from ferrybus.config.home import Home, LogUrl
from ferrybus.config.layers.items import LayeredItems
from ferrybus.config.sections.audit import AuditSettings
from ferrybus.config.sections.console import ConsoleSettings
from ferrybus.config.sections.inputs import Input
from ferrybus.config.sections.mailboxes import MailboxesSettings
from ferrybus.config.sections.service import ServiceSettings
from ferrybus.config.sections.teams import TeamSettings
from ferrybus.endpoints import ENDPOINTS
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.connection_data import Filled
from ferrybus.foundation.date_layouts import no_holidays
from ferrybus.foundation.errors import FerrybusError, Position, Problem, UsageError, require_known
from ferrybus.foundation.redaction import explain
from ferrybus.foundation.settings import Duration, LocalPath, OneOrMany, PathText, Settings
from ferrybus.foundation.users import this_process
from ferrybus.foundation.yaml_file import Section
from ferrybus.log_addins import Addin, AddinContext, Unavailable
from ferrybus.log_addins.settings import Subscription, SubscriptionSettings
from ferrybus.monitor.settings import MonitorSettings
from ferrybus.monitor.sources import EventSource
from ferrybus.processing_steps import Step
from ferrybus.routines.deadlines import Expectation
from ferrybus.routines.definition import Routine
from ferrybus.routines.schedules.calendars import Calendar
from ferrybus.transfer.definition import Destination, Source, Steps, Transfer, join_id
from ferrybus.transfer.record.state import EndpointRecord
from ferrybus.transfer.replies.settings import Asker, ReplySettings
from ferrybus.transfer.routes import Route, join_key
from ferrybus.transfer.settings import DestinationSettings, SourceSettings, TransferSettings

DEFAULT_FILE = "ferrybus.yaml"
DEFAULT_STATE = ".ferrybus"


class RootSettings(Settings):
    state: LocalPath | None = None
    """The folder for the log and stored content, on a local disk. Default: `.ferrybus`."""
    log: LogUrl | None = None
    """A `postgresql://` URL, for a log that several machines share. Default: SQLite in the state folder."""
    content: str | None = None
    """With `log`: the connection whose `path` holds the stored content of all machines. Default: the state folder."""
    failover_after: Annotated[Duration, Field(ge=1, le=3600)] = FAILOVER_SECONDS
    """With `log`: how long a process may be frozen or cut off before others take over its work."""
    include: OneOrMany[PathText] = []  # noqa: RUF012
    """Further files with connections, transfers, routines and the other named things. Globs work."""

    @property
    def state_folder(self) -> Path:
        return self.state or self.config_folder / DEFAULT_STATE


class StepConfig(NamedTuple):
    type: str
    step: Step
    section: Section  # with connection data filled in
    member: str = ""  # of the group whose data the step reads


def steps_for(steps: Sequence[StepConfig], member: str) -> Steps:
    return [(each.type, each.step) for each in steps if each.member in ("", member)]


@dataclass(frozen=True)
class RouteConfig:
    """One of `routes`, or under no name a plain `destination`."""

    route: Route
    steps: Sequence[StepConfig]
    destinations: Mapping[str, tuple[EndpointConfig, DestinationSettings]]  # by member; under "" if no group
    section: Section  # the one that has `destination`

    def destination(self, member: str, connection: Connection) -> Destination:
        endpoint, settings = self.destinations[member]
        steps, read_data = steps_for(self.steps, member), any(each.member for each in self.steps)
        return Destination(connection, endpoint.base, settings, self.route, member, steps, read_data)


@dataclass(frozen=True)
class TransferConfig:
    """A transfer, with its groups spelt out."""

    name: str
    settings: TransferSettings
    sources: Mapping[str, tuple[EndpointConfig, SourceSettings]]  # by member; under "" if it is no group
    steps: Sequence[StepConfig]  # in order, and those that read a member's data once for each member
    routes: Mapping[str, RouteConfig]  # a plain `destination` is the only one, under ""
    members_at_once: int  # of the source's group
    section: Section
    cut_askers: Sequence[Asker] | None = None  # on a gateway, which has no other transfers to learn them from

    @property
    def replies(self) -> list[tuple[RouteConfig, ReplySettings]]:
        """The routes whose files await a reply."""
        found = ((each, each.route.settings.reply or self.settings.reply) for each in self.routes.values())
        return [(route, reply) for route, reply in found if reply]

    @cached_property
    def destinations(self) -> dict[str, tuple[EndpointConfig, DestinationSettings]]:
        """Those of all routes, by the keys that they have in the log."""
        return {
            join_key(name, member): side
            for name, route in self.routes.items()
            for member, side in route.destinations.items()
        }

    @property
    def all_steps(self) -> list[StepConfig]:
        """With those of the routes."""
        return [*self.steps, *(step for route in self.routes.values() for step in route.steps)]

    def section_of(self, destination: Destination) -> Section:
        section: Section = self.routes[destination.route.name].section["destination"]
        return section

    @property
    def id(self) -> str:
        return self.settings.id or self.name

    @property
    def part_ids(self) -> list[str]:
        return [join_id(self.id, member) for member in self.sources]

    @property
    def endpoints(self) -> list[EndpointConfig]:
        return [side[0] for side in self.sources.values()] + [side[0] for side in self.destinations.values()]


class AddinConfig(NamedTuple):
    name: str
    plugin: type[Addin]
    settings: Settings
    general: SubscriptionSettings
    section: Section


class InputSettings(Settings):
    forwarded: bool = False
    """Also take the engine events that another ferrybus forwards. They are recorded as `log.forwarded`."""


class InputConfig(NamedTuple):
    name: str
    plugin: type[Input]
    settings: Settings
    general: InputSettings
    section: Section


class AuditConfig(NamedTuple):
    settings: AuditSettings
    section: Section


class ConsoleConfig(NamedTuple):
    settings: ConsoleSettings
    section: Section


class MailboxesConfig(NamedTuple):
    settings: MailboxesSettings
    section: Section


class SmtpConfig(NamedTuple):
    settings: SmtpSettings
    section: Section


class MonitorConfig(NamedTuple):
    settings: MonitorSettings
    source: EventSource | None  # None for the bus
    section: Section


@dataclass(frozen=True)
class Config:
    """All that is sound in one version of the files."""

    files: Sequence[Path]  # the main one first
    home: Home
    connections: Mapping[str, EndpointConfig]
    transfers: Mapping[str, TransferConfig]
    addins: Mapping[str, AddinConfig]
    inputs: Mapping[str, InputConfig]
    warnings: Sequence[Problem] = ()  # mistakes in addins and inputs, for a command that can do without them
    smtp: SmtpConfig | None = None
    monitors: Mapping[str, MonitorConfig] = field(default_factory=dict)
    mail_warnings: Sequence[Problem] = ()  # likewise, in `smtp` and the monitors
    routines: Mapping[str, Routine] = field(default_factory=dict)  # each transfer is one too
    task_sections: Mapping[tuple[str, str], Section] = field(default_factory=dict)  # by routine and task
    expectations: Mapping[str, Expectation] = field(default_factory=dict)  # by transfer
    service: ServiceSettings = field(default_factory=ServiceSettings)
    written: Mapping[str, Section] = field(
        default_factory=dict
    )  # the named things as they stand in the files, with templates and the environment laid in
    as_read: ConfigFiles = field(kw_only=True)
    written_audit: AuditConfig | None = field(default=None, kw_only=True)
    written_console: ConsoleConfig | None = field(default=None, kw_only=True)
    mailboxes: MailboxesConfig | None = field(default=None, kw_only=True)
    calendars: Mapping[str, Calendar] = field(default_factory=dict, kw_only=True)
    teams: Mapping[str, TeamSettings] = field(default_factory=dict, kw_only=True)
    layered: LayeredItems | None = field(default=None, kw_only=True)  # where `written` has its values from

    def __post_init__(self) -> None:
        """A stylesheet that connection data names is part of the configuration too."""
        for step in (step for transfer in self.transfers.values() for step in transfer.all_steps):
            for key, text in texts_in(step.section):
                if isinstance(text, Filled):
                    self.as_read.named_by(key, text)

    @property
    def state(self) -> Path:
        return self.home.state

    @property
    def environment(self) -> str | None:
        return self.home.environment

    @cached_property
    def console(self) -> ConsoleSettings:
        return self.written_console.settings if self.written_console else ConsoleSettings.model_construct()

    @cached_property
    def audit(self) -> AuditSettings:
        return self.written_audit.settings if self.written_audit else AuditSettings.model_construct()

    @cached_property
    def version(self) -> str:
        return self.as_read.version

    @property
    def origin(self) -> dict[str, str]:
        """For the record of a run that this process executes."""
        return {"config_version": self.version, "executor": this_process()}

    def roles(self, without: Collection[str]) -> list[str]:
        """Without mailboxes that role is off, so that it makes no node a candidate for the lead."""
        off = {*without} if self.mailboxes else {*without, "mailboxes"}
        return [role for role in self.service.roles if role not in off]

    @property
    def continuous(self) -> list[str]:
        return [
            name
            for name, each in self.transfers.items()
            if each.settings.continuous and each.settings.enabled
        ]

    def why_disabled(self, name: str) -> str | None:
        """None for a routine, and for a transfer that may run."""
        return transfer.settings.why_disabled(name) if (transfer := self.transfers.get(name)) else None

    def require_enabled(self, name: str) -> None:
        if why := self.why_disabled(name):
            raise FerrybusError(why)

    def unattended(self, roles: Collection[str]) -> set[str]:
        """The routines and transfers that a service with those roles starts by itself."""
        scheduled = {name for name, each in self.routines.items() if each.schedule and "scheduler" in roles}
        return scheduled.union(self.continuous if "continuous" in roles else ())

    def transfers_of(self, routine: str) -> set[str]:
        nodes = self.routines[routine].nodes.values() if routine in self.routines else ()
        used = (each for node in nodes for task in node.instances.values() for each in task.references())
        return {each.name for each in used if each.section == "transfers"}

    @cached_property
    def part_ids(self) -> frozenset[str]:
        return frozenset(part_id for each in self.transfers.values() for part_id in each.part_ids)

    @property
    def ids_by_label(self) -> dict[str, str]:
        """For each transfer, or each member of its source."""
        return {
            join_id(name, member): join_id(each.id, member)
            for name, each in self.transfers.items()
            for member in each.sources
        }

    @cached_property
    def askers(self) -> dict[str, list[Asker]]:
        """Those that await replies, by the transfer that fetches them."""
        found: dict[str, list[Asker]] = {}
        for name, each in self.transfers.items():
            for route, reply in each.replies:
                asker = Asker(name, route.route.name, [key for key in each.routes if key], reply)
                found.setdefault(reply.fetcher, []).append(asker)
        return found

    @cached_property
    def real_files(self) -> list[str]:
        return [os.path.realpath(file) for file in self.files]

    def parts(self, name: str) -> list[Transfer]:
        """The transfer, once for each member if its source is a group. With connections of its own, for one run."""
        require_known("transfer", name, self.transfers)
        config = self.transfers[name]
        shared: dict[EndpointConfig, Connection] = {}

        def connect(endpoint: EndpointConfig, member: str) -> Connection:
            """One login serves every side that names a connection. A group's members hang up by themselves."""
            if member or endpoint.type == "file":
                return endpoint.connect()
            return shared.get(endpoint) or shared.setdefault(endpoint, endpoint.connect())

        made = [
            each.destination(member, connect(there, member))
            for each in config.routes.values()
            for member, (there, _) in each.destinations.items()
        ]
        parts = []
        for member, (here, settings) in config.sources.items():
            if member:  # then the routes' steps may read its data
                made = [
                    replace(each, steps=steps_for(config.routes[each.route.name].steps, member))
                    for each in made
                ]
            parts.append(
                Transfer(
                    name,
                    config.settings,
                    Source(connect(here, member), here.base, settings),
                    steps_for(config.steps, member),
                    {each.key: each for each in made},
                    self._reconnect,
                    member,
                    config.members_at_once,
                    self.origin,
                    self.holidays(config.settings.calendar),
                    askers=config.cut_askers or self.askers.get(name, ()),
                )
            )
        return parts

    def holidays(self, calendar: str | None) -> Callable[[date], bool]:
        return self.calendars[calendar].includes if calendar else no_holidays

    def transfer(self, name: str) -> Transfer:
        """For a caller that cannot collect from a group."""
        first = self.parts(name)[0]
        if first.member:
            raise UsageError(f"the source of '{name}' is a group, which cannot be used here.")
        return first

    def create_addin(self, name: str, log_id: str) -> Addin:
        config = self.addins[name]
        try:
            addin = config.plugin(config.settings)
        except Exception as error:
            raise Unavailable(f"cannot set it up: {explain(error, config.settings)}") from error
        addin.context = AddinContext(name, log_id, self.state / "addins" / name, self.connect)
        return addin

    def subscription(self, name: str, log_id: str) -> Subscription:
        return Subscription(name, self.addins[name].general, partial(self.create_addin, name, log_id))

    def connect(self, name: str) -> tuple[Connection, str]:
        require_known("connection", name, self.connections)
        return self.connections[name].connect(), self.connections[name].base

    def _reconnect(self, record: EndpointRecord) -> Connection:
        """What is configured comes first, because passwords and host keys may have changed since."""
        in_place = (end for each in self.transfers.values() for end in each.endpoints)
        for endpoint in (*self.connections.values(), *in_place):
            if (connection := endpoint.connect()).address == record["address"]:
                return connection
        advice = (
            f"it was under way with {record['address']}, which is no longer configured. Put that connection "
            "back under 'connections' until the file is settled, or use `ferrybus resolve`."
        )
        if record["settings"] is None:
            raise FerrybusError(advice)
        folder = self.files[0].parent
        try:
            plugin = ENDPOINTS.load(record["type"], folder)
            settings = plugin.settings_model().parse(record["settings"], folder)
        except (UsageError, ValidationError) as error:
            raise FerrybusError(advice) from error
        endpoint = EndpointConfig(plugin, record["type"], "", settings, "", Section(Position("the log", 0)))
        if (connection := endpoint.connect()).address != record["address"]:
            raise FerrybusError(advice)
        return connection
