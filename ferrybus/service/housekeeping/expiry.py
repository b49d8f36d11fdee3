"""The daily look at keys and certificates that expire soon."""

from ferrybus.config.checks.expiry import record_expiring
from ferrybus.config.sections.housekeeping_settings import ExpirySettings
from ferrybus.foundation.text import count
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.workers.task_runner import Performer


async def run(performer: Performer, settings: ExpirySettings, context: TaskContext) -> TaskResult:
    notices = await record_expiring(performer.config, performer.storage.log, settings.warn_before)
    message = f"found {count(len(notices), 'key')} to renew"
    return TaskResult("succeeded" if notices else "empty", message, {"keys": len(notices)})
