"""The items of a configuration, as they are shown."""

from dataclasses import dataclass
from typing import Any

from ferrybus.config.layers.items import TEMPLATES
from ferrybus.config.model import Config
from ferrybus.foundation.yaml_file import Section
from ferrybus.service.editing.drafts import Drafting, revision_of
from ferrybus.service.editing.hiding import SecretKeys
from ferrybus.service.editing.kinds import SINGLE
from ferrybus.service.editing.origins import Origin, origins
from ferrybus.service.editing.snapshot import Snapshot


@dataclass(frozen=True)
class Listed:
    name: str
    file: str
    about: str  # as it is in force
    schedule: str


@dataclass(frozen=True)
class Item:
    name: str
    file: str
    revision: str
    value: Any
    yaml: str
    read_only: str | None  # the cause
    in_force: list[Origin]  # empty unless a template or the environment adds to it


def list_items(snapshot: Snapshot, config: Config, kind: str, search: str, part: slice) -> list[Listed]:
    paths, found = snapshot.items(kind), []
    for name in sorted((each for each in paths if search.casefold() in each.casefold()), key=str.casefold)[
        part
    ]:
        routine = config.routines.get(name) if kind in ("routines", "transfers") else None
        schedule = routine.schedule.describe() if routine and routine.schedule else ""
        if kind == "transfers" and name in config.transfers and config.transfers[name].settings.continuous:
            schedule = "continuous"
        if kind == "transfers" and config.why_disabled(name):
            schedule = "disabled"
        found.append(Listed(name, snapshot.name_of(paths[name]), _about(config, kind, name), schedule))
    return found


def read_item(
    snapshot: Snapshot, config: Config, keys: SecretKeys, kind: str, name: str, read_only: str | None
) -> Item:
    path = snapshot.path_of(kind, name)
    shown = Drafting(snapshot, keys, kind, name, path).shown()
    revision = revision_of(snapshot.documents[path], kind, name)
    items = config.layered
    is_layered = items and name in items.written[kind] and len(items.layers(kind, name)) > 1
    in_force = origins(items, keys, kind, name) if items and is_layered else []
    return Item(name, snapshot.name_of(path), revision, shown.value, shown.yaml, read_only, in_force)


def _about(config: Config, kind: str, name: str) -> str:
    if kind == TEMPLATES and (items := config.layered):
        users = items.written["transfers"]
        return _joined(
            [x for x in users if any(each.template == name for each in items.layers("transfers", x))]
        )
    sections = config.written[kind] if kind in config.written else _mail_sections(config, kind)
    if (written := sections.get(name)) is None:
        return "not in force"
    if kind == "routines":
        return _joined(list(written["tasks"]))
    if kind == "transfers":
        steps = [each["type"] for each in written.get("steps", ())]
        end = _joined(list(written["routes"])) if "routes" in written else _place(written["destination"])
        return " → ".join([_place(written["source"]), *map(_as_written, steps), end])
    if kind == "groups":
        return _joined(written["members"] if isinstance(written, dict) else written)
    if kind == "calendars":
        return _joined(written.get("country") or written.get("dates") or [])
    return (
        " ".join(_joined(written[key]) for key in ("type", "host", "path", "to") if key in written) or "data"
    )


def _mail_sections(config: Config, kind: str) -> dict[str, Section]:
    """`smtp` and the monitors are read apart from the rest, and only the sound ones are kept."""
    if kind == SINGLE:
        return {kind: config.smtp.section} if config.smtp else {}
    return {name: each.section for name, each in config.monitors.items()}


def _place(side: Any) -> str:
    system = _as_written(side.get("connection") or side["type"])
    return f"{system}: {_as_written(side['path'])}" if "path" in side else system


def _joined(names: Any) -> str:
    names = names if isinstance(names, list) else [names]
    return ", ".join(map(_as_written, names[:8])) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _as_written(value: object) -> str:
    return str(getattr(value, "written", value))
