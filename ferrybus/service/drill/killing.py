"""Running a victim: carrying out its requests, and killing it at one of them."""

import asyncio
import multiprocessing
import os
import posixpath
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe
from subprocess import DEVNULL
from typing import Any

from ferrybus.endpoints import LoginFailed, Missing, Passing
from ferrybus.endpoints.errors import classify
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.programs import KeptProcess
from ferrybus.service.drill.scratch import Scratch
from ferrybus.service.drill.target import MARKER_SUFFIX, SideName
from ferrybus.service.drill.victim import Ending, Job, Request

_NURSERY = "from ferrybus.service.drill.victim import Pipe, serve; serve(Pipe(0))"
_CHANGES = {
    "write": "writing",
    "append": "appending to",
    "rename": "renaming",
    "remove": "removing",
    "set_modified": "setting the time of",
}


@contextmanager
def nursery() -> Iterator[Pipe]:
    """The way to the process that forks victims."""
    ours, theirs = multiprocessing.Pipe()
    with theirs:
        process = KeptProcess(
            [sys.executable, "-P", "-c", _NURSERY], os.environ, stdin=theirs, stdout=DEVNULL
        )
    with ours, closing(process):
        yield ours


@dataclass
class Stage:
    pipe: Pipe
    sides: Mapping[SideName, Scratch]
    name: str  # of the test file
    let_others_act: Callable[[SideName], Awaitable[None]]
    stop: asyncio.Event

    async def run(self, job: Job, kill_at: int | None = None) -> Ending | str:
        """Returns the step at which it was killed, in words, or how it ended if it has no such step.

        Steps lie before, within and after each change to a folder, so on both sides of each commit between them.
        """
        try:
            self.pipe.send(job)
            ending = await self._attend(await self._receive(), kill_at)
            await self._receive()  # it has ended, and its lease with it
        except (EOFError, ConnectionError):
            raise FerrybusError("a test delivery's process ended without the drill's doing.") from None
        return ending

    async def _attend(self, victim: int, steps_left: int | None) -> Ending | str:
        while isinstance(request := await self._receive(), Request):
            if self.stop.is_set():
                raise Stopped("the drill was stopped")
            moments = self._moments(request)
            if steps_left is not None and steps_left < len(moments):
                await self._carry_out_until(moments[steps_left], request)
                os.kill(victim, signal.SIGKILL)
                await self.let_others_act(request.side)
                return f"{moments[steps_left]} {_CHANGES[request.verb]} {self._subject(request)}"
            steps_left = None if steps_left is None else steps_left - len(moments)
            answer = await self._answer(request)
            if moments:
                await self.let_others_act(request.side)
            self.pipe.send(answer)
        if not isinstance(request, Ending):
            raise EOFError
        return request

    async def _receive(self) -> Any:
        return await asyncio.to_thread(self.pipe.recv)

    def _moments(self, request: Request) -> list[str]:
        if request.verb not in _CHANGES:
            return []
        is_whole_or_absent = self.sides[request.side].connection.endpoint.atomic_write
        has_middle = request.verb in ("write", "append") and request.value and not is_whole_or_absent
        return ["before", "half way through", "after"] if has_middle else ["before", "after"]

    async def _carry_out_until(self, moment: str, request: Request) -> None:
        if moment == "after":
            await self._answer(request)
        elif moment != "before":  # breaking the connection off instead would cost a login
            await self._answer(request._replace(value=request.value[: len(request.value) // 2]))

    async def _answer(self, request: Request) -> Any:
        try:
            return await _perform(self.sides[request.side], request)
        except Exception as error:
            if isinstance(fault := classify(error), Passing | LoginFailed):
                raise fault from None
            # The victim's own connection says where it happened.
            cause = error.__cause__ if fault.connection and isinstance(error.__cause__, Exception) else error
            return type(fault)(str(classify(cause)))

    def _subject(self, request: Request) -> str:
        name = posixpath.basename(request.path)
        if "-witness-" in name:
            return "the witness"
        if name.endswith(MARKER_SUFFIX) or ".marker" in name:
            return f"the {request.side}'s marker"
        if request.side == "source":
            return "the source file" if name == self.name else "the claim"
        return "the final file" if name == self.name else "the temporary file"


async def _perform(scratch: Scratch, request: Request) -> object:
    connection, path = scratch.connection, request.path
    match request.verb:
        case "read":
            return await scratch.read(path)
        case "write":
            return await scratch.write(path, request.value, replace=request.replace)
        case "append":
            await scratch.append(path, request.value)
        case "rename":
            await scratch.rename(path, request.value, replace=request.replace)
        case "remove":
            if not await scratch.remove(path):
                raise Missing("no such file")
        case "set_modified":
            await connection.set_modified(path, request.value)
        case _:
            return await getattr(connection.endpoint, request.verb)(path)
    return None
