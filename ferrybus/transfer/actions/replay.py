"""Finding a file's retained bytes, and sending what was delivered again."""

import os
import posixpath
from collections.abc import AsyncGenerator, Sequence
from typing import Any, NamedTuple

from ferrybus.bus.content import ContentError
from ferrybus.bus.events import Event
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import printable
from ferrybus.foundation.users import current_user
from ferrybus.transfer.actions.trace import trace
from ferrybus.transfer.context import Run, Storage
from ferrybus.transfer.record.state import Naming, Pickup, Planned
from ferrybus.transfer.record.version import Version

_NO_SOURCE = {"address": "replay://", "type": "replay", "connection": "", "settings": None}
_ADVICE = "Set 'retain' on the transfer, or add a last step 'bulk_log', to keep what is delivered."


class Record(NamedTuple):
    """One pickup's story."""

    events: Sequence[Event]

    @property
    def id(self) -> str:
        return self.events[0].headers["pickup"]

    @property
    def transfer_id(self) -> str:
        return str(self.events[0].stream).split("/")[1]

    @property
    def name(self) -> str:
        return str(self.events[0].data["source_name"])

    def of_type(self, *types: str) -> list[Event]:
        return [event for event in self.events if event.type in types]

    @property
    def hashes(self) -> list[str]:
        return list(
            dict.fromkeys(each for event in self.of_type("file.retained") for each in event.data["hashes"])
        )

    @property
    def naming(self) -> Naming:
        return Naming(**self.of_type("file.found")[-1].data["naming"])

    def deliveries(self) -> dict[str, Planned]:
        """What arrived, as it was before the destination's `name` was applied."""
        resolved = [each for each in self.of_type("file.resolved") if each.data["decision"] == "delivered"]
        keys = [event.data["delivery"] for event in self.of_type("file.delivered") + resolved]
        if plans := self.of_type("file.planned"):
            return {key: Planned(**plans[-1].data["plan"][key]) for key in keys}
        if not keys:
            return {}
        staged = self.of_type("file.staged")[-1].data
        outputs = (each for step in reversed(self.of_type("step.completed")) for each in step.data["outputs"])
        last: dict[str, Any] = next(outputs, {"name": posixpath.basename(self.name), "encoding": None})
        facts = (last["name"], staged["size"], staged["sha256"], last["encoding"])
        mode = next((each.data["mode"] for each in reversed(self.events) if "mode" in each.data), None)
        return {keys[0]: Planned("", *facts, self.naming.guid, self.naming.sequence, mode=mode)}


class Replay(NamedTuple):
    record: Record
    plan: dict[str, Planned]
    holders: dict[str, str]  # by SHA-256
    reason: str
    by: str


async def find_record(storage: Storage, key: str) -> Record:
    """By id, name or hash, as `trace` takes them."""
    found = [Record(story) for story in await trace(storage.log, key) if "pickup" in story[0].headers]
    found = [each for each in found if each.id == key or not each.of_type("file.replayed")]
    if not found:
        raise UsageError(f"the log has no file '{key}'. `ferrybus trace` shows the ids.")
    if len(found) > 1:
        ids = ", ".join(
            f"{each.id} ({each.events[0].time.astimezone():%Y-%m-%d %H:%M})" for each in found[-5:]
        )
        raise UsageError(f"{len(found)} files match '{key}'. Give the id of one; the latest are {ids}.")
    return found[0]


def _choose_copy(record: Record, sha256: str | None) -> str:
    """By default the delivered bytes, or else the only copy."""
    choices = [each for each in record.hashes if each.startswith(sha256 or "")]
    delivered = {each.sha256 for each in record.deliveries().values()} & set(choices)
    if len(choices) > 1 and len(delivered) == 1 and not sha256:
        choices = list(delivered)
    if not record.hashes:
        _refuse_if_bundled(record)
        raise ContentError(f"no copy of {record.name} was retained. {_ADVICE}")
    if len(choices) != 1:
        raise UsageError(f"choose one of its copies with --sha256: {', '.join(record.hashes)}")
    return choices[0]


async def fetch_retained(
    storage: Storage, record: Record, sha256: str | None, by: str
) -> AsyncGenerator[bytes, None]:
    """It is on record before the first byte leaves."""
    chosen = _choose_copy(record, sha256)
    holder = await _holder_of(storage, record, chosen)
    names = (each.name for each in record.deliveries().values() if each.sha256 == chosen)
    name, transfer = next(names, posixpath.basename(record.name)), record.events[0].headers["transfer"]
    data = {"file": record.id, "transfer": transfer, "name": name, "sha256": chosen, "by": by}
    message = printable(f"{by} downloads {name} ({record.id})")
    await storage.log.append([Event(type="content.downloaded", message=message, data=data)])
    return storage.content.read(holder, chosen)


async def prepare_replay(storage: Storage, record: Record, reason: str, by: str = "") -> Replay:
    """Checks the retained bytes, and changes nothing. `by` is by default this process's user."""
    _refuse_if_bundled(record)
    plan = record.deliveries()
    if not plan and record.events[0].data.get("remember", {}).get("why") == "delivered":  # the rest is pruned
        raise ContentError(f"the log has no copy of {record.name} any more. {_ADVICE}")
    if not plan:
        raise UsageError(
            f"{record.name} has not been delivered, so there is nothing to replay. See `ferrybus status`."
        )
    holders = {each.sha256: await _holder_of(storage, record, each.sha256) for each in plan.values()}
    return Replay(record, plan, holders, reason, by or current_user())


async def open_replay(run: Run, replay: Replay) -> Pickup:
    """A pickup of its own, with no source and a plan that is final. From here on it is like any other."""
    record, first = replay.record, replay.record.of_type("file.found")[-1].data
    if waiting := next(
        (each for each in run.journal.ledger.pickups.values() if each.replays == record.id), None
    ):
        raise UsageError(f"an earlier replay of it ({waiting.id}) is unfinished. See `ferrybus status`.")
    pickup = Pickup(os.urandom(8).hex(), record.name, _NO_SOURCE, "", Version(*first["version"]))
    for sha256, holder in replay.holders.items():
        await run.storage.content.share(holder, sha256, run.spool_of(pickup.id))
    plan = {key: each._asdict() for key, each in replay.plan.items()}
    await run.journal.commit(
        run.journal.file_event(
            pickup,
            "file.found",
            f"taken from the copy of {record.id}",
            {**first, "source": _NO_SOURCE, "path": "", "marker": None},
        ),
        run.journal.file_event(pickup, "file.planned", "to be delivered again", {"plan": plan}),
        run.journal.file_event(
            pickup,
            "file.replayed",
            f"{replay.by} replays it: {replay.reason}",
            {"of": record.id, "by": replay.by, "reason": replay.reason},
        ),
    )
    return run.journal.ledger.pickups[pickup.id]


def _refuse_if_bundled(record: Record) -> None:
    for tie in record.of_type("file.bundled"):
        raise UsageError(
            f"{record.name} is part of a batch or set, which is kept and replayed as a whole. "
            f"Give its id, {tie.data['bundle_id']}."
        )


async def _holder_of(storage: Storage, record: Record, sha256: str) -> str:
    """One whose copy is there and whole."""
    problem = f"the delivered bytes of {record.name} were not retained. {_ADVICE}"
    for event in record.of_type("file.retained"):
        if sha256 in event.data["hashes"]:
            try:
                async for _ in storage.content.read(event.data["holder"], sha256):
                    pass
                return str(event.data["holder"])
            except ContentError as error:
                problem = f"the copy of {record.name} has expired or is damaged: {error}"
    raise ContentError(problem)
