"""A run on request, in this process, with what goes before and after it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.model import Config
from ferrybus.foundation import clock
from ferrybus.foundation.errors import FerrybusError, UsageError, require_known
from ferrybus.foundation.users import current_user
from ferrybus.routines.controls import on_cancel, paused
from ferrybus.routines.definition import RunRequest
from ferrybus.routines.openings import note_awaited
from ferrybus.routines.records import drop_retry
from ferrybus.service.operations.results import RoutineResult
from ferrybus.service.pausing import pass_on_pauses
from ferrybus.service.storage.opening import open_storage, refuse_renamed_transfers
from ferrybus.service.storage.renames import Names
from ferrybus.service.storage.state_copies import require_own_work
from ferrybus.transfer.context import Storage
from ferrybus.transfer.feeds import Baseline, Feed
from ferrybus.transfer.group_run import run_parts
from ferrybus.transfer.replies import matcher
from ferrybus.transfer.report import Observer, RunResult

_CATCH_UP_SECONDS = 5.0


@dataclass(frozen=True)
class RunOptions:
    baseline: bool = False
    backoff: bool = False
    even_if_paused: bool = False
    replay: Feed | None = None


class Caller:
    """Whoever asked for the run."""

    def __init__(self, stop: asyncio.Event) -> None:
        self.stop = stop

    def observing(self, *, is_transfer: bool) -> AbstractContextManager[Observer]:
        return nullcontext(Observer())

    def ended(self, result: RunResult | RoutineResult) -> None:
        """The work is done. Replies, addins and monitors follow, and never change the result."""

    def replied(self, event: Event) -> None: ...

    def warn(self, text: str) -> None: ...

    def cancelled(self, by: str) -> None: ...


def load_for_run(path: Path, name: str) -> Config:
    config = load_config(path, only=[name])
    require_known("transfer or routine", name, config.routines)
    return config


def require_runnable(config: Config, name: str, *, is_replay: bool = False) -> None:
    config.require_enabled(name)
    needed = set[str]().union(*config.routines[name].needs)
    if lacking := ", ".join(sorted(needed.difference(config.service.capabilities))):
        verb, path = (
            ("Replay", "transfers/files/ID/replay") if is_replay else ("Start", f"routines/{name}/run")
        )
        raise UsageError(
            f"{name} needs [{lacking}], which this machine does not declare, so nothing was run. {verb} it in the "
            f"console, or with POST /api/{path}, and it goes to a worker that fits. If this machine "
            "does fit, list that under 'service: capabilities'."
        )


async def run_now(
    config: Config, name: str, options: RunOptions, caller: Caller
) -> RunResult | RoutineResult:
    require_runnable(config, name, is_replay=options.replay is not None)
    if name not in config.transfers and (options.baseline or options.backoff):
        raise UsageError("--baseline and --backoff are for one transfer, and this is a routine.")
    async with _surroundings(config, name, options, caller) as storage:
        result: RunResult | RoutineResult
        if name in config.transfers:
            result = await _run_transfer(config, name, storage, options, caller)
        else:
            result = await _run_routine(config, name, storage, caller)
        caller.ended(result)
    return result


async def _run_transfer(
    config: Config, name: str, storage: Storage, options: RunOptions, caller: Caller
) -> RunResult:
    def cancel(by: str) -> None:
        caller.cancelled(by)
        caller.stop.set()

    await require_own_work(config, storage.log, name)
    async with on_cancel(storage.log, name, None, clock.now(), cancel):
        with caller.observing(is_transfer=True) as observer:
            result = await run_parts(
                config.parts(name),
                storage,
                observer=observer,
                stop=caller.stop,
                feed=options.replay or (Baseline() if options.baseline else None),
                honour_backoff=options.backoff,
            )
    if not (options.replay or result.retry_at or caller.stop.is_set()):
        await drop_retry(storage.log, name)
    if options.replay or (config.routines[name].schedule and not (options.baseline or caller.stop.is_set())):
        awaited = [each["connection"] for each in result.waits_for]
        if marks := await note_awaited(storage.log, name, awaited, is_replay=bool(options.replay)):
            await storage.log.append([], marks=marks)
    return result


async def _run_routine(config: Config, name: str, storage: Storage, caller: Caller) -> RoutineResult:
    from ferrybus.routines.execution import Executor  # a transfer starts sooner without these
    from ferrybus.service.workers.pool import Workers

    with caller.observing(is_transfer=False) as observer:
        workers = Workers(config, storage, observer, only=[name])
        executor = Executor(
            storage.log, workers.perform, config.origin, observer, stop=caller.stop, waits=False
        )
        try:
            record = await executor.run(config.routines[name], RunRequest(name, by=current_user()))
        finally:
            await workers.close()
    assert record
    return RoutineResult.of(record)


@asynccontextmanager
async def _surroundings(
    config: Config, name: str, options: RunOptions, caller: Caller
) -> AsyncIterator[Storage]:
    async with open_storage(config.home, create=True) as storage, AsyncExitStack() as afterwards:
        await refuse_renamed_transfers(config, storage.log, config.transfers.keys() & {name})
        await (await Names.load(storage.log, config.written)).record()
        await pass_on_pauses(config, storage.log)
        if not (options.even_if_paused or options.baseline) and (pause := await paused(storage.log, name)):
            raise FerrybusError(f"{pause.message}. Use `ferrybus resume {name}`, or add --even-if-paused.")
        if config.monitors or config.smtp:
            from ferrybus.service.operations.monitored import monitored  # it loads all of mail

            await afterwards.enter_async_context(monitored(config, storage, caller.stop, caller.warn))
        yield storage
        if not caller.stop.is_set():
            if config.askers and await matcher.has_work(storage.log):
                await _match_replies(storage.log, caller)
            await _catch_up_addins(config, storage.log, caller)


async def _match_replies(log: LogStore, caller: Caller) -> None:
    """A refusal is no failure of the run that fetched it."""
    from ferrybus.service.replies import match_replies  # it loads what writes mail

    for event in await match_replies(log):
        caller.replied(event)


async def _catch_up_addins(config: Config, log: LogStore, caller: Caller) -> None:
    for problem in (*config.warnings, *config.mail_warnings):
        caller.warn(str(problem))
    if config.addins:
        from ferrybus.service.serve.addins import catch_up

        for name, trouble in (await catch_up(config, log, list(config.addins), _CATCH_UP_SECONDS)).items():
            caller.warn(f"addin {name}: {trouble}")
