"""The versions of the configuration that a service has put in force, and the mistakes of one that it refused."""

import base64
import json
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count, printable
from ferrybus.service.config_files import ConfigFiles
from ferrybus.service.nodes import list_nodes
from ferrybus.transfer.context import Storage

_VERSIONS = "config/"  # marks, and holders in the content store, whose folder only its owner can enter
_HEALTH = "config/health"  # a stream, open while the files on disk are refused
_MOST_MISTAKES = 50


@dataclass(frozen=True)
class ConfigVersion:
    version: str
    loaded: datetime  # the last time
    files: Sequence[str]  # relative to the folder of the main one, which comes first
    sha256: str


async def record_version(storage: Storage, files: ConfigFiles, node: str) -> None:
    """Its bytes may hold passwords, so they stay out of the log."""
    version, contents = files.version, files.by_relative_name()

    async def chunks() -> AsyncIterator[bytes]:
        yield json.dumps({name: base64.b64encode(each).decode() for name, each in contents.items()}).encode()

    sha256 = await storage.content.put(_VERSIONS + version, chunks())
    event = Event(
        type="config.loaded",
        message=printable(f"version {version} of the configuration is in force on {node}"),
        headers={"node": node},
        data={"version": version, "files": len(contents)},
        stream=_HEALTH if await refused_config(storage.log) else None,
        effect="close",
    )
    names = sorted(contents, key=lambda name: (name != files.main.name, name))
    mark = {"loaded": event.time.isoformat(), "files": names, "sha256": sha256}
    await storage.log.append([event], marks={_VERSIONS + version: mark})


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
