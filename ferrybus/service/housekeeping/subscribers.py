"""Who still needs old events: those that have yet to start, and those that have left the configuration."""

from datetime import UTC, datetime

from ferrybus.bus.store import LogStore, Mark
from ferrybus.config.loading import read_names
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.log_addins import records
from ferrybus.monitor import memory
from ferrybus.routines.tasks.base import TaskContext

_ABSENT = "housekeeping/absent/"


def configured(config: Config) -> set[str]:
    """Their cursors' names. One with a mistake in its settings counts too."""
    names = read_names(config.files[0])
    addins = {records.key_of(name) for name in (*names["addins"], *config.addins)}
    return addins | {memory.key_of(name) for name in (*names["monitors"], *config.monitors)}


def yet_to_start(config: Config, subscribers: set[str], cursors: dict[str, int]) -> list[str]:
    """The addins that may want the whole log."""
    late = {records.key_of(name) for name, addin in config.addins.items() if addin.general.start == "now"}
    waiting = subscribers - late - set(cursors)
    return sorted(each.removeprefix(records.STREAMS) for each in waiting if each.startswith(records.STREAMS))


async def forget_removed(
    log: LogStore, config: Config, subscribers: set[str], patience: float, context: TaskContext
) -> None:
    """Only one that every cleaning for that long has found missing, and that has read nothing meanwhile."""
    now, known = clock.now().timestamp(), await log.marks(_ABSENT)
    changes: dict[str, Mark | None] = dict.fromkeys(known)
    has_mistakes = bool(config.warnings or config.mail_warnings)  # a name may then be hidden from us
    for cursor, position in (await log.cursors()).items():
        kind, _, rest = cursor.partition("/")
        name = rest.partition("/")[0]
        if kind not in ("addin", "monitor") or f"{kind}/{name}" in subscribers:
            continue
        absence = known.get(_ABSENT + cursor)
        if not absence or absence["position"] != position:
            absence = {"since": now, "position": position}
            until = datetime.fromtimestamp(now + patience, UTC)
            message = (
                f"the {kind} {name} is not in the configuration. Events wait for it until {until:%Y-%m-%d}."
            )
            if rest == name:
                await context.log_async(message, "warning")
        if has_mistakes or now - absence["since"] < patience:
            changes[_ABSENT + cursor] = absence
            continue
        if rest == name:
            await context.log_async(f"events no longer wait for the removed {kind} {name}", "warning")
        await log.drop_cursor(cursor)
    if changes:
        await log.append([], marks=changes)
