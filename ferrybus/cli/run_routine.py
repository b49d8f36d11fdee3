"""`ferrybus run` for a routine."""

import asyncio
from argparse import Namespace
from graphlib import TopologicalSorter

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.cli.running import Lines, running
from ferrybus.cli.signals import stop_on_signal
from ferrybus.config.model import Config
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.text import count
from ferrybus.foundation.users import current_user
from ferrybus.routines.definition import Routine, RunRequest
from ferrybus.routines.execution import Executor
from ferrybus.routines.records import RunRecord
from ferrybus.service.workers.pool import Workers


def run_routine(config: Config, options: Namespace) -> int:
    routine = config.routines[options.name]
    if options.baseline or options.backoff:
        raise UsageError("--baseline and --backoff are for one transfer, and this is a routine.")
    if options.dry_run:
        _show_plan(routine, as_json=options.json)
        return DONE
    return asyncio.run(_run(config, routine, options))


async def _run(config: Config, routine: Routine, options: Namespace) -> int:
    stop, lines = stop_on_signal(), Lines(verbose=options.verbose, as_json=options.json)
    async with running(config, routine.name, options, stop) as storage:
        workers = Workers(config, storage, lines, only=[routine.name])
        executor = Executor(storage.log, workers.perform, config.origin, lines, stop=stop)
        try:
            record = await executor.run(routine, RunRequest(routine.name, by=current_user()))
        finally:
            await workers.close()
        assert record
        _show_result(record, as_json=options.json)
    return DONE if record.state in ("succeeded", "empty") else FAILED


def _show_result(record: RunRecord, *, as_json: bool) -> None:
    if as_json:
        tasks = {
            name: {"state": state, "message": result.message if (result := record.results.get(name)) else ""}
            for name, state in record.states.items()
        }
        state = record.state or "unfinished"
        output.say_json({"routine": record.routine, "run_id": record.id, "state": state, "tasks": tasks})
    elif record.state:
        output.say(record.message)
    if not record.state:
        output.complain(
            f"{record.routine}: stopped. The next `run`, or the service, goes on from here; "
            f"`ferrybus cancel {record.routine}` ends it."
        )


def _show_plan(routine: Routine, *, as_json: bool) -> None:
    graph = {name: node.settings.after for name, node in routine.nodes.items()}
    for name in TopologicalSorter(graph).static_order():
        node = routine.nodes[name]
        members = [each for each in node.instances if each]
        if as_json:
            output.say_json({"task": name, "type": node.type, "after": graph[name], "members": members})
            continue
        conditions = [f"{before} {' or '.join(states)}" for before, states in graph[name].items()]
        when = f"after {(', and ' if node.settings.join == 'all' else ', or ').join(conditions)}"
        each = f", for {count(len(members), 'member')}" if members else ""
        output.say(f"{name} ({node.type}{each}): {when if conditions else 'at the start'}")
    if not as_json:
        output.say(f"{routine.name}: {count(len(graph), 'task')}; nothing was run")
