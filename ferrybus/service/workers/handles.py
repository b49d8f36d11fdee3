"""The core's hold on a parent, and on one worker."""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from ferrybus.bus.events import Event
from ferrybus.foundation.errors import FerrybusError, describe
from ferrybus.foundation.process_tree import describe_end
from ferrybus.routines.tasks.base import TaskResult
from ferrybus.service.workers.channel import Channel
from ferrybus.service.workers.setup import Answer, Setup
from ferrybus.transfer.report import Observer

LOAD_SECONDS = 300.0
_FORK_SECONDS = 60.0
_ANSWER_SECONDS = 3.0  # for an idle worker
_SWEEP_SECONDS = 0.5  # for a parent to clear up after a guard that was killed


class NoWorker(FerrybusError):
    pass


class Parent:
    answer: Answer

    def __init__(self) -> None:
        self._line, theirs = socket.socketpair()
        self._line.setblocking(False)
        with theirs:
            # In a session of its own, so that Ctrl-C reaches the core alone.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.parent", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.pid = self._process.pid

    @classmethod
    async def start(cls, setup: Setup) -> Self:
        """It is of use only if its `answer` has no mistakes. Either way, `close` it."""
        try:
            parent = cls()
        except OSError as error:
            raise NoWorker(f"cannot start a process: {describe(error)}") from error
        with ExitStack() as unless_started:
            unless_started.callback(parent.close)
            try:
                async with asyncio.timeout(LOAD_SECONDS):
                    await asyncio.get_running_loop().sock_sendall(parent._line, pickle.dumps(setup))
                    parent.answer = pickle.loads(await parent._read(int.from_bytes(await parent._read(8))))
            except TimeoutError:
                raise NoWorker(f"loading the configuration took over {LOAD_SECONDS:g} s") from None
            except (EOFError, ConnectionError):
                raise NoWorker(f"the process that loaded the configuration {await parent.ended()}") from None
            unless_started.pop_all()
        return parent

    async def _read(self, size: int) -> bytearray:
        received = bytearray()
        while len(received) < size:
            if not (more := await asyncio.get_running_loop().sock_recv(self._line, size - len(received))):
                raise EOFError
            received += more
        return received

    async def ended(self) -> str:
        with suppress(EOFError, ConnectionError):
            await self._read(1)
        while (code := self._process.poll()) is None:
            await asyncio.sleep(0.01)
        return describe_end(code)

    def close(self) -> None:
        self._line.close()
        self._process.kill()
        self._process.wait()

    @asynccontextmanager
    async def worker(self) -> AsyncIterator["Worker"]:
        """After the block, nothing of it is left."""
        with ExitStack() as stack:
            try:
                ours, theirs = zip(
                    *(map(stack.enter_context, socket.socketpair()) for _ in "12"), strict=True
                )
                socket.send_fds(self._line, [b"!"], [each.fileno() for each in theirs])
            except OSError as error:
                raise NoWorker(describe(error)) from error
            for each in theirs:
                each.close()
            stack.callback((guard := await Channel.over(ours[0])).close)
            stack.callback((channel := await Channel.over(ours[1])).close)
            try:
                hello = await asyncio.wait_for(channel.receive(), _FORK_SECONDS)
            except TimeoutError:
                self._process.kill()
                raise NoWorker(f"its parent did not answer within {_FORK_SECONDS:g} s") from None
            if hello is None:
                raise NoWorker("it ended as it began. Is the machine out of memory or of processes?")
            worker = Worker(hello["pid"], guard, channel, asyncio.create_task(_cause_of_end(guard)))
            try:
                yield worker
            finally:
                guard.say_no_more()
                await worker.ending


@dataclass
class Worker:
    pid: int
    guard: Channel
    channel: Channel
    ending: "asyncio.Task[str]"
    logins: Mapping[str, float] = field(default_factory=dict)
    """After an order with `keep`: the seconds for which it stays logged in at each address. If none, it ends."""

    async def is_ready(self) -> bool:
        self.channel.send(ready=True)
        with suppress(TimeoutError):
            return bool(await asyncio.wait_for(self.channel.receive(), _ANSWER_SECONDS))
        return False

    async def log_out(self) -> None:
        self.channel.say_no_more()
        await asyncio.wait([self.ending], timeout=_ANSWER_SECONDS)

    async def carry_out(
        self, order: Mapping[str, Any], stop: asyncio.Event, grace: float, observer: Observer
    ) -> TaskResult:
        is_overdue, self.logins = False, {}

        async def stop_when_asked() -> None:
            nonlocal is_overdue
            await stop.wait()
            self.channel.send(stop=True)
            await asyncio.sleep(grace)
            is_overdue = True
            self.guard.say_no_more()

        self.channel.send(**order, with_events=type(observer).event is not Observer.event)
        stopping = asyncio.create_task(stop_when_asked())
        try:
            while message := await self.channel.receive():
                if "result" in message:
                    self.logins = message["logins"]
                    return TaskResult(**message["result"])
                if "event" in message:
                    observer.event(Event.from_json(message["event"]))
                else:
                    observer.note(message["note"])
            cause = await asyncio.shield(self.ending)
        finally:
            stopping.cancel()
        if is_overdue:
            cause = f"did not stop within {grace:g} s of being asked, and was killed"
        return TaskResult("failed", f"its worker {cause}", interrupted=True)


async def _cause_of_end(guard: Channel) -> str:
    if last := await guard.receive():
        return str(last["ended"])
    await asyncio.sleep(_SWEEP_SECONDS)
    return "was killed, together with the process that guarded it"
