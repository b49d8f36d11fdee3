"""Storage that is not there is an outage. A transfer remembers which mounts have held its local folders."""

import socket
from collections.abc import Sequence
from functools import partial

from ferrybus.bus.store import LogStore
from ferrybus.endpoints.mounts import ExpectedMounts
from ferrybus.foundation.threads import in_thread
from ferrybus.transfer.context import Run
from ferrybus.transfer.definition import split_id
from ferrybus.transfer.record.journal import open_journal
from ferrybus.transfer.record.memory import Memory, memory_mark, transfers_with_memory

_PATIENCE = 15.0  # seconds for a run to end
_MOST_MACHINES = 32  # containers get a new name at each start


async def expect_mounts(run: Run) -> None:
    """From here on, each act on a local path fails while its share is away."""
    transfer, folders = run.transfer, run.transfer.local_folders(run.macros)
    if not (folders or run.journal.memory.mounts):
        return
    expected = await _learn(run.storage.log, run.journal.memory, split_id(transfer.id)[0], folders)
    run.mounts = expected if expected.types else None
    for each in transfer.connections:
        each.expect_mounts(transfer.id, run.mounts)
    await run.journal.save_memory()


async def require_mounted(log: LogStore, owner: str, folder: str) -> None:
    """For other work than a transfer's. `owner` is its name for `forget-mounts`."""
    memory = await Memory.load(log, owner)
    before = memory.as_mark()
    (await _learn(log, memory, owner, [folder])).require(folder)
    if memory.as_mark() != before:
        await log.append([], marks={memory_mark(owner): memory.as_mark()})


async def _learn(log: LogStore, memory: Memory, owner: str, folders: Sequence[str]) -> ExpectedMounts:
    # Nodes and gateways may have one folder in different ways: one exports it, and the others mount it.
    machine = socket.gethostname() if log.serves_many_machines else ""
    advice = f"If it is gone for good: ferrybus forget-mounts '{owner}'"
    known = memory.mounts.get(machine, {})
    expected = await in_thread(partial(ExpectedMounts, known, folders, advice))
    if expected.types != known:
        memory.mounts = dict([*memory.mounts.items(), (machine, expected.types)][-_MOST_MACHINES:])
    return expected


async def forget_mounts(log: LogStore, transfer_id: str) -> list[str]:
    """Returns their mount points. The next run takes whatever holds its folders then for right."""
    points: set[str] = set()
    for part in await transfers_with_memory(log, transfer_id):
        async with open_journal(log, part, {}, patience=_PATIENCE) as journal:
            points.update(*journal.memory.mounts.values())
            journal.memory.mounts = {}
            await journal.save_memory()
    return sorted(points)
