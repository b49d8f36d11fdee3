"""A signed copy of all that the trail says of one file."""

import json
import re
from pathlib import Path
from typing import Any

from ferrybus.audit.checking import content_of, follows
from ferrybus.audit.signing import sign
from ferrybus.bus.store import LogStore
from ferrybus.bus.trail.records import FIRST_HASH, Record
from ferrybus.bus.trail.table import Trail
from ferrybus.foundation.errors import FerrybusError

_NAMING = ("name", "source_name", "sha256", "source_sha256")


class NoRecords(FerrybusError):
    pass


async def find_files(trail: Trail, wanted: str) -> dict[str, dict[str, Any]]:
    """By its id, one of its names, or a SHA-256. Each id comes with that file's last record."""
    if records := await trail.of_file(wanted):
        return {wanted: _sound(records[-1])}
    found, wanted = {}, wanted.lower() if re.fullmatch("[0-9A-F]{64}", wanted) else wanted
    async for record in trail.containing(json.dumps(wanted)):
        content = _sound(record)
        if "outcome" in content and "file" in content and wanted in map(content["data"].get, _NAMING):
            found[content["file"]] = content
    return found


async def make_receipt(log: LogStore, state: Path, id: str) -> bytes:
    """A file that went in a batch or a set gets the records of that too."""
    trail = log.trail
    if not (records := await trail.of_file(id)):
        raise NoRecords(
            "the audit trail has nothing on this file. It gets a record when it is delivered or held."
        )
    for bundle in {each["data"].get("bundle_id") for each in map(_sound, records)} - {None}:
        records += await trail.of_file(bundle)
    for record in records:
        await _require_chained(trail, record)
    listed = [{"number": each.number, "hash": each.hash, **_sound(each)} for each in sorted(records)]
    return await sign(log, state, "receipt", {"file": id, "records": listed})


def _sound(record: Record) -> dict[str, Any]:
    if (content := content_of(record)) is None:
        raise damaged(record.number)
    return content


async def _require_chained(trail: Trail, record: Record) -> None:
    """To its neighbours. Only `verify` has the time to follow the whole chain."""
    around = {each.number: each for each in await trail.page(record.number - 2, 3)}
    before, after = around.get(record.number - 1), around.get(record.number + 1)
    previous = before.hash if before else FIRST_HASH if record.number == 1 else None
    if (previous and not follows(previous, record)) or (after and not follows(record.hash, after)):
        raise damaged(record.number)


def damaged(number: int) -> FerrybusError:
    return FerrybusError(f"the audit trail is damaged at record {number}. See `ferrybus verify`.")
