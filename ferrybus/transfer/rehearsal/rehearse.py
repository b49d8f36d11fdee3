"""One run of a transfer on a sample. The engine is the real one, from the survey to the last rename."""

import posixpath
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, cast
from zoneinfo import ZoneInfo

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.endpoints.connection import Connection
from ferrybus.endpoints.sending_connection import SendingConnection
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.names import path_below
from ferrybus.processing_steps import File
from ferrybus.processing_steps.approve import WHY
from ferrybus.transfer.content.scratch import Scratch
from ferrybus.transfer.context import Run, Storage
from ferrybus.transfer.definition import Destination, Side, Source, Steps, Transfer
from ferrybus.transfer.destination.folders import Folders
from ferrybus.transfer.dispatch.carrier import Carrier
from ferrybus.transfer.dispatch.packing import send_found
from ferrybus.transfer.record.journal import Journal
from ferrybus.transfer.record.ledger import Ledger
from ferrybus.transfer.record.memory import Memory
from ferrybus.transfer.record.state import Naming
from ferrybus.transfer.rehearsal.samples import lay_out
from ferrybus.transfer.rehearsal.stand_ins import (
    ScratchContent,
    ScratchFolders,
    ScratchReceiver,
    step_for_test,
)
from ferrybus.transfer.report import Observer, RunResult
from ferrybus.transfer.source.survey import survey

_RUN_ID = uuid.UUID(int=0, version=4)
# These only decide when a file goes and what is kept of it. One file at a time gets the same numbers each time.
_TRANSFER = {"not_after": None, "duplicates": None, "retain": False, "retries": 0, "parallel": 1}
_SOURCE = {"quiet_for": 0, "recheck_for": 0}
_DESTINATION = {"mode": None, "keep_modified": False}


class Delivered(NamedTuple):
    destination: Destination
    path: str  # below the part of the destination's `path` that has no macro
    file: File


@dataclass
class Outcome(Observer):
    """What became of a sample."""

    delivered: list[Delivered] = field(default_factory=list)
    routes: set[str] = field(default_factory=set)  # that took it, whatever their steps made of it
    errors: dict[str, str] = field(default_factory=dict)  # each with its cause, which lacks the file's name
    needs_approval: bool = False
    skipped: list[str] = field(default_factory=list)  # the steps that it came to, and that did not run
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        self.notes.append(text)


@dataclass(frozen=True)
class _StoppedClock(Transfer):
    time: datetime = field(kw_only=True)

    def now(self) -> datetime:
        return self.local(self.time)


class _RepeatableRun(Run):
    _namings = -1  # the run's own comes first

    def new_naming(self, sequence: int) -> Naming:
        self._namings += 1
        return super().new_naming(sequence)._replace(guid=str(uuid.UUID(int=self._namings, version=4)))


class Rehearsal:
    """`log` is an empty one, and is not written. What is delivered can be read until `close`."""

    def __init__(self, transfer: Transfer, time: datetime, log: LogStore, scratch: Path) -> None:
        self._scratch = Scratch(scratch, lambda: None)
        self._content = ScratchContent(self._scratch)
        self._storage = Storage(log, self._content, scratch)
        self._obstacles: list[str] = []
        self._real = transfer
        self._transfer = self._with_stand_ins(time)
        self._outcome = Outcome()
        self._paths: dict[tuple[str, str], None] = {}  # by address, in the order of delivery
        self._encodings: dict[str, str | None] = {}  # by SHA-256, for showing a difference

    def close(self) -> None:
        self._scratch.close()

    async def run(self, sample: Path) -> Outcome:
        """Raises UsageError if the sample cannot be tested."""
        transfer, outcome = self._transfer, self._outcome
        journal = Journal.unrecorded(transfer.id, Ledger(), Memory())
        run = _RepeatableRun(str(_RUN_ID), transfer, self._storage, journal, outcome)
        run.pickup_ids = (f"{number:016x}" for number in count(1))
        result = RunResult(transfer.label, run.id)
        journal.listener = self._follow
        lay_out(sample, transfer.source, _folders_of(transfer.source), run.macros)
        try:
            found = await survey(run)
            if found.waiting or not found.ready:
                raise UsageError(
                    f"no file of the sample is ready: {'; '.join(outcome.notes) or 'it has none'}."
                )
            await send_found(run, Carrier(run, Folders(run), result, honour_backoff=False), found)
        finally:
            await run.close_connections()
        if self._obstacles:
            raise UsageError(self._obstacles[0])
        outcome.delivered = list(self._delivered())
        outcome.routes |= {each.destination.route.name for each in outcome.delivered}
        return outcome

    def _follow(self, event: Event) -> None:
        data, outcome = event.data, self._outcome
        if event.type in ("step.completed", "step.failed"):
            route = data.get("route", "").partition("/")[0]
            outcome.routes.add(route)
            self._encodings |= {each["sha256"]: each["encoding"] for each in data.get("outputs", ())}
            outcome.needs_approval |= WHY in data.get("details", ())
            of_routes = (each.steps for each in self._real.destinations.values() if each.route.name == route)
            step_type, step = (next(of_routes) if route else self._real.steps)[data["number"] - 1]
            if step.in_tests == "skip" and step_type not in outcome.skipped:
                outcome.skipped.append(step_type)
        elif event.type == FileEvent.DELIVERED:
            self._paths[data["address"], data["path"]] = None
        elif event.type in (FileEvent.FAILED, FileEvent.BLOCKED):
            outcome.errors[event.message] = data.get("error") or data["in_the_way"]["why"]

    def _delivered(self) -> Iterator[Delivered]:
        for destination in self._transfer.destinations.values():
            for path, file in self._files_at(destination):
                yield Delivered(destination, path, replace(file, encoding=self._encodings.get(file.sha256)))

    def _files_at(self, destination: Destination) -> Iterator[tuple[str, File]]:
        connection = destination.connection
        if isinstance(connection, SendingConnection):
            yield from ((each.name, each) for each in cast(ScratchReceiver, connection.receiver).files)
            return
        root = destination.locate_fixed(destination.settings.path)
        for address, path in self._paths:
            if address == connection.address:
                yield path_below(root, path) or posixpath.basename(path), _folders_of(destination).files[path]

    def _with_stand_ins(self, time: datetime) -> Transfer:
        real, source = self._real, self._real.source
        zone = real.settings.timezone or "UTC"
        own: dict[str, Any] = {
            "settings": real.settings.model_copy(update=_TRANSFER | {"timezone": zone}),
            "source": Source(
                self._folders("source", source), source.base, source.settings.model_copy(update=_SOURCE)
            ),
            "steps": self._steps(real.steps, ""),
            "destinations": {key: self._destination(each) for key, each in real.destinations.items()},
        }
        kept = {each.name: getattr(real, each.name) for each in fields(real) if each.init}
        return _StoppedClock(**kept | own, time=time.replace(tzinfo=time.tzinfo or ZoneInfo(zone)))

    def _destination(self, real: Destination) -> Destination:
        label, there = f"to-{real.key}" if real.key else "destination", real.connection
        return replace(
            real,
            connection=(
                SendingConnection(ScratchReceiver(label, self._content, there.receiver), "test", there.name)
                if isinstance(there, SendingConnection)
                else self._folders(label, real)
            ),
            settings=real.settings.model_copy(update=_DESTINATION),
            steps=self._steps(real.steps, f" of the route {real.route.name}"),
        )

    def _folders(self, label: str, real: Side) -> Connection:
        return Connection(ScratchFolders(label, self._content), "test", real.connection.name)

    def _steps(self, real: Steps, whose: str) -> Steps:
        return [
            (step_type, step_for_test(f"step {number} ({step_type}){whose}", step, self._obstacles))
            for number, (step_type, step) in enumerate(real, start=1)
        ]


def _folders_of(side: Side) -> ScratchFolders:
    return cast(ScratchFolders, side.connection.endpoint)
