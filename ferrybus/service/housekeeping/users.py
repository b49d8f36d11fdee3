"""The cleaner of ended sessions and, where an age is set, of inactive users."""

from datetime import timedelta

from ferrybus.bus.store import LogError, LogStore
from ferrybus.config.sections.housekeeping_settings import UserCleanerSettings
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError
from ferrybus.foundation.text import count
from ferrybus.routines.tasks.base import TaskContext, TaskResult
from ferrybus.service.accounts.records import last_use
from ferrybus.service.accounts.removal import remove_user
from ferrybus.service.accounts.sessions import drop_ended_sessions
from ferrybus.service.accounts.users import LastAdmin, all_users, require_user
from ferrybus.service.workers.task_runner import Performer


async def run(performer: Performer, settings: UserCleanerSettings, context: TaskContext) -> TaskResult:
    log = performer.storage.log
    sessions = await drop_ended_sessions(log, performer.config.console.sessions)
    removed, troubles = 0, list[str]()
    for name in await _inactive(log, settings):
        try:
            await remove_user(log, name, "housekeeping", settings.successor)
            removed += 1
        except LastAdmin:
            continue
        except LogError:
            raise
        except FerrybusError as error:
            troubles.append(f"{name} stays: {error}")
    message = "; ".join(
        [f"removed {count(removed, 'user')} and {count(sessions, 'ended session')}", *troubles[:5]]
    )
    data = {"users": removed, "sessions": sessions}
    return TaskResult(
        "failed" if troubles else "succeeded" if removed or sessions else "empty", message, data
    )


async def _inactive(log: LogStore, settings: UserCleanerSettings) -> list[str]:
    """The longest away come first, so that the admin who stays is the one who was here last."""
    if not (settings.inactive_for and settings.successor):
        return []
    successor = await require_user(log, settings.successor)
    seen = [
        (await last_use(log, each.id) or each.created, each.name)
        for each in await all_users(log)
        if each.id != successor.id
    ]
    return [
        name for last, name in sorted(seen) if clock.now() - last >= timedelta(seconds=settings.inactive_for)
    ]
