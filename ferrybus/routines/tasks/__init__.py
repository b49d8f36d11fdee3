"""Types of task. Users' own derive from `Task`."""

from ferrybus.foundation.plugins import Registry
from ferrybus.routines.tasks.base import Cancellation, Task, TaskContext, TaskResult

__all__ = ["TASKS", "Cancellation", "Task", "TaskContext", "TaskResult"]

TASKS = Registry(
    "task",
    "ferrybus.tasks",
    Task,  # type: ignore[type-abstract]
    {
        "transfer": "ferrybus.routines.tasks.transfer:TransferTask",
    },
)
