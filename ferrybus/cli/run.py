"""`ferrybus run`."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING

from ferrybus.bus.event_types import FileEvent
from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.cli.main import DONE, FAILED, begin_collecting_garbage
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, UsageError, suggest
from ferrybus.foundation.text import byte_size, count
from ferrybus.routines.controls import on_cancel, paused
from ferrybus.routines.records import drop_retry
from ferrybus.service.storage.opening import open_storage, refuse_renamed_transfers
from ferrybus.service.storage.renames import Names
from ferrybus.service.storage.state_copies import require_own_work
from ferrybus.transfer.context import Storage
from ferrybus.transfer.feeds import Baseline, Feed
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.report import Observer, RunResult

if TYPE_CHECKING:
    from ferrybus.service.serve.monitors import Monitoring

_CATCH_UP_SECONDS = 5.0
_ALWAYS_SHOWN = {
    FileEvent.DELIVERED,
    FileEvent.SKIPPED,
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


def run(options: Namespace) -> int:
    if options.dry_run and options.baseline:
        raise UsageError("use --dry-run alone to see what --baseline would record.")
    config = load_config(options.config, only=[options.name])
    begin_collecting_garbage()
    if options.name not in config.routines:
        raise UsageError(
            f"there is no transfer or routine '{options.name}'. {suggest(options.name, config.routines)}"
        )
    if options.name in config.transfers or not options.dry_run:  # a routine's plan touches nothing
        _require_needs(config, options.name)
    if options.name not in config.transfers:
        from ferrybus.cli.run_routine import run_routine

        return run_routine(config, options)
    return asyncio.run(
        _dry_run(config, options) if options.dry_run else carry_out(config, options.name, options)
    )


def _require_needs(config: Config, name: str) -> None:
    needed = set[str]().union(*config.routines[name].needs)
    if lacking := ", ".join(sorted(needed.difference(config.service.capabilities))):
        raise UsageError(
            f"{name} needs [{lacking}], which this machine does not declare, so nothing was run. Start it in the "
            f"console, or with POST /api/routines/{name}/run, and it goes to a worker that fits. If this machine "
            "does fit, list that under 'service: capabilities'."
        )


async def carry_out(config: Config, name: str, options: Namespace, *, replay: Feed | None = None) -> int:
    _require_needs(config, name)
    parts, stop = config.parts(name), stop_on_signal()

    def cancel(by: str) -> None:
        output.complain(f"cancelled by {by}", "warning")
        stop.set()

    async with running(config, name, options, stop) as storage:
        await require_own_work(config, storage.log, name)
        async with on_cancel(storage.log, name, None, clock.now(), cancel):
            with _observer(options) as observer:
                result = await run_parts(
                    parts,
                    storage,
                    observer=observer,
                    stop=stop,
                    feed=replay or (Baseline() if options.baseline else None),
                    honour_backoff=options.backoff,
                )
        if not (replay or result.retry_at or stop.is_set()):
            await drop_retry(storage.log, name)
        _show_result(result, options)
    return FAILED if result.state == "failed" else DONE


@asynccontextmanager
async def running(
    config: Config, name: str, options: Namespace, stop: asyncio.Event
) -> AsyncIterator[Storage]:
    """What goes before and after a run by hand."""
    async with open_storage(config.home, create=True) as storage:
        await refuse_renamed_transfers(config, storage.log, config.transfers.keys() & {name})
        await (await Names.load(storage.log, config.written)).record()
        if not (options.even_if_paused or options.baseline) and (pause := await paused(storage.log, name)):
            raise FerrybusError(f"{pause.message}. Use `ferrybus resume {name}`, or add --even-if-paused.")
        monitoring = await _begin_monitors(config, storage)
        yield storage
        if not stop.is_set():
            await _catch_up_addins(config, storage.log)
        if monitoring and not stop.is_set():
            await _send_mail(monitoring, storage.log)


async def _catch_up_addins(config: Config, log: LogStore) -> None:
    """Their trouble is shown, but never changes the exit code."""
    for problem in (*config.warnings, *config.mail_warnings):
        output.complain(f"warning: {problem}", "warning")
    if config.addins:
        from ferrybus.service.serve.addins import catch_up

        for name, trouble in (await catch_up(config, log, list(config.addins), _CATCH_UP_SECONDS)).items():
            output.complain(f"warning: addin {name}: {trouble}", "warning")


async def _begin_monitors(config: Config, storage: Storage) -> "Monitoring | None":
    if not (config.monitors or config.smtp):
        return None
    from ferrybus.service.serve.monitors import Monitoring

    await (monitoring := Monitoring(config, storage)).begin()
    return monitoring


async def _send_mail(monitoring: "Monitoring", log: LogStore) -> None:
    """Like an addin's, this trouble never changes the exit code."""
    from ferrybus.cli.mail_status import summary

    result = await monitoring.once(list(monitoring.watchers), after_run=True)
    for name, outcome in result.outcomes.items():
        if outcome.trouble:
            output.complain(f"warning: monitor {name}: {outcome.trouble}", "warning")
    if trouble := result.trouble or await summary(log):
        output.complain(f"warning: mail waits: {trouble}", "warning")


async def _dry_run(config: Config, options: Namespace) -> int:
    from ferrybus.transfer.actions.dry_run import preview_parts

    parts = config.parts(options.name)
    async with open_storage(config.home, create=False) as storage:
        await refuse_renamed_transfers(config, storage.log, [options.name])
        files, faults = await preview_parts(parts, storage, Lines(as_json=options.json))
    for fault in faults:
        output.complain(f"error: {fault}", "error")
    for file in files:
        if options.json:
            output.say_json(file)
        else:
            member = f"{file['member']}: " if "member" in file else ""
            output.say(f"{member}{file['source_name']} -> {file['error'] or ', '.join(file['destinations'])}")
    if not options.json:
        size = byte_size(sum(file["size"] or 0 for file in files))
        output.say(f"{options.name}: would take {count(len(files), 'file')}, {size}; nothing was changed")
    return FAILED if faults else DONE


def _show_result(result: RunResult, options: Namespace) -> None:
    if options.json:
        output.say_json({**vars(result), "state": result.state})
        return
    for file in result.held:
        output.complain(f"{file['source_name']} is held ({file['id']}); see `ferrybus status`", "error")
    for file in result.in_doubt:
        output.complain(f"{file['source_name']} is in doubt ({file['id']}); see `ferrybus status`", "error")
    if options.baseline and result.state != "failed":
        output.say(f"{result.transfer}: {count(result.finished, 'file')} recorded as already sent")
    else:
        output.say(result.summary() + (f" ({result.seconds:.1f} s)" if result.state != "empty" else ""))


@contextmanager
def _observer(options: Namespace) -> Iterator[Observer]:
    if sys.stderr.isatty() and sys.stdout.isatty() and not options.json:
        from ferrybus.cli.progress import Bars

        with Bars(verbose=options.verbose) as bars:
            yield bars
    else:
        yield Lines(verbose=options.verbose, as_json=options.json)
