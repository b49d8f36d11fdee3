"""Types of task. Users' own derive from `Task`."""

from ferrybus.foundation.plugins import Registry
from ferrybus.foundation.secrets import Secret
from ferrybus.foundation.settings import Settings
from ferrybus.routines.tasks.base import Cancellation, Task, TaskContext, TaskResult

__all__ = ["TASKS", "Cancellation", "Secret", "Settings", "Task", "TaskContext", "TaskResult"]

TASKS = Registry(
    "task",
    "ferrybus.tasks",
    Task,  # type: ignore[type-abstract]
    {
        "transfer": "ferrybus.routines.tasks.transfer:TransferTask",
        "shell": "ferrybus.routines.tasks.shell:ShellTask",
        "sql": "ferrybus.routines.tasks.sql:SqlTask",
        "mail": "ferrybus.routines.tasks.mail:MailTask",
        "monitor": "ferrybus.routines.tasks.monitor:MonitorTask",
        "report": "ferrybus.routines.tasks.report:ReportTask",
    },
)
