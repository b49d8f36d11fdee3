"""`ferrybus run`."""

import asyncio
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.running import Lines, running
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import UsageError, require_known
from ferrybus.foundation.text import byte_size, count
from ferrybus.routines.controls import on_cancel
from ferrybus.routines.records import drop_retry
from ferrybus.service.storage.opening import open_storage, refuse_renamed_transfers
from ferrybus.service.storage.state_copies import require_own_work
from ferrybus.transfer.actions.dry_run import preview_parts
from ferrybus.transfer.feeds import Baseline, Feed
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.report import Observer, RunResult


def run(options: Namespace) -> int:
    if options.dry_run and options.baseline:
        raise UsageError("use --dry-run alone to see what --baseline would record.")
    config = load_config(options.config, only=[options.name])
    require_known("transfer or routine", options.name, config.routines)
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


@contextmanager
def _observer(options: Namespace) -> Iterator[Observer]:
    if sys.stderr.isatty() and sys.stdout.isatty() and not options.json:
        from ferrybus.cli.progress import Bars

        with Bars(verbose=options.verbose) as bars:
            yield bars
    else:
        yield Lines(verbose=options.verbose, as_json=options.json)
