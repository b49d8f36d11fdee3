"""A transfer as it is configured, with its plug-ins loaded."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import cached_property
from zoneinfo import ZoneInfo

from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.queue_connection import QueueConnection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation import clock
from ferrybus.foundation.date_layouts import no_holidays
from ferrybus.foundation.macros import MacroValues, expand_folder, expand_name, fixed_folder, macros_in
from ferrybus.foundation.names import folder_of, path_below
from ferrybus.foundation.values import PLACEHOLDERS
from ferrybus.processing_steps import Step
from ferrybus.transfer.record.state import EndpointRecord, Naming
from ferrybus.transfer.replies.settings import Asker
from ferrybus.transfer.routes import MEMBERS_AT_ONCE, Route, join_key
from ferrybus.transfer.settings import DestinationSettings, SourceSettings, TransferSettings
from ferrybus.transfer.source.selection import Selector, excluder, marker_selector, selector

Steps = Sequence[tuple[str, Step]]  # each with its `type`


@dataclass(frozen=True)
class Side:
    """One end of a transfer."""

    connection: Connection
    base: str  # the connection's own `path`

    @property
    def is_queue(self) -> bool:
        return isinstance(self.connection, QueueConnection)

    @property
    def has_folders(self) -> bool:
        return not isinstance(self.connection, SendingConnection)

    def locate(self, pattern: str, values: MacroValues, *below: str) -> str:
        path = posixpath.join(self.base, expand_folder(pattern, values), *below)
        return self.connection.endpoint.absolute(path)

    def locate_fixed(self, pattern: str) -> str:
        """The folder below which everything that `pattern` can give lies."""
        return self.connection.endpoint.absolute(posixpath.join(self.base, fixed_folder(pattern)))


@dataclass(frozen=True)
class Source(Side):
    """Where files are taken from, and which."""

    settings: SourceSettings
    checksum_file: str | None = None  # the name pattern that a step asks for
    respelt: dict[str, str] = field(default_factory=dict, compare=False)
    """Folders for archives that lie inside the source by another spelling, each with the source's own."""

    def locate(self, pattern: str, values: MacroValues, *below: str) -> str:
        return self._as_listed(super().locate(pattern, values, *below))

    def _as_listed(self, path: str) -> str:
        for folder, spelling in self.respelt.items():
            if (rest := path_below(folder, path)) is not None:
                return posixpath.normpath(posixpath.join(spelling, rest))
        return path

    @property
    def archive_folders(self) -> list[str]:
        """Below these, files are put when they are through."""
        settings, renamed = self.settings, posixpath.dirname(self.settings.after.rename_to or "")
        patterns = (settings.after.move_to, settings.reject_to, renamed if posixpath.isabs(renamed) else None)
        return [self.locate_fixed(each) for each in patterns if each]

    @property
    def bundles(self) -> bool:
        return bool(self.settings.set or self.settings.batch)

    @property
    def archives(self) -> bool:
        return bool(self.settings.after.move_to or self.settings.after.rename_to)

    def selector(self, values: MacroValues) -> Selector:
        """The files to take, and the manifests and checksum files that come with them."""
        settings = self.settings
        tests = [selector(settings.match, settings.mask, values)]
        if settings.set and settings.set.manifest:
            tests.append(selector(settings.set.manifest, None, values))
        if self.checksum_file:
            tests.append(marker_selector(self.checksum_file))
        chosen = tests[0] if len(tests) == 1 else lambda name: any(test(name) for test in tests)
        if not (settings.marker or settings.exclude):
            return chosen
        is_marker = marker_selector(settings.marker) if settings.marker else lambda name: False
        left_out = self.excluder(values)
        return lambda name: chosen(name) and not (is_marker(name) or left_out(name))

    def excluder(self, values: MacroValues) -> Selector:
        negated = [each[1:].lstrip() for each in self.settings.match or () if each.startswith("!")]
        return excluder([*negated, *(self.settings.exclude or ())], values)

    def is_manifest(self, name: str, values: MacroValues) -> bool:
        sets = self.settings.set
        return bool(sets and sets.manifest and selector(sets.manifest, None, values)(name))

    def skips_steps(self, name: str, values: MacroValues) -> bool:
        sets = self.settings.set
        return bool(sets and not sets.steps_for_manifest and self.is_manifest(name, values))

    def resolve_after(self, values: MacroValues, folder: str, subfolder: str) -> dict[str, str]:
        after = self.settings.after
        if after.move_to:
            return {
                "action": "archive",
                "path": self.locate(after.move_to, values, subfolder, values.file_name),
            }
        if after.rename_to:
            elsewhere, name = posixpath.split(after.rename_to)
            path = posixpath.join(folder, expand_folder(elsewhere, values), expand_name(name, values))
            return {"action": "archive", "path": self._as_listed(posixpath.normpath(path))}
        return {"action": after.action}

    def named_files(self, values: MacroValues) -> list[str]:
        paths = (posixpath.join(self.settings.path, file) for file in self.settings.files or ())
        return list(dict.fromkeys(self.locate(path, values) for path in paths))

    def would_take(self, path: str, values: MacroValues) -> bool:
        if self.settings.files:
            return path in self.named_files(values)
        root = self.locate(self.settings.path, values)
        return self.reaches(root, folder_of(path)) and self.selector(values)(posixpath.basename(path))

    def reaches(self, root: str, folder: str) -> bool:
        """Whether a listing from `root` comes to `folder`."""
        below = path_below(root, folder)
        if below is None or below == "":
            return below == ""
        if not self.settings.subfolders or any(part.startswith(".") for part in below.split("/")):
            return False
        places = (
            self._as_listed(self.locate_fixed(each))
            for each in (self.settings.after.move_to, self.settings.reject_to)
            if each
        )
        return not any(path_below(root, each) and path_below(each, folder) is not None for each in places)


@dataclass(frozen=True)
class Destination(Side):
    """Where files go, and under which names."""

    settings: DestinationSettings
    route: Route = field(default_factory=Route)
    member: str = ""  # of its group
    steps: Steps = ()  # the route's
    steps_read_data: bool = False  # of a group's member

    @cached_property
    def key(self) -> str:
        return join_key(self.route.name, self.member)

    @property
    def shares_steps(self) -> bool:
        """Whether they give the same for every member, and so need to run only once."""
        return not (self.steps_read_data or self.steps_use_sequence)

    @cached_property
    def steps_use_sequence(self) -> bool:
        return _has_sequence([step.settings for _, step in self.steps])

    @cached_property
    def names_use_sequence(self) -> bool:
        return _has_sequence([self.settings, self.has_folders or self.connection.endpoint.settings])

    @property
    def uses_sequence(self) -> bool:
        return self.steps_use_sequence or self.names_use_sequence

    @property
    def place(self) -> str:
        """Where its files go, with the macros left in."""
        folder = posixpath.join(self.base, self.settings.path)
        return f"{self.connection.address} {posixpath.normpath(folder)} {self.settings.name}"

    @property
    def is_direct(self) -> bool:
        return self.settings.publish == "direct" or self.connection.endpoint.atomic_write

    @property
    def writes_in_place(self) -> bool:
        return self.is_direct or self.settings.if_exists == "append"

    @cached_property
    def names_are_unique(self) -> bool:
        return not self.has_folders or bool(
            macros_in(f"{self.settings.path}/{self.settings.name}") & {"Guid", "Sequence"}
        )

    def target(self, values: MacroValues, subfolder: str) -> tuple[str, str]:
        """Folder and name."""
        folder = self.locate(self.settings.path, values, "" if self.settings.flatten else subfolder)
        return folder, expand_name(self.settings.name, values)


@dataclass(frozen=True)
class Transfer:
    """A source, its steps and its destinations."""

    name: str
    settings: TransferSettings
    source: Source
    steps: Steps  # those before the routes
    destinations: Mapping[
        str, Destination
    ]  # of all routes, by a key that outlasts edits of the configuration
    reconnect: Callable[[EndpointRecord], Connection]
    """Reaches a system that the log names and this transfer no longer does, or raises FerrybusError."""
    member: str = ""  # of the source's group: this is the part of the transfer that collects from it
    members_at_once: int = MEMBERS_AT_ONCE  # of the source's group
    origin: Mapping[str, str] = field(default_factory=dict)
    """For the record of each run: the configuration's version, and who runs it."""
    is_holiday: Callable[[date], bool] = no_holidays
    askers: Sequence[Asker] = ()  # those whose replies it fetches

    def __post_init__(self) -> None:
        if pattern := next(filter(None, (step.checksum_file for _, step in self.steps)), None):
            object.__setattr__(self, "source", replace(self.source, checksum_file=pattern))

    @property
    def steps_before_batch(self) -> int:
        batch = self.source.settings.batch
        return batch.steps_before([step_type for step_type, _ in self.steps]) if batch else 0

    @property
    def takes_files_singly(self) -> bool:
        """Whether a file's being ready depends on nothing but itself and its marker."""
        return not (self.source.bundles or self.source.checksum_file)

    @property
    def id(self) -> str:
        return join_id(self.settings.id or self.name, self.member)

    @property
    def label(self) -> str:
        return join_id(self.name, self.member)

    @property
    def destination_label(self) -> str | None:
        """None for a group, and for routes."""
        return only.connection.label if (only := self.destinations.get("")) else None

    @property
    def fans_out(self) -> bool:
        """Whether it has routes or its destination is a group, even one of a single member."""
        return "" not in self.destinations

    @cached_property
    def routes(self) -> list[Route]:
        return list(dict.fromkeys(each.route for each in self.destinations.values()))

    @cached_property
    def has_routes(self) -> bool:
        return bool(self.routes[0].name)

    @property
    def routes_source_files(self) -> bool:
        """Whether the routes' conditions see each file as it is listed."""
        return not (self.steps or self.source.bundles)

    @cached_property
    def all_steps(self) -> list[Step]:
        """With those of the routes."""
        lists = [self.steps, *(each.steps for each in self.destinations.values())]
        return list({id(step): step for steps in lists for _, step in steps}.values())

    @property
    def connections(self) -> list[Connection]:
        return [self.source.connection, *(each.connection for each in self.destinations.values())]

    def local_folders(self, values: MacroValues) -> list[str]:
        """All that it reads or writes on this machine lies below these."""
        source, settings = self.source, self.source.settings
        macros = replace(values, values=PLACEHOLDERS)
        folders = [folder for step in self.all_steps for folder in step.local_folders(macros)]
        if not source.connection.is_remote:
            named = [posixpath.dirname(posixpath.join(settings.path, each)) for each in settings.files or ()]
            folders += [*map(source.locate_fixed, named or [settings.path]), *source.archive_folders]
        for each in self.destinations.values():
            if not each.connection.is_remote:
                folders += map(each.locate_fixed, filter(None, (each.settings.path, each.settings.temp_path)))
        return folders

    @cached_property
    def fetches_first(self) -> bool:
        """Whether a file is brought here whole before any of it is sent."""
        # A server that is on both sides may allow only one thing at a time.
        shared = any(each.connection is self.source.connection for each in self.destinations.values())
        may_hold = self.settings.not_after is not None or self.settings.duplicates is not None
        return bool(self.steps) or self.source.bundles or shared or may_hold

    @cached_property
    def streams(self) -> bool:
        """Whether bytes go straight from the source to the destination."""
        return self.may_stream and not self.has_routes

    @property
    def may_stream(self) -> bool:
        """With routes, that also depends on which of them a file takes."""
        has_group = any(each.member for each in self.destinations.values())
        return not (self.fetches_first or self.source.settings.spool or self.stores_outputs or has_group)

    @cached_property
    def stores_outputs(self) -> bool:
        return bool(self.settings.retain) or any(each.writes_in_place for each in self.destinations.values())

    @property
    def in_order(self) -> bool:
        return self.settings.order != "any" or self.settings.on_error == "stop"

    @cached_property
    def uses_sequence(self) -> bool:
        """Whether it counts all its files. A route counts for itself."""
        plain = () if self.has_routes else self.destinations.values()
        own = [self.source.settings, *(step.settings for _, step in self.steps)]
        return _has_sequence(own) or any(each.uses_sequence for each in plain)

    def now(self) -> datetime:
        return self.local(clock.now())

    def local(self, time: datetime) -> datetime:
        return time.astimezone(ZoneInfo(self.settings.timezone) if self.settings.timezone else None)

    def macros(self, naming: Naming, file_name: str = "", values: Mapping[str, str] = {}) -> MacroValues:
        return MacroValues(
            time=datetime.fromisoformat(naming.time),
            transfer_name=self.name,
            group=self.settings.group,
            run_id=naming.run_id,
            source_connection=self.source.connection.name,
            file_name=file_name,
            guid=naming.guid,
            sequence=naming.sequence,
            values=values,
            timezone=self.settings.timezone,
            is_holiday=self.is_holiday,
        )


def _has_sequence(settings: object) -> bool:
    return re.search(r"(?i)%sequence[%:]", repr(settings)) is not None


def with_defaults(recorded: Mapping[str, str], steps: Steps) -> dict[str, str]:
    """A plan's values are final, so a `default` that is added later is the only way to mend a missing one."""
    defaults = {name: text for _, step in reversed(steps) for name, text in step.value_defaults.items()}
    return defaults | dict(recorded)


def join_id(transfer_id: str, member: str) -> str:
    """No name can hold an @, so this is never another transfer's id."""
    return f"{transfer_id}@{member}" if member else transfer_id


def split_id(part_id: str) -> tuple[str, str]:
    transfer_id, _, member = part_id.partition("@")
    return transfer_id, member
