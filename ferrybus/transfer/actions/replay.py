"""Finding a file's retained bytes, and sending what was delivered again."""

import os
import posixpath
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from ferrybus.bus.content import ContentError
from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.text import printable
from ferrybus.foundation.users import current_user
from ferrybus.transfer.actions.trace import trace
from ferrybus.transfer.content.approving import request_for_replay
from ferrybus.transfer.context import Run, Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.feeds import Feed
from ferrybus.transfer.record.approval import Request
from ferrybus.transfer.record.approval_events import file_awaiting_approval
from ferrybus.transfer.record.fold import fold
from ferrybus.transfer.record.intake_events import file_found, file_planned, file_replayed
from ferrybus.transfer.record.ledger import open_file, spool_holder
from ferrybus.transfer.record.snapshots import from_plain
from ferrybus.transfer.record.state import Naming, Pickup, Planned
from ferrybus.transfer.report import RunResult
from ferrybus.transfer.routes import is_named_by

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
            dict.fromkeys(each for event in self.of_type(FileEvent.RETAINED) for each in event.data["hashes"])
        )

    @property
    def naming(self) -> Naming:
        return Naming(**self.of_type(FileEvent.FOUND)[-1].data["naming"])

    def deliveries(self) -> dict[str, Planned]:
        """What arrived, as it was before the destination's `name` was applied."""
        resolved = [each for each in self.of_type(FileEvent.RESOLVED) if each.data["decision"] == "delivered"]
        keys = [event.data["delivery"] for event in self.of_type(FileEvent.DELIVERED) + resolved]
        if plans := self.of_type(FileEvent.PLANNED):
            events = [plans[-1], *self.of_type(FileEvent.PREPARED)]
            latest = (event for event in events if event.position >= plans[-1].position)
            plan = {key: each for event in latest for key, each in event.data["plan"].items()}
            planned = {key: Planned(**plan[key]) for key in keys}
            # An output that went straight from its route's steps is made again, unless a step has retained it.
            return {
                key: made
                if each.awaits_steps and (made := self._as_staged(key, each)).sha256 in self.hashes
                else each
                for key, each in planned.items()
            }
        if not keys:
            return {}
        mode = next((each.data["mode"] for each in reversed(self.events) if "mode" in each.data), None)
        route, naming = keys[0].partition(":")[2], self.naming
        as_found = Planned(
            route, posixpath.basename(self.name), 0, "", None, naming.guid, naming.sequence, mode=mode
        )
        return {keys[0]: self._as_staged(keys[0], as_found._replace(is_routed=bool(route)))}

    def _as_staged(self, key: str, given: Planned) -> Planned:
        """Of an output that was never stored, only the last step and the staging tell."""
        staged = [each.data for each in self.of_type(FileEvent.STAGED) if each.data["delivery"] == key][-1]
        steps = (each.data for each in reversed(self.of_type("step.completed")))
        outputs = (
            each
            for step in steps
            if step.get("route") in (None, given.destination)
            for each in step["outputs"]
        )
        last: dict[str, Any] = next(outputs, {})
        facts = {fact: last[fact] for fact in ("name", "encoding", "values") if fact in last}
        return given._replace(size=staged["size"], sha256=staged["sha256"], awaits_steps=False, **facts)


class Replay(NamedTuple):
    record: Record
    plan: dict[str, Planned]
    holders: dict[str, str]  # by SHA-256
    reason: str
    by: str


async def find_record(storage: Storage, key: str) -> Record:
    """By id, name or hash, as `trace` takes them."""
    found = [Record(story) for story in await trace(storage.log, key) if "pickup" in story[0].headers]
    found = [each for each in found if each.id == key or not each.of_type(FileEvent.REPLAYED)]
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
    file = await open_file(storage.log, str(record.events[0].stream))
    waiting = (
        file.request.files if isinstance(file, Pickup) and file.request and file.missing_approvals else []
    )
    if shown := {each.sha256: each.name for each in waiting if each.sha256.startswith(sha256 or "")}:
        if len(shown) > 1:
            raise UsageError(f"choose one of its parts with --sha256: {', '.join(shown)}")
        (chosen,), holder = shown, spool_holder(record.transfer_id, record.id)
    else:
        chosen = _choose_copy(record, sha256)
        holder = await _holder_of(storage, record, chosen)
    names = chain(
        shown.values(), (each.name for each in record.deliveries().values() if each.sha256 == chosen)
    )
    name, transfer = next(names, posixpath.basename(record.name)), record.events[0].headers["transfer"]
    data = {"file": record.id, "transfer": transfer, "name": name, "sha256": chosen, "by": by}
    message = printable(f"{by} downloads {name} ({record.id})")
    await storage.log.append([Event(type="content.downloaded", message=message, data=data)])
    return storage.content.read(holder, chosen)


async def prepare_replay(
    storage: Storage, record: Record, reason: str, by: str = "", member: str | None = None
) -> Replay:
    """Checks the retained bytes, and changes nothing. `by` is by default this process's user.

    `member` is the only route or member of a group that is to get them.
    """
    _refuse_if_bundled(record)
    plan = record.deliveries()
    if not plan and record.events[0].data.get("remember", {}).get("why") == "delivered":  # the rest is pruned
        raise ContentError(f"the log has no copy of {record.name} any more. {_ADVICE}")
    if not plan:
        raise UsageError(
            f"{record.name} has not been delivered, so there is nothing to replay. See `ferrybus status`."
        )
    plan = {
        key: each for key, each in plan.items() if member is None or is_named_by(each.destination, member)
    }
    if not plan:
        raise UsageError(f"{record.name} was not delivered to '{member}'. See `ferrybus trace`.")
    holders = {each.sha256: await _holder_of(storage, record, each.sha256) for each in plan.values()}
    return Replay(record, plan, holders, reason, by or current_user())


class ReplayFeed(Feed):
    """A run that sends retained bytes in place of the source's files."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay

    def concerns(self, part: Transfer) -> bool:
        return part.id == self._replay.record.transfer_id

    async def begin(self, run: Run) -> None:
        """No member is put off."""

    async def supply(self, run: Run, result: RunResult, carrier: Carrier) -> None:
        if carrier.halted:
            raise FerrybusError(
                "not replayed: 'on_error: stop' lets nothing overtake a file that has not gone."
            )
        await carrier.resume([await open_replay(run, self._replay)])

    def shows_health(self, run: Run, result: RunResult) -> bool:
        return False


async def open_replay(run: Run, replay: Replay) -> Pickup:
    """A pickup of its own, with no source and a plan that is final. From here on it is like any other."""
    record, pickups = replay.record, run.journal.ledger.pickups
    wanted = {each.destination for each in replay.plan.values()}
    for earlier in (each for each in pickups.values() if each.replays == record.id):
        if earlier.complete or wanted & {
            each.member for each in earlier.deliveries.values() if not each.done
        }:
            raise UsageError(f"an earlier replay of it ({earlier.id}) is unfinished. See `ferrybus status`.")
    original = fold([found := record.of_type(FileEvent.FOUND)[-1]])
    assert isinstance(original, Pickup)
    pickup = replace(original, id=os.urandom(8).hex(), source=_NO_SOURCE, path="", marker=None, numbers={})
    for sha256, holder in replay.holders.items():
        await run.storage.content.share(holder, sha256, run.spool_of(pickup.id))
    asked = [
        from_plain(Request, each.data["request"]) for each in record.of_type(FileEvent.AWAITING_APPROVAL)
    ]
    request = request_for_replay(run, replay.plan.values(), asked)
    await run.journal.commit(
        file_found(pickup, f"taken from the copy of {record.id}", found.data.get("destination")),
        file_planned(pickup, "to be delivered again", replay.plan),
        file_replayed(pickup, record.id, replay.by, replay.reason),
        *([file_awaiting_approval(pickup, request)] if request else []),
    )
    return pickups[pickup.id]


def _refuse_if_bundled(record: Record) -> None:
    for tie in record.of_type(FileEvent.BUNDLED):
        raise UsageError(
            f"{record.name} is part of a batch or set, which is kept and replayed as a whole. "
            f"Give its id, {tie.data['bundle_id']}."
        )


async def _holder_of(storage: Storage, record: Record, sha256: str) -> str:
    """One whose copy is there and whole."""
    problem = f"the delivered bytes of {record.name} were not retained. {_ADVICE}"
    for event in record.of_type(FileEvent.RETAINED):
        if sha256 in event.data["hashes"]:
            try:
                async for _ in storage.content.read(event.data["holder"], sha256):
                    pass
                return str(event.data["holder"])
            except ContentError as error:
                problem = f"the copy of {record.name} has expired or is damaged: {error}"
    raise ContentError(problem)
