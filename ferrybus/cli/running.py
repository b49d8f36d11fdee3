"""What a run by hand prints, and what goes before and after it, for transfers and routines alike."""

import asyncio
from argparse import Namespace
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from ferrybus.bus.event_types import FileEvent, ReplyEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.config.model import Config
from ferrybus.foundation.errors import FerrybusError
from ferrybus.routines.controls import paused
from ferrybus.service.serve.addins import catch_up
from ferrybus.service.storage.opening import open_storage, refuse_renamed_transfers
from ferrybus.service.storage.renames import Names
from ferrybus.transfer.context import Storage
from ferrybus.transfer.replies import matcher
from ferrybus.transfer.report import Observer

_CATCH_UP_SECONDS = 5.0
_ALWAYS_SHOWN = {
    FileEvent.DELIVERED,
    FileEvent.SKIPPED,
    ReplyEvent.ACCEPTED,
    "source.empty",
    "task.finished",
    "task.skipped",
    "task.message",
}
_SAID_OTHERWISE = {"step.failed", "run.finished", "routine.finished"}  # by file.failed, and by the summary


class Lines(Observer):
    """One line for each outcome. Trouble goes to standard error."""

    def __init__(self, *, verbose: bool = False, as_json: bool = False) -> None:
        self._verbose = verbose
        self._as_json = as_json

    def event(self, event: Event) -> None:
        if event.level != "info":
            if self._verbose or event.type not in _SAID_OTHERWISE:
                output.complain(f"{event.level}: {event.message}", event.level)
        elif not self._as_json and (self._verbose or event.type in _ALWAYS_SHOWN):
            output.say(event.message)

    def note(self, text: str) -> None:
        # Standard error is for trouble: cron mails it.
        (output.complain if self._as_json else output.say)(text)


@asynccontextmanager
async def running(
    config: Config, name: str, options: Namespace, stop: asyncio.Event
) -> AsyncIterator[Storage]:
    """What goes before and after a run by hand."""
    async with open_storage(config.home, create=True) as storage, AsyncExitStack() as afterwards:
        await refuse_renamed_transfers(config, storage.log, config.transfers.keys() & {name})
        await (await Names.load(storage.log, config.written)).record()
        if not (options.even_if_paused or options.baseline) and (pause := await paused(storage.log, name)):
            raise FerrybusError(f"{pause.message}. Use `ferrybus resume {name}`, or add --even-if-paused.")
        if config.monitors or config.smtp:
            from ferrybus.cli.monitored_run import monitored  # it loads all that writes and sends mail

            await afterwards.enter_async_context(monitored(config, storage, stop))
        yield storage
        if not stop.is_set():
            if config.askers and await matcher.has_work(storage.log):
                await _match_replies(storage.log, options)
            await _catch_up_addins(config, storage.log)


async def _match_replies(log: LogStore, options: Namespace) -> None:
    """A refusal is no failure of the run that fetched it, so it never changes the exit code."""
    from ferrybus.service.replies import match_replies  # it loads what writes mail

    lines = Lines(as_json=options.json)
    for event in await match_replies(log):
        lines.event(event)


async def _catch_up_addins(config: Config, log: LogStore) -> None:
    """Their trouble is shown, but never changes the exit code."""
    for problem in (*config.warnings, *config.mail_warnings):
        output.complain(f"warning: {problem}", "warning")
    if config.addins:
        for name, trouble in (await catch_up(config, log, list(config.addins), _CATCH_UP_SECONDS)).items():
            output.complain(f"warning: addin {name}: {trouble}", "warning")
