"""How much work waits for a node: the figure to scale on."""

from ferrybus.bus.store import LogStore
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.routines.controls import pauses
from ferrybus.routines.progress import Progress
from ferrybus.routines.records import RUNS, SCHEDULES, lease_name, open_run_names


async def queue_depth(log: LogStore, config: Config) -> int:
    """Those that are due or have an open run, and that nobody is at work on.

    It comes from the log, so it counts even while no node is there to make jobs. A routine counts once, because
    more nodes would not speed up its runs.
    """
    waiting, now = await open_run_names(log), clock.now()
    for key, mark in (await log.marks(SCHEDULES)).items():
        routine = config.routines.get(key.removeprefix(SCHEDULES))
        if routine and routine.schedule:
            due = Progress.of(mark).next_due(routine.schedule)
            waiting.update([routine.name] if due and due <= now else [])
    held = await log.holders(RUNS)
    return sum(lease_name(name) not in held for name in waiting - (await pauses(log)).keys())
