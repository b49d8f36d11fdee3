"""The cleaner of old versions of the configuration."""

from datetime import timedelta

from ferrybus.config.sections.housekeeping_settings import VersionCleanerSettings
from ferrybus.foundation import clock
from ferrybus.foundation.text import count
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.serve.config_versions import drop_versions
from ferrybus.service.workers.task_runner import Performer


async def run(performer: Performer, settings: VersionCleanerSettings, context: TaskContext) -> TaskResult:
    older_than = clock.now() - timedelta(seconds=settings.keep)
    dropped = await drop_versions(performer.storage, older_than, settings.keep_last)
    message = f"removed {count(dropped, 'version')} of the configuration"
    return TaskResult("succeeded" if dropped else "empty", message, {"versions": dropped})
