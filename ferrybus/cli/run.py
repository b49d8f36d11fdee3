"""`ferrybus run`."""

import asyncio
import sys
from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext

from ferrybus.bus.events import Event
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.run_routine import show_plan, show_routine_result
from ferrybus.cli.running import Lines
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.model import Config
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import byte_size, count
from ferrybus.service.operations.results import RoutineResult
from ferrybus.service.operations.running import Caller, RunOptions, load_for_run, require_runnable, run_now
from ferrybus.service.storage.opening import open_storage, refuse_renamed_transfers
from ferrybus.transfer.actions.dry_run import preview_parts
from ferrybus.transfer.feeds import Feed
from ferrybus.transfer.report import Observer, RunResult


def run(options: Namespace) -> int:
    if options.dry_run and options.baseline:
        raise UsageError("use --dry-run alone to see what --baseline would record.")
    config = load_for_run(options.config, options.name)
    if not options.dry_run:
        return asyncio.run(carry_out(config, options.name, options))
    if options.name not in config.transfers:  # a routine's plan touches nothing
        show_plan(config.routines[options.name], as_json=options.json)
        return DONE
    require_runnable(config, options.name)
    return asyncio.run(_dry_run(config, options))


async def carry_out(config: Config, name: str, options: Namespace, *, replay: Feed | None = None) -> int:
    how = RunOptions(options.baseline, options.backoff, options.even_if_paused, replay)
    result = await run_now(config, name, how, _Terminal(options))
    return DONE if result.state in ("succeeded", "empty") else FAILED


class _Terminal(Caller):
    def __init__(self, options: Namespace) -> None:
        super().__init__(stop_on_signal())
        self._options = options

    def observing(self, *, is_transfer: bool) -> AbstractContextManager[Observer]:
        options = self._options
        if is_transfer and sys.stderr.isatty() and sys.stdout.isatty() and not options.json:
            from ferrybus.cli.progress import Bars

            return Bars(verbose=options.verbose)
        return nullcontext(Lines(verbose=options.verbose, as_json=options.json))

    def ended(self, result: RunResult | RoutineResult) -> None:
        if isinstance(result, RunResult):
            _show_result(result, self._options)
        else:
            show_routine_result(result, as_json=self._options.json)

    def replied(self, event: Event) -> None:
        Lines(as_json=self._options.json).event(event)

    def warn(self, text: str) -> None:
        output.complain(f"warning: {text}", "warning")

    def cancelled(self, by: str) -> None:
        output.complain(f"cancelled by {by}", "warning")


async def _dry_run(config: Config, options: Namespace) -> int:
    parts = config.parts(options.name)
    async with open_storage(config.home, create=False) as storage:
        await refuse_renamed_transfers(config, storage.log, [options.name])
        files, faults = await preview_parts(parts, storage, Lines(as_json=options.json))
    for fault in faults:
        output.complain(f"error: {fault}", "error")
    for file in files:
        member = f"{file['member']}: " if "member" in file else ""
        routed = [
            f"{each['destination']} ({'' if each['certain'] else 'perhaps '}{each['route']})"
            for each in file.get("routes", ())
        ]
        line = (
            f"{member}{file['source_name']} -> {file['error'] or ', '.join(routed or file['destinations'])}"
        )
        output.answer(file, line, as_json=options.json)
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
    for file in result.awaiting_approval:
        output.say(f"{file['source_name']} waits for approval ({file['id']}); see `ferrybus status`")
    for file in result.in_doubt:
        output.complain(f"{file['source_name']} is in doubt ({file['id']}); see `ferrybus status`", "error")
    if options.baseline and result.state != "failed":
        output.say(f"{result.transfer}: {count(result.finished, 'file')} recorded as already sent")
    else:
        output.say(result.summary() + (f" ({result.seconds:.1f} s)" if result.state != "empty" else ""))
