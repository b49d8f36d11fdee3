"""Which side of a transfer is drilled, and the settings that test deliveries take over from it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ferrybus.config.endpoint import EndpointConfig
from ferrybus.config.model import Config
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.transfer.settings import DestinationSettings, SourceSettings

SideName = Literal["source", "destination"]
Options = Mapping[str, Any]  # the keys of one side, as they are written in YAML

SUBFOLDER = "ferrybus-drill-folder"  # stands in for `temp_path` and `move_to`
MARKER_SUFFIX = ".done"


@dataclass(frozen=True)
class Target:
    transfer: str
    side: SideName
    member: str
    endpoint: EndpointConfig
    options: Options
    in_doubt: str
    other_side_is_remote: bool


def choose_target(config: Config, name: str, side: SideName | None, member: str | None) -> Target:
    require_known("transfer", name, config.transfers)
    config.require_enabled(name)
    transfer = config.transfers[name]
    sides: dict[SideName, Mapping[str, tuple[EndpointConfig, SourceSettings | DestinationSettings]]] = {
        "destination": transfer.destinations,
        "source": transfer.sources,
    }
    remote = [key for key, members in sides.items() if any(end.type != "file" for end, _ in members.values())]
    grouped = [key for key, members in sides.items() if member and member in members]
    side = side or next(iter(grouped or remote), "destination")
    members = sides[side]
    if member and "" in members:
        raise UsageError(f"the {side} of '{name}' is not a group. Leave out --member.")
    if len(members) == 1 and not member:
        (member,) = members
    if member is None or member not in members:
        if side == "destination" and "" not in transfer.routes:
            raise UsageError(
                f"'{name}' has routes, and a drill takes one at a time. Give --route with one of: {', '.join(members)}."
            )
        raise UsageError(
            f"the {side} of '{name}' is a group, and a drill takes one member at a time. "
            f"Give --member with one of: {', '.join(members)}."
        )
    endpoint, settings = members[member]
    if what := endpoint.without_folders:
        raise UsageError(
            f"the {side} of '{name}' is {what}, which has no scratch folder: test messages would mix with "
            "real ones. A folder on the other side can be drilled with --side."
        )
    options = _of_source(settings) if isinstance(settings, SourceSettings) else _of_destination(settings)
    other_is_remote = any(each != side for each in remote)
    return Target(name, side, member, endpoint, options, transfer.settings.in_doubt, other_is_remote)


def _of_source(settings: SourceSettings) -> Options:
    afters = {"move_to": {"move_to": SUBFOLDER}, "rename_to": {"rename_to": "*.sent"}}
    return {
        "after": afters.get(settings.after.action, settings.after.action),
        "files": ["NAME"] if settings.files else None,
        "marker": f"*{MARKER_SUFFIX}" if settings.marker else None,
        **settings.model_dump(include={"spool", "claim_first", "check_size"}),
    }


def _of_destination(settings: DestinationSettings) -> Options:
    temp_name = settings.temp_name
    if temp_name and "*" not in temp_name:  # with the test file's name in it, it is known to be the drill's
        temp_name = re.sub(r"(?i)%(Guid|SourceFileName)%", r"*\g<0>", temp_name, count=1)
    return {
        "temp_name": temp_name,
        "temp_path": SUBFOLDER if settings.temp_path else None,
        "marker": f"*{MARKER_SUFFIX}" if settings.marker else None,
        **settings.model_dump(include={"if_exists", "keep_modified", "publish", "witness", "check_size"}),
    }
