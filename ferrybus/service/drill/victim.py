"""The process that gets killed: the real engine, whose endpoints pass each request to the drill.

So all test deliveries share the drill's one login, and the drill sees every step from outside.
"""

import asyncio
import gc
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ferrybus.config.home import Home
from ferrybus.endpoints import Entry, FolderEndpoint, Settings
from ferrybus.endpoints.base import Ability
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.service.drill.scratch import TRANSFER_ID
from ferrybus.service.drill.target import Options, SideName
from ferrybus.service.storage.opening import open_storage
from ferrybus.transfer.definition import Destination, Source, Transfer
from ferrybus.transfer.run import run_transfer
from ferrybus.transfer.settings import DestinationSettings, SourceSettings, TransferSettings


class Request(NamedTuple):
    side: SideName
    verb: str
    path: str
    value: Any = None  # the bytes, the new path, an offset or a time
    replace: bool = False


class Ending(NamedTuple):
    in_doubt: int = 0
    errors: Sequence[str] = ()


@dataclass(frozen=True)
class Place:
    folder: str
    options: Options
    abilities: frozenset[Ability]
    exact_sizes: bool
    atomic_write: bool


@dataclass(frozen=True)
class Job:
    state: Path
    source: Place
    destination: Place
    in_doubt: str
    most_runs: int


class _Relayed(FolderEndpoint):
    """It waits for each answer without yielding, so requests reach the drill one at a time."""

    def __init__(self, pipe: Pipe, side: SideName, place: Place) -> None:
        super().__init__(Settings())
        self._pipe, self._side, self._abilities = pipe, side, place.abilities
        self.exact_sizes, self.atomic_write = place.exact_sizes, place.atomic_write

    @property
    def address(self) -> str:
        return f"drill://{self._side}"

    def can(self, operation: Ability) -> bool:
        return operation in self._abilities

    async def list(self, folder: str) -> Sequence[Entry]:
        return tuple(self._ask("list", folder))

    async def stat(self, path: str) -> Entry:
        entry: Entry = self._ask("stat", path)
        return entry

    async def read(
        self, path: str, *, offset: int = 0, size: int | None = None
    ) -> AsyncGenerator[bytes, None]:
        if content := self._ask("read", path)[offset:]:
            yield content

    async def write(self, path: str, chunks: AsyncIterator[bytes], *, replace: bool) -> int | None:
        size: int | None = self._ask("write", path, b"".join([each async for each in chunks]), replace)
        return size

    async def append(self, path: str, chunks: AsyncIterator[bytes]) -> None:
        self._ask("append", path, b"".join([each async for each in chunks]))

    async def rename(self, source: str, target: str, *, replace: bool) -> None:
        self._ask("rename", source, target, replace)

    async def remove(self, path: str) -> None:
        self._ask("remove", path)

    async def make_folder(self, path: str) -> None:
        self._ask("make_folder", path)

    async def sync_folder(self, path: str) -> bool:
        return bool(self._ask("sync_folder", path))

    async def set_modified(self, path: str, modified_ns: int) -> None:
        self._ask("set_modified", path, modified_ns)

    def _ask(self, verb: str, path: str, value: object = None, replace: bool = False) -> Any:
        try:
            self._pipe.send(Request(self._side, verb, path, value, replace))
            answer = self._pipe.recv()
        except (EOFError, OSError):  # the drill itself has been killed
            os._exit(1)
        if isinstance(answer, Exception):
            raise answer
        return answer


def serve(pipe: Pipe) -> None:
    """Fork a victim for each job, so that none pays for the imports. It sends its id, and None follows its end."""
    for model in (TransferSettings, SourceSettings, DestinationSettings):
        model.model_rebuild()
    gc.freeze()
    with suppress(EOFError, ConnectionError):
        while True:
            job = pipe.recv()
            if (victim := os.fork()) == 0:
                _deliver(pipe, job)
            os.waitpid(victim, 0)
            pipe.send(None)


def _deliver(pipe: Pipe, job: Job) -> NoReturn:
    try:
        pipe.send(os.getpid())
        pipe.send(asyncio.run(_run_until_quiet(pipe, job)))
    except Exception as error:
        pipe.send(Ending(errors=[describe(error)]))
    finally:
        os._exit(0)


async def _run_until_quiet(pipe: Pipe, job: Job) -> Ending:
    def side(name: SideName, place: Place) -> tuple[Connection, str]:
        return Connection(_Relayed(pipe, name, place), "drill", name), place.folder

    transfer = Transfer(
        TRANSFER_ID,
        TransferSettings.parse({"in_doubt": job.in_doubt, "retries": 0}, job.state),
        Source(*side("source", job.source), SourceSettings.parse(dict(job.source.options), job.state)),
        [],
        {
            "": Destination(
                *side("destination", job.destination),
                DestinationSettings.parse(dict(job.destination.options), job.state),
            )
        },
        _no_other_system,
    )
    async with open_storage(Home(job.state), create=True) as storage:
        for _ in range(job.most_runs):
            if (result := await run_transfer(transfer, storage)).state != "succeeded":
                break
    errors = [*(each["error"] for each in result.failed), *result.errors]
    return Ending(len(result.in_doubt), [re.sub(r"drill://\w+(/~/)?", "", each) for each in errors])


def _no_other_system(_: object) -> NoReturn:
    raise FerrybusError("a drill reaches no other system")
