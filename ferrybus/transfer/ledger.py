"""A transfer's streams in the log, and their present state."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal, Self

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.transfer.state import Pickup, Remembered, Workspace, fold

STREAMS = "transfer/"


def stream_name(
    transfer_id: str, kind: Literal["file", "folder", "run", "sequence", "health"], key: str = ""
) -> str:
    return f"{STREAMS}{transfer_id}/{kind}/{key}"


def spool_holder(transfer_id: str, pickup_id: str) -> str:
    return f"spool/{transfer_id}/{pickup_id}"


def lease_name(transfer_id: str) -> str:
    return STREAMS + transfer_id


@dataclass
class Ledger:
    pickups: dict[str, Pickup] = field(default_factory=dict)  # oldest first
    remembered: dict[str, Remembered] = field(default_factory=dict)
    workspaces: dict[str, Workspace] = field(default_factory=dict)
    unfinished_runs: list[str] = field(default_factory=list)
    sequence: int = 0
    trouble: Event | None = None  # why the last run failed, if that was not the fault of one file

    @classmethod
    async def load(cls, store: LogStore, transfer_id: str) -> Self:
        ledger = cls()
        pickups = []
        async for stream, events in store.all_open_streams(f"{STREAMS}{transfer_id}/"):
            _, _, kind, key = stream.split("/")
            data = events[0].data
            if kind == "file":
                file = fold(events)
                if isinstance(file, Pickup):
                    pickups.append((events[0].position, file))
                else:
                    ledger.remembered[key] = file
            elif kind == "folder":
                ledger.workspaces[stream] = Workspace(stream, data["endpoint"], data["path"], data["witness"])
            elif kind == "run":
                ledger.unfinished_runs.append(key)
            elif kind == "sequence":
                ledger.sequence = data["sequence"]
            elif kind == "health":
                ledger.trouble = events[0]
        ledger.pickups = {pickup.id: pickup for _, pickup in sorted(pickups, key=lambda pair: pair[0])}
        return ledger


async def transfers_with_open_streams(store: LogStore) -> AsyncIterator[str]:
    after = ""
    while page := await store.open_streams(STREAMS, after=after, limit=1):
        transfer_id = next(iter(page)).split("/")[1]
        yield transfer_id
        after = f"{STREAMS}{transfer_id}/~"  # past all of its streams
