"""One test delivery: a producer, a receiver, a kill, the recovery, and the count."""

import asyncio
import shutil
import time
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection as Pipe
from pathlib import Path

from ferrybus.endpoints import Missing
from ferrybus.endpoints.base import Ability
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.local.endpoint import FileEndpoint, FileSettings
from ferrybus.foundation.names import split_extension
from ferrybus.service.drill.abilities import HOUR_NS, Abilities
from ferrybus.service.drill.killing import Stage
from ferrybus.service.drill.scratch import Scratch, made_up, unless_refused
from ferrybus.service.drill.target import MARKER_SUFFIX, Options, SideName, Target
from ferrybus.service.drill.victim import Ending, Job, Place

_RECOVERY_RUNS = 3  # for the file, for the one that follows it, and one that must find nothing
_RELAYED: tuple[Ability, ...] = ("rename", "remove", "append")  # test files are too small to be resumed


@dataclass(frozen=True)
class Outcome:
    killed: str | None  # the step, in words
    lost: int
    doubled: int
    partial: int
    in_doubt: int
    error: str | None  # why the transfer did not come to its end


@dataclass(frozen=True)
class Ground:
    """What all trials of a drill share."""

    target: Target
    scratch: Scratch
    abilities: Abilities
    folder: Path  # on this machine, for one trial at a time
    nursery: Pipe
    stop: asyncio.Event


@dataclass
class _Receiver:
    """Takes the file the moment it appears. Where it may not take it, it still sees each change."""

    scratch: Scratch
    path: str
    earlier: bytes | None  # a file that lay there before, and is left alone
    waits_for_marker: bool
    taken: list[bytes] = field(default_factory=list)

    async def look(self) -> None:
        scratch, marker = self.scratch, _marker_of(self.path)
        try:
            if self.waits_for_marker:
                await scratch.read(marker)
            content = await scratch.read(self.path)
        except Missing:
            return
        if content == self.earlier:
            return
        self.taken.append(content)
        self.earlier = content
        with unless_refused():
            await scratch.remove(self.path)
            self.earlier = None
        if self.earlier is not None:
            with unless_refused():
                await scratch.rename(self.path, scratch.path(scratch.new_name()))
                self.earlier = None


@dataclass
class _Producer:
    """Writes its next file, under the same name, the moment that name is free."""

    scratch: Scratch
    path: str
    to_write: list[bytes]
    writes_marker: bool
    written: list[bytes] = field(default_factory=list)

    async def look(self) -> None:
        scratch = self.scratch
        if not self.to_write or (self.written and await self.waiting() is not None):
            return
        self.written.append(self.to_write.pop(0))
        await scratch.write(self.path, self.written[-1])
        with unless_refused():  # the engine waits out the second in which a young file was written
            await scratch.connection.set_modified(self.path, time.time_ns() - 48 * HOUR_NS)
        if self.writes_marker:
            await scratch.write(_marker_of(self.path), b"", replace=True)

    async def waiting(self) -> bytes | None:
        with suppress(Missing):
            return await self.scratch.read(self.path)
        return None


async def run_trial(ground: Ground, options: Options, kill_at: int | None) -> Outcome:
    shutil.rmtree(ground.folder, ignore_errors=True)
    (ground.folder / "files").mkdir(parents=True)
    local = Scratch(Connection(FileEndpoint(FileSettings()), "file"), str(ground.folder / "files"))
    name, drills_source = ground.scratch.new_name(), ground.target.side == "source"
    source, destination = (ground.scratch, local) if drills_source else (local, ground.scratch)
    taking = {"after": "delete", "quiet_for": 0, **(options if drills_source else {})}
    taking |= {"files": [name]} if taking.get("files") else {"match": name}
    sending = {} if drills_source else options

    contents = [made_up(f"{name} {number}") for number in range(1 + drills_source)]
    producer = _Producer(source, source.path(name), contents, bool(taking.get("marker")))
    earlier = made_up("earlier", 2) if sending.get("if_exists") in ("overwrite", "append") else None
    receiver = _Receiver(destination, destination.path(name), earlier, bool(sending.get("marker")))
    if earlier:
        await destination.write(receiver.path, earlier)
    await producer.look()

    async def let_others_act(side: SideName) -> None:
        await (producer if side == "source" else receiver).look()

    sides: dict[SideName, Scratch] = {"source": source, "destination": destination}
    stage = Stage(ground.nursery, sides, name, let_others_act, ground.stop)

    def job(most_runs: int) -> Job:
        places = _place(source, taking), _place(destination, sending)
        return Job(ground.folder / "state", *places, ground.target.in_doubt, most_runs)

    first = None if kill_at is None else await stage.run(job(1), kill_at)
    ending = await stage.run(job(_RECOVERY_RUNS))
    assert isinstance(ending, Ending)
    await receiver.look()

    prefix = earlier if earlier and sending["if_exists"] == "append" else b""
    taken = [each.removeprefix(prefix) for each in receiver.taken]
    waiting = await producer.waiting()
    missing = [each for each in producer.written if each not in taken]
    error = next(iter(ending.errors), None)
    if waiting is not None and not error and (waiting in missing or taking["after"] != "keep"):
        error = "the file stayed in the source"
    outcome = Outcome(
        first if isinstance(first, str) else None,
        # After an error the file may wait under a hidden name, and the error is the finding.
        lost=0 if ending.errors and not ending.in_doubt else sum(each != waiting for each in missing),
        doubled=sum(max(0, taken.count(each) - 1) for each in producer.written),
        partial=sum(each not in producer.written for each in taken),
        in_doubt=ending.in_doubt,
        error=None if ending.in_doubt else error,
    )
    await ground.scratch.clear()
    return outcome


def _marker_of(path: str) -> str:
    return split_extension(path)[0] + MARKER_SUFFIX


def _place(scratch: Scratch, options: Options) -> Place:
    endpoint = scratch.connection.endpoint
    given = {key: value for key, value in options.items() if value is not None}
    abilities = frozenset(each for each in _RELAYED if endpoint.can(each))
    return Place(scratch.folder, given, abilities, endpoint.exact_sizes, endpoint.atomic_write)
