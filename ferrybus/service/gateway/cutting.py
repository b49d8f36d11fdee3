"""The configuration cut down to one task or transfer, with the values, keys and files that this needs."""

import ast
import base64
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ferrybus.config.files import PLUGINS, ConfigFiles, texts_in
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.references import Resolved, Unresolved, resolve
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings, local_path
from ferrybus.foundation.validation import find_values
from ferrybus.transfer.replies.settings import ASKERS

FILES = "FERRYBUS_FILES"  # on the gateway, the private folder in which the server's paths lie
SHARED = "FERRYBUS_SHARED"  # on the gateway, a private folder that all its assignments have in common
# Not `token_file`, which is the identity of the machine that it lies on.
_KEY_FILES = frozenset(
    {"key_file", "sign_key_file", "known_hosts", "ca_file", "client_cert", "client_key", "certificate_file"}
)
_MOST_KEY_BYTES = 16 * 2**20
_FOR_THE_NODE = frozenset({"schedule", "expect", "needs", "after", "join", "in_core"})
_USERS_OWN_KEYS = frozenset({"data", "env", "parameters", "variables", "answers"})
_REFERENCE = re.compile(r"\$\$\{|\$\{[^}]*\}?")
_NOT_FOR_YAML = re.compile("[\x7f-\xa0\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class Cut:
    def __init__(self, config: Config) -> None:
        self.transfer = ""
        self._config, self._folder = config, config.files[0].parent
        self._sections: dict[str, dict[str, Any]] = {}
        self._settings: list[Settings] = []
        self._paths: set[tuple[str, str]] = set()  # each with its key

    def add_transfer(self, name: str) -> None:
        self.transfer, transfer = name, self._config.transfers[name]
        self._put("transfers", name, _for_a_gateway(transfer.section) | {ASKERS: self._askers(name)})
        self._add_calendar(transfer.settings.calendar)
        self._settings += [each.settings for each in transfer.endpoints]
        self._settings += [each.step.settings for each in transfer.all_steps]
        if self._config.smtp and any(
            each.type == "mail" and "smtp" not in each.section for each in transfer.endpoints
        ):
            self._sections["smtp"] = self._config.smtp.section
        parts = [transfer.section["source"], *transfer.section.get("steps", ())]
        for route in transfer.routes.values():
            parts += [route.section["destination"], *route.section.get("steps", ())]
        for part in parts:
            self._add_connection(part.get("connection", ""))

    def add_task(self, routine_name: str, task_name: str, member: str) -> None:
        routine = self._config.routines[routine_name]
        node = routine.nodes[task_name]
        if not routine.is_transfer:
            task = _for_a_gateway(self._config.task_sections[routine_name, task_name])
            for_macros = routine.settings.model_dump(include={"timezone", "calendar"}, exclude_none=True)
            self._put("routines", routine_name, {"tasks": {task_name: task}, **for_macros})
            self._add_calendar(routine.settings.calendar)
            if member:  # the other members are other assignments
                self._put("groups", str(node.settings.connection), [member])
            self._add_connection(member or node.settings.connection or "")
            self._settings.append(node.instances[member].settings)
        for each in node.instances[member].references():
            if each.section == "transfers":
                self.add_transfer(each.name)
            elif each.section == "connections":
                self._add_connection(each.name)

    @property
    def connections(self) -> list[str]:
        return sorted(self._sections.get("connections", ()))

    def parcel(self) -> dict[str, Any]:
        """As JSON. It reads the secrets, so it blocks, and raises FerrybusError if one cannot be had."""
        files, values = self._files(), dict[str, str]()
        document = self._rewritten(self._sections, "", files, values)
        document["service"] = {"memory_limit": str(self._config.service.memory_limit)}
        if any("bandwidth" in each for each in self._sections.get("connections", {}).values()):
            document["state"] = f"${{{SHARED}}}"
        secrets = (each for settings in self._settings for _, each in find_values(Secret, settings))
        text = json.dumps(document, ensure_ascii=False, indent=1)
        return {
            "version": self._config.version,
            "environment": self._config.environment,
            "yaml": _NOT_FOR_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text),
            "values": values,
            "decrypted": {each.encrypted_as: each.reveal() for each in secrets if each.encrypted_as},
            "files": _encoded(files),
            "plugins": _encoded(self._plugins()),
        }

    def _askers(self, name: str) -> list[dict[str, Any]]:
        """Of the transfers whose replies it fetches, it gets only what they say under `reply`."""
        return [
            {"transfer": each.transfer, "routes": [key for key in each.routes if key]}
            | ({"route": each.route} if each.route else {})
            | {"reply": self._config.transfers[each.transfer].routes[each.route].section["reply"]}
            for each in self._config.askers.get(name, ())
        ]

    def _put(self, kind: str, name: str, node: Any) -> None:
        self._sections.setdefault(kind, {})[str(name)] = node

    def _add_calendar(self, name: str | None) -> None:
        if name:
            self._put("calendars", name, self._config.written["calendars"][name])

    def _add_connection(self, name: str) -> None:
        written = self._config.written
        if name in written["groups"]:
            self._put("groups", name, group := written["groups"][name])
            for _, member in texts_in(group["members"] if isinstance(group, dict) else group):
                self._add_connection(str(member))
        elif name in written["connections"]:
            self._put("connections", name, section := written["connections"][name])
            for _, text in texts_in(section.get("closed", ())):
                self._add_calendar(str(text) if text in written["calendars"] else None)
            if "data_file" in section:
                self._paths.add(("data_file", local_path(section["data_file"], self._folder)))
            if name in self._config.connections:
                self._settings.append(self._config.connections[name].settings)

    def _files(self) -> dict[str, bytes]:
        """By the server's paths. Stylesheets and the like are those of this version, and keys are read now."""
        for settings in self._settings:
            for location, path in find_values(Path, settings):
                self._paths.add(([each for each in location if isinstance(each, str)][-1], str(path)))
        as_read = self._config.as_read
        version, files = ConfigFiles(as_read.main, dict(as_read.contents)), dict[str, bytes]()
        for key, name in sorted(self._paths):
            files |= version.named_by(key, name)
            if key in _KEY_FILES and os.path.isfile(name):
                try:
                    with open(name, "rb") as file:
                        files[name] = file.read(_MOST_KEY_BYTES)
                except OSError as error:
                    raise FerrybusError(f"cannot read {key}: {describe(error)}") from None
        return files

    def _rewritten(self, node: Any, key: str, files: dict[str, bytes], values: dict[str, str]) -> Any:
        """A reference stays one, so that its value is still kept from becoming syntax, or part of a message."""
        if isinstance(node, dict):
            is_own = key in _USERS_OWN_KEYS
            if (
                not is_own and node.get("type") == "shell" and "script" in node
            ):  # its `${NAME}` is the shell's
                node = {**node, "script": getattr(node["script"], "written", node["script"])}
            return {
                name: self._rewritten(each, key if is_own else "" if key == "routes" else name, files, values)
                for name, each in node.items()
            }
        if isinstance(node, list):
            return [self._rewritten(each, key, files, values) for each in node]
        if isinstance(node, str) and (moved := self._moved(key, node, files)):
            return f"${{{FILES}}}{moved.replace('${', '$${')}"

        def refer(found: re.Match[str]) -> str:
            if found[0] == "$${":
                return found[0]
            values[name := f"FERRYBUS_VALUE_{len(values)}"] = value = resolve(found[0], self._folder)
            return f"${{{name}}}" if value else f"${{{name}:-}}"

        return _REFERENCE.sub(refer, node.written) if isinstance(node, Resolved | Unresolved) else node

    def _moved(self, key: str, text: str, files: dict[str, bytes]) -> str | None:
        """The server's path, if this setting names a file that goes along."""
        named = [path for each, path in self._paths if each == key and path in files]
        if "{CP:" not in text:
            return path if (path := local_path(text, self._folder)) in named else None
        if text.startswith("{CP:"):  # the data may hold a whole path, which then follows the folder
            files |= {f"{self._folder}{path}": files[path] for path in named}
        return os.path.join(self._folder, os.path.expanduser(text)) if named else None

    def _plugins(self) -> dict[str, bytes]:
        """The modules in plugins/ that it names, and those that they import. By their paths below that folder."""
        root, found = self._folder / "plugins", {}
        modules = {
            os.path.relpath(path, root): code
            for path, code in self._config.as_read.matching(PLUGINS).items()
            if code is not None
        }
        types = (str(text) for key, text in texts_in(self._sections) if key == "type")
        waiting = [each.partition(":")[0] for each in types if ":" in each]
        while waiting:
            top = waiting.pop().partition(".")[0]
            for name, code in modules.items():
                if name not in found and (name == f"{top}.py" or name.startswith(f"{top}/")):
                    found[name] = code
                    waiting += _imports(code)
        return found


def _for_a_gateway(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key not in _FOR_THE_NODE}


def _imports(code: bytes) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                yield from (each.name for each in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module


def _encoded(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: base64.b64encode(content).decode() for name, content in files.items()}
