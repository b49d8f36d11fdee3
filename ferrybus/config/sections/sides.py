"""Reading a `source` or a `destination`: its endpoint, and its own settings."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.sections.connections import ConnectionReader
from ferrybus.config.sections.groups import GroupSettings
from ferrybus.config.sections.reader import SectionReader
from ferrybus.endpoints import ENDPOINTS, QueueEndpoint, SendingEndpoint
from ferrybus.foundation.connection_data import fill
from ferrybus.foundation.errors import Problem, suggest
from ferrybus.foundation.plugins import PluginError
from ferrybus.foundation.validation import S, keys_of, validate
from ferrybus.foundation.yaml_file import Section
from ferrybus.transfer.routes import MEMBERS_AT_ONCE
from ferrybus.transfer.settings import QUEUE_KEYS, RECEIVER_KEYS


class SideReader(SectionReader):
    def __init__(self, folder: Path, problems: list[Problem], connections: ConnectionReader) -> None:
        super().__init__(folder, problems)
        self._connections = connections
        self._endpoints, self._groups = connections.endpoints, connections.groups

    def at_once(self, side: Section) -> int:
        return group.parallel if (group := self._group_of(side)) else MEMBERS_AT_ONCE

    def _group_of(self, side: Section) -> GroupSettings | None:
        name = side.get("connection")
        return self._groups.get(name) if isinstance(name, str) else None

    def members(self, parts: Section, key: str, model: type[S]) -> dict[str, tuple[EndpointConfig, S]] | None:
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
                if name in self._connections.data_only:
                    advice = f"'{name}' holds only data, which is for tasks. Give it a 'type'."
                    self._complain(section.where("connection"), advice)
                    continue
                if connection := self._endpoints.get(name):
                    if (filled := fill(own, name, connection.data, self._problems)) is None:
                        continue
                    own = filled
                elif name in self._groups or (name in self._endpoints and "{CP:" in str(list(own.values()))):
                    continue  # its own mistake has been reported
            endpoint, settings = self._side(own, key, model)
            if endpoint and settings:
                sides[member] = endpoint, settings
        return sides if len(sides) == len(members) else None

    def _side(self, section: Section, key: str, model: type[S]) -> tuple[EndpointConfig | None, S | None]:
        own, rest = section.split(set(keys_of(model)) - self._keys_of_queue(section))
        side_keys = [*keys_of(model), "connection"]
        before = len(self._problems)
        endpoint = self._endpoint_of_side(rest, side_keys)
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

    def _keys_of_queue(self, side: Section) -> set[str]:
        """A queue may give a meaning of its own to a folder's keys, as a mail folder does to `match` and `after`."""
        connection = self._endpoints.get(str(side.get("connection")))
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
        own = self._only(RECEIVER_KEYS[side], section, what)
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

    def _endpoint_of_side(self, section: Section, side_keys: list[str]) -> EndpointConfig | None:
        for key in section.keys() & {"closed", "bandwidth"}:
            advice = "is for all transfers of a connection. Move it to one under 'connections'."
            self._complain(section.where(key), f"'{key}' {advice}")
            return None
        if "connection" not in section:
            if section.mentions("connection"):
                return None
            return self._connections.endpoint("", section, "", side_keys)
        name = self._text(section, "connection")
        if name is not None and name not in self._endpoints and self._connections.saw_every_name:
            self._complain(
                section.where("connection"),
                f"there is no connection '{name}'. {suggest(name, [*self._endpoints, *self._groups])}",
            )
        connection = self._endpoints.get(name or "")
        _, overrides = section.split({"connection"})
        if connection is None or not overrides:
            return connection
        if overrides.get("type", connection.type) != connection.type:
            self._complain(
                overrides.where("type"), f"type: '{name}' is of type {connection.type}. Remove this line."
            )
            return None
        changed = self._connections.endpoint(
            connection.name, overrides.over(connection.section), connection.base, side_keys
        )
        return changed and replace(connection, settings=changed.settings, section=changed.section)
