"""A routine as it is configured, and the orders that pass between the scheduler, a run and its tasks."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ferrybus.foundation.settings import Duration, OneOrMany, Settings, TimeZone
from ferrybus.routines.schedules import Schedule
from ferrybus.routines.tasks.base import Task, TaskResult

Condition = Literal["succeeded", "empty", "failed", "always"]
MOST_TASKS = 1000


def _with_end_states(value: object) -> object:
    if isinstance(value, str | list):
        raise ValueError(
            "say after which end state, as in {send: succeeded}, {send: [succeeded, empty]} or {send: always}."
        )
    return value


def capability(text: str) -> str:
    """In lower case, so that `DMZ` on a node meets `dmz` in a routine."""
    if not re.fullmatch(r"\w[\w.:-]{0,63}", text):
        raise ValueError(
            "a capability is one word of up to 64 letters, digits and '.:_-'. Write several as [dmz, sap]."
        )
    return text.lower()


Capabilities = OneOrMany[Annotated[str, AfterValidator(capability)]]


class NeedsSettings(Settings):
    needs: Capabilities = []  # noqa: RUF012
    """It runs only on a node or a gateway that has all these capabilities."""


class TaskSettings(Settings):
    after: Annotated[dict[str, OneOrMany[Condition]], BeforeValidator(_with_end_states)] = {}  # noqa: RUF012
    """The tasks that come before this one, each with the end states that let it run. Otherwise it is skipped."""
    join: Literal["all", "any"] = "all"
    """Whether all of `after` must hold, or one is enough. It waits for all of them either way."""
    connection: str | None = None
    """A connection whose data `{CP:xpath}` reads. With a group, the task runs once for each member."""
    time_limit: Annotated[Duration, Field(gt=0)] | None = None
    """Stop an attempt after this long, as failed."""
    retries: int = Field(0, ge=0, le=100)
    """Further attempts after a failure. After one that was cut off, only if the task is repeatable."""
    retry_delay: Duration = 30
    """The pause before each further attempt."""
    repeatable: bool | None = None
    """Whether it may run again after an attempt that was cut off. Default: only where its type makes that safe."""
    in_core: bool = False
    """Run it in the service's own process. That starts sooner, but a crash or a hang then harms the service."""
    needs: Capabilities = []  # noqa: RUF012
    """It runs only on a node or a gateway that has all these capabilities, and those of its routine and transfer."""


class RoutineSettings(Settings):
    group: str = ""
    """The teams that have this group see the routine, if they also see each transfer that it runs."""
    time_limit: Annotated[Duration, Field(gt=0)] | None = None
    """Stop a run after this long, as failed."""
    timezone: TimeZone | None = None
    """The time zone of macros and of the schedule, such as Europe/Helsinki. Default: this machine's."""
    calendar: str | None = None
    """The calendar whose dates are no working days for a macro such as %Date-1wd%. Default: only weekends."""
    needs: Capabilities = []  # noqa: RUF012
    """Capabilities that each of its tasks needs."""


@dataclass(frozen=True)
class Node:
    """A task in its place in the graph."""

    name: str
    type: str
    settings: TaskSettings
    instances: Mapping[str, Task]  # by member of its group; under "" if it has none
    members_at_once: int = 1
    needs: frozenset[str] = frozenset()  # its own, its routine's and its transfer's

    def is_repeatable(self, member: str) -> bool:
        chosen = self.settings.repeatable
        return self.instances[member].repeatable if chosen is None else chosen

    def may_run(self, states: Mapping[str, str]) -> bool:
        met = [{"always", states[name]} & set(wanted) for name, wanted in self.settings.after.items()]
        return any(met) if met and self.settings.join == "any" else all(met)


@dataclass(frozen=True)
class Routine:
    """A graph of tasks, and when it runs."""

    name: str
    settings: RoutineSettings
    nodes: Mapping[str, Node]
    schedule: Schedule | None = None
    is_transfer: bool = False
    """A transfer standing alone. Its own events are the record of its runs, so an idle poll writes none."""
    is_quiet: bool = False
    """Its one task is repeatable, and so frequent that scheduled runs are recorded only if they fail."""

    @property
    def is_repeatable(self) -> bool:
        return self.is_transfer or self.is_quiet

    @property
    def needs(self) -> set[frozenset[str]]:
        """The sets of capabilities that its tasks need, each in one place."""
        return {node.needs for node in self.nodes.values() if node.needs}


@dataclass(frozen=True)
class RunRequest:
    """With neither `due` nor `by`, it only takes up a run that is open."""

    routine: str
    due: datetime | None = None
    by: str | None = None  # who starts it by hand

    def new_run_id(self, setbacks: int = 0) -> str:
        if self.due is None:
            return str(uuid.uuid4())
        tick = f"ferrybus:{self.routine}:{self.due.astimezone(UTC).isoformat()}"
        tick += f":{setbacks}" if setbacks else ""
        return str(uuid.uuid5(uuid.NAMESPACE_URL, tick))


@dataclass(frozen=True)
class Assignment:
    """One attempt at one task. It holds only JSON, so `asdict` can carry it to another process."""

    routine: str
    task: str
    run_id: str
    began: str  # the run, in ISO 8601
    member: str = ""
    attempt: int = 1
    due: str | None = None
    since: int = 0  # the log's position before the first attempt
    results: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each a TaskResult's fields
    replay: Mapping[str, str] | None = None  # what the run is to send again, in place of its usual work


Begin = Callable[[str], Awaitable[None]]
Perform = Callable[[Assignment, asyncio.Event, Begin], Awaitable[TaskResult]]
"""Carries out an assignment, here or in a worker.

It awaits `Begin` once, with a description of who executes, when it has room and before the task can act. So waiting
counts towards no time limit. If the event is set before that, it raises Stopped. After that, the event cancels the
task, which is ended by force once its `grace` has passed. Whatever becomes of the task or its process is a result.
"""
