"""The versions of the configuration that a service has put in force, and the mistakes of one that it refused."""

import base64
import hashlib
import json
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.config.files import ConfigFiles
from ferrybus.foundation.clock import now
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count, printable
from ferrybus.service.cluster.node_reports import list_nodes
from ferrybus.transfer.context import Storage

_VERSIONS = "config/"  # marks, and holders in the content store, which other users cannot read
_HEALTH = "config/health"  # a stream, open while the files on disk are refused
_LAST_EDIT = "config-edit"  # a mark, from a save in the console until its files are loaded
_MOST_MISTAKES = 50
_MOST_ARRIVALS = 20  # of one version


@dataclass(frozen=True)
class Arrival:
    """One time that the files came to hold a version."""

    time: datetime
    by: str  # empty if they were changed outside the console
    summary: str


@dataclass(frozen=True)
class ConfigVersion:
    version: str
    loaded: datetime  # the last time
    files: Sequence[str]  # relative to the folder of the main one, which comes first
    sha256: str
    arrivals: Sequence[Arrival] = ()


async def record_version(storage: Storage, files: ConfigFiles, node: str) -> None:
    """Its bytes may hold passwords, so they stay out of the log."""
    marks = await _store(storage, files, "")
    event = Event(
        type="config.loaded",
        message=printable(f"version {files.version} of the configuration is in force on {node}"),
        headers={"node": node},
        data={"version": files.version, "files": len(files.contents)},
        stream=_HEALTH if await refused_config(storage.log) else None,
        effect="close",
    )
    await storage.log.append([event], marks=marks)


async def keep_version(storage: Storage, files: ConfigFiles) -> None:
    """Before an edit replaces files that no service has loaded, so that they can be had back."""
    if await storage.log.mark(_VERSIONS + files.version) is None:
        await storage.log.append([], marks=await _store(storage, files, "as found before an edit"))


async def record_edit(log: LogStore, files: ConfigFiles, event: Event, summary: str) -> None:
    """Whichever node loads these files next lists them under the name in the event."""
    mark = {"digest": _yaml_digest(files), "by": event.data["by"], "summary": summary}
    await log.append([event], marks={_LAST_EDIT: mark})


async def _store(storage: Storage, files: ConfigFiles, summary: str) -> dict[str, Any]:
    """Returns the marks that list it."""
    name, contents = _VERSIONS + files.version, files.by_relative_name()

    async def chunks() -> AsyncIterator[bytes]:
        yield json.dumps({name: base64.b64encode(each).decode() for name, each in contents.items()}).encode()

    sha256 = await storage.content.put(name, chunks())
    stored, time = await storage.log.marks(_VERSIONS), now().isoformat()
    latest = max(stored, key=lambda each: datetime.fromisoformat(stored[each]["loaded"]), default=None)
    arrivals = _arrivals(stored[name]) if name in stored else []
    marks: dict[str, Any] = {}
    if (edit := await storage.log.mark(_LAST_EDIT)) and edit["digest"] == _yaml_digest(files):
        arrivals.append({"time": time, "by": edit["by"], "summary": edit["summary"]})
        marks[_LAST_EDIT] = None
    elif latest != name:  # else it is a restart, or a further node
        arrivals.append({"time": time, "by": "", "summary": summary})
    names = sorted(contents, key=lambda name: (name != files.main.name, name))
    marks[name] = {"loaded": time, "files": names, "sha256": sha256, "arrivals": arrivals[-_MOST_ARRIVALS:]}
    return marks


def _arrivals(mark: Mapping[str, Any]) -> list[dict[str, str]]:
    return list(mark.get("arrivals") or [{"time": mark["loaded"], "by": "", "summary": ""}])


def _yaml_digest(files: ConfigFiles) -> str:
    """Unlike the version, it is known without loading plug-ins and connection data."""
    return hashlib.sha256(b"\0".join(files.contents[path] for path in files.yaml_paths)).hexdigest()


async def record_refusal(log: LogStore, mistakes: Sequence[str], in_force: str, node: str) -> None:
    """One event, however often the same mistakes are saved."""
    shown = [printable(each) for each in mistakes[:_MOST_MISTAKES]]
    if (earlier := await refused_config(log)) and earlier.data["mistakes"] == shown:
        return
    event = Event(
        type="config.refused",
        level="error",
        message=f"the changed configuration has {count(len(mistakes), 'mistake')}, so version {in_force} "
        f"stays in force: {' '.join(shown[:3])}",
        headers={"node": node},
        data={"mistakes": shown, "version": in_force},
        stream=_HEALTH,
        effect="snapshot",
    )
    await log.append([event])


async def refused_config(log: LogStore) -> Event | None:
    """The `config.refused` event, until the files have been mended."""
    return next((events[0] for events in (await log.open_streams(_HEALTH)).values()), None)


async def list_versions(storage: Storage) -> list[ConfigVersion]:
    """The one that was loaded last comes first."""
    found = [
        ConfigVersion(
            name.removeprefix(_VERSIONS),
            datetime.fromisoformat(mark["loaded"]),
            mark["files"],
            mark["sha256"],
            [
                Arrival(datetime.fromisoformat(each["time"]), each["by"], each["summary"])
                for each in _arrivals(mark)
            ],
        )
        for name, mark in (await storage.log.marks(_VERSIONS)).items()
    ]
    return sorted(found, key=lambda each: each.loaded, reverse=True)


async def read_version(storage: Storage, version: str) -> dict[str, bytes]:
    """Each file's bytes, by its name in `ConfigVersion.files`."""
    if (mark := await storage.log.mark(_VERSIONS + version)) is None:
        raise UsageError(f"there is no stored version '{version}' of the configuration.")
    stored = b"".join([chunk async for chunk in storage.content.read(_VERSIONS + version, mark["sha256"])])
    return {name: base64.b64decode(text) for name, text in json.loads(stored).items()}


async def drop_versions(storage: Storage, older_than: datetime, keep_last: int) -> int:
    """The latest always stays, and so does any that a node has in force. Returns how many went."""
    nodes = [node for node in await list_nodes(storage.log) if node.is_alive]
    in_force = {node.config_version for node in nodes}
    in_force |= {each["config_version"] for node in nodes for each in node.workers}
    earlier = (await list_versions(storage))[max(keep_last, 1) :]
    old = [each.version for each in earlier if each.loaded < older_than and each.version not in in_force]
    for version in old:
        await storage.content.release(_VERSIONS + version)  # first, so that a kill leaves no unlisted copy
        await storage.log.append([], marks={_VERSIONS + version: None})
    return len(old)
