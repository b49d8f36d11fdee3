"""What a run of a routine tells its caller."""

from dataclasses import dataclass
from typing import Self

from ferrybus.routines.records import RunRecord


@dataclass(frozen=True)
class TaskOutcome:
    state: str
    message: str


@dataclass(frozen=True)
class RoutineResult:
    routine: str
    run_id: str
    state: str  # `unfinished` if it was stopped, or waits for a connection
    tasks: dict[str, TaskOutcome]
    message: str

    @classmethod
    def of(cls, record: RunRecord) -> Self:
        tasks = {
            name: TaskOutcome(state, result.message if (result := record.results.get(name)) else "")
            for name, state in record.states.items()
        }
        why = f"it waits, because {record.waits_for}" if record.waits_for else "stopped"
        message = record.message if record.state else f"{record.routine}: {why}"
        return cls(record.routine, record.id, record.state or "unfinished", tasks, message)

    def summary(self) -> str:
        return self.message
