"""What a task is, and what it is given."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from ferrybus.bus.events import Event, Level
from ferrybus.endpoints.connection import Connection
from ferrybus.foundation.errors import FerrybusError, Stopped
from ferrybus.foundation.macros import MacroValues
from ferrybus.foundation.plugins import Plugin
from ferrybus.foundation.redaction import redact
from ferrybus.foundation.settings import Settings
from ferrybus.foundation.text import printable
from ferrybus.routines.tasks.files import Files, wait_for
from ferrybus.transfer.context import Storage
from ferrybus.transfer.definition import Transfer
from ferrybus.transfer.report import Observer

EndState = Literal["succeeded", "empty", "failed"]


@dataclass(frozen=True)
class TaskResult:
    """How one attempt at a task ended."""

    state: EndState = "succeeded"  # `empty`: there was nothing to do
    message: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)
    """Recorded in the log, and shown to later tasks. It must be JSON, of at most 64 KiB."""
    reported: bool = False  # the task has logged this failure as an error itself
    interrupted: bool = False  # it was cut off, so nobody knows how much of its work is done
    waits_for: Sequence[Mapping[str, Any]] = ()  # closures: it is attempted again once one of them is over


class Cancellation:
    """Set when the task should stop: on `cancel`, at its time limit, or when the service stops."""

    def __init__(self) -> None:
        self.event = asyncio.Event()  # for async code
        self._flag = threading.Event()

    def request(self) -> None:
        self._flag.set()
        self.event.set()

    @property
    def requested(self) -> bool:
        return self._flag.is_set()

    def wait(self, seconds: float) -> bool:
        """A blocking sleep that cancellation cuts short. True if it did."""
        return self._flag.wait(seconds)

    def raise_if_requested(self) -> None:
        if self.requested:
            raise Stopped("stopped on request")


class Facilities(Protocol):
    """What built-in tasks need of the whole configuration."""

    storage: Storage
    observer: Observer

    @property
    def mail_sender(self) -> str: ...

    async def parts(self, transfer: str) -> Sequence[Transfer]:
        """With connections of their own, for one run."""

    def connect(self, name: str) -> tuple[Connection, str]:
        """With the connection's `path`."""

    async def run_monitors(self, names: Sequence[str]) -> TaskResult:
        """The deadlines, and those monitors; all of them if none is named."""


@dataclass(frozen=True)
class TaskContext:
    """What one attempt at a task is given."""

    routine: str
    task: str
    run_id: str
    member: str  # the connection that this attempt is for, or empty
    attempt: int  # from 1
    due: datetime | None  # None unless a schedule started the run
    results: Mapping[str, TaskResult]  # of the tasks before this one that ran
    macros: MacroValues  # with the time at which the run began, so a repeat gives the same text
    cancellation: Cancellation
    facilities: Facilities = field(repr=False)
    settings: Settings = field(repr=False)  # whose secrets must stay out of the log
    since: int = field(repr=False)  # the log's position before the first attempt
    loop: asyncio.AbstractEventLoop = field(repr=False)
    replay: Mapping[str, str] | None = field(default=None, repr=False)  # for a transfer's own run

    @property
    def key(self) -> str:
        """The same for every attempt, and for nothing else. Give it to a system that drops repeats."""
        return "/".join(filter(None, (self.run_id, self.task, self.member)))

    @property
    def headers(self) -> dict[str, str]:
        headers = {"routine": self.routine, "routine_run": self.run_id, "task": self.task}
        return headers | ({"member": self.member} if self.member else {})

    def log(self, message: str, level: Level = "info") -> None:
        """Write a `task.message` event. From a blocking `execute`; an async one awaits `log_async`."""
        wait_for(self.log_async(message, level), self.loop, "write `await context.log_async(...)`")

    def files(self, connection: str = "") -> Files:
        """The files of a connection, by default the task's own. Use it in a `with`, from blocking code."""
        if not (name := connection or self.member):
            raise FerrybusError("this task needs a connection. Add 'connection: NAME' to it.")
        return Files(*self.facilities.connect(name), self.loop)

    async def log_async(self, message: str, level: Level = "info") -> None:
        text = printable(f"{self.routine}: {self.task}: {redact(str(message), self.settings)[:10_000]}")
        event = Event(type="task.message", message=text, level=level, headers=self.headers)
        await self.facilities.storage.log.append([event])
        self.facilities.observer.event(event)


class Reference(NamedTuple):
    key: str  # of the setting that holds it
    section: Literal["transfers", "monitors", "connections", "smtp"]
    name: str = ""


class Task(Plugin, ABC):
    grace: ClassVar[float] = 5.0
    """Seconds from cancellation until its worker is killed."""

    repeatable = False
    """Whether running it again after an attempt that was cut off can do no harm."""

    @abstractmethod
    def execute(self, context: TaskContext) -> TaskResult | Awaitable[TaskResult | None] | None:
        """Blocking or async. Returning None is success, and any exception is failure."""

    def references(self) -> Iterable[Reference]:
        """What else of the configuration it needs, for `check`."""
        return ()
