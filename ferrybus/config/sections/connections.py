"""Reading the sections `connections` and `groups`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from ferrybus.bus.sqlite.file import LOCKS_FOLDER
from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.limits import ClosedReader, Rate
from ferrybus.config.sections.reader import SectionReader
from ferrybus.endpoints import ENDPOINTS
from ferrybus.endpoints.mail.destination import MailSettings
from ferrybus.endpoints.mail.settings import SmtpSettings
from ferrybus.foundation.connection_data import ConnectionData, DataError, fill
from ferrybus.foundation.errors import Problem, suggest
from ferrybus.foundation.macros import as_text, check_macros
from ferrybus.foundation.secrets import CONNECTION
from ferrybus.foundation.settings import FolderPattern, LocalPath, OneOrMany, Settings
from ferrybus.foundation.validation import keys_of
from ferrybus.foundation.yaml_file import Section
from ferrybus.routines.schedules.closed_times import ClosedSettings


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


class ConnectionReader(SectionReader):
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
        self._state, self._named, self._smtp = state, named, smtp
        self.saw_every_name = saw_every_name
        self.endpoints: dict[
            str, EndpointConfig | None
        ] = {}  # None for one with a mistake, or with only data
        self.groups: dict[str, GroupSettings | None] = {}
        self.points: dict[str, ConnectionData | None] = {}  # the data of each connection that is sound
        self.data_only: set[str] = set()

    def read(self) -> dict[str, EndpointConfig]:
        """The connections that are sound."""
        self.endpoints |= {
            name: self._connection(name, node) for name, node in self._named["connections"].items()
        }
        self.groups |= {name: self._group(name, node) for name, node in self._named["groups"].items()}
        return {name: each for name, each in self.endpoints.items() if each}

    def endpoint(
        self, name: str, section: Section, base: str, other_keys: list[str]
    ) -> EndpointConfig | None:
        outside = CONNECTION.set(name)
        loaded = self._plugin(ENDPOINTS, section, other_keys)
        CONNECTION.reset(outside)
        if loaded and isinstance(settings := loaded[1], MailSettings) and not settings.smtp:
            loaded = loaded[0], settings.model_copy(update={"smtp": self._smtp})
        return EndpointConfig(loaded[0], section["type"], name, loaded[1], base, section) if loaded else None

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
            self.data_only.add(name)
            return None
        if (section := fill(section, name, data, self._problems)) is None:
            return None
        general, rest = section.split({"path", "bandwidth"})
        windows, rest = rest.split({"closed"})
        closed_times = self._closed.closed_times(name, windows) if "closed" in windows else None
        settings = self._validate(ConnectionSettings, general)
        base = as_text((settings and settings.path) or "")
        endpoint = self.endpoint(name, rest, base, keys_of(ConnectionSettings))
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
        for each in strangers if self.saw_every_name else ():
            advice = "List its members here." if each in self._named["groups"] else suggest(each, connections)
            self._complain(section.where("members"), f"there is no connection '{each}'. {advice}")
        return None if strangers else group
