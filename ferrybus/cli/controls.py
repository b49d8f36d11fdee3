"""`ferrybus pause`, `resume` and `cancel`."""

from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from ferrybus.bus.events import Event
from ferrybus.bus.store import LogStore
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.home import Home
from ferrybus.config.loading import read_home, read_names, read_written
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.foundation.errors import FerrybusError, UsageError
from ferrybus.foundation.users import current_user
from ferrybus.routines import cancelling, controls
from ferrybus.service import pausing
from ferrybus.service.cluster.node_reports import is_watched
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.storage.renames import Names, RenameRefused

_CANCEL_SECONDS = 20.0  # longer than any built-in task's grace


def _target(options: Namespace, home: Home) -> pausing.Target:
    pausable = pausing.Pausable.as_written(
        read_written(options.config), home.content.name if home.content else None
    )
    target = pausable.find(options.name, options.sought)
    if not options.sought and options.name in pausable.routines and options.name in pausable.connections:
        output.complain(
            f"This is the transfer or routine. For the connection {options.name}, add --connection."
        )
    return target


async def pause(options: Namespace) -> int:
    target, goes_on = _target(options, home := read_home(options.config)), []
    async with open_storage(home, create=True) as storage:
        log, own_names = storage.log, target.names if target.kind == "routine" else []
        if own_names:
            names = await Names.load(log, read_written(options.config))
            with suppress(RenameRefused):  # so that a later rename can be told from a new name
                await names.record(renames_too=False)
            target = target._replace(names=[names.known_as(each) for each in own_names])
        events = await pausing.pause(log, target, current_user(), options.reason, options.until)
        for name in own_names:
            if await cancelling.find_runs(log, name, name) and not await is_watched(log, name):
                goes_on.append(name)
    _show(events, options)
    for name in goes_on:
        output.complain(f"Its present run goes on. `ferrybus cancel {name}` stops that.")
    return DONE


async def resume(options: Namespace) -> int:
    async with open_storage(home := read_home(options.config), create=False) as storage:
        log, by = storage.log, current_user()
        if options.all:
            events = [each for kind in controls.KINDS for each in await controls.resume_all(log, kind, by)]
        else:
            events = await pausing.resume(log, await _to_resume(options, home, log), by)
        still = [each for kind in controls.KINDS for each in (await controls.pauses(log, kind)).values()]
    _show(events, options)
    if not events:
        output.complain("nothing is paused" if options.all else f"{options.name} was not paused")
    for each in still:
        if any(each.headers == event.headers for event in events):
            output.complain(f"Still, {each.message}.")
    return DONE


async def _to_resume(options: Namespace, home: Home, log: LogStore) -> pausing.Target:
    """A pause can be ended although its name has left the configuration."""
    name = options.name
    paused = {kind: await controls.open_pauses(log, kind=kind) for kind in controls.KINDS}
    for kind, events in paused.items():
        if options.sought in (None, kind) and name in await controls.pauses(log, kind):
            return pausing.Target(kind, [name])
        if options.sought in ("group", kind) and any(each.data.get("group") == name for each in events):
            return pausing.Target(kind, [], name)
    if name.startswith(PREFIX):
        return pausing.Target("routine", [name])
    target = _target(options, home)
    if target.kind == "routine" and not target.group:
        return target._replace(names=[(await Names.load(log, read_written(options.config))).known_as(name)])
    return target


def _show(events: Sequence[Event], options: Namespace) -> None:
    for event in events if options.json else {each.message: each for each in events}.values():
        output.answer(event.as_json(), event.message, as_json=options.json)


async def cancel(options: Namespace) -> int:
    names = read_names(options.config)
    name = options.run if options.run in (*names["transfers"], *names["routines"]) else None
    async with open_storage(read_home(options.config), create=False) as storage:
        runs = await cancelling.find_runs(storage.log, options.run, name)
        if not runs and not name:
            raise UsageError(
                f"no run under way has the name or id '{options.run}'. `ferrybus status` lists them."
            )
        if len({each.name for each in runs}) > 1:
            raise UsageError(f"more than one run has an id that starts with {options.run}. Give more of it.")
        name = runs[0].name if runs else name
        if name and await is_watched(storage.log, name) and not await controls.paused(storage.log, name):
            if runs:  # one may have been started by hand
                await cancelling.cancel(storage.log, runs, current_user(), 0)
            raise FerrybusError(
                f"{name} is continuous, so the service goes on with it. `ferrybus pause {name}` stops it."
            )
        if not runs:
            output.complain(f"{name} is not running")
            return DONE
        ended = await cancelling.cancel(storage.log, runs, current_user(), _CANCEL_SECONDS)
    for run in runs:
        line = f"{run.name}: " + ("its run has ended" if ended else "asked to stop, but still at work")
        output.answer({"name": run.name, "run_id": run.id, "ended": ended}, line, as_json=options.json)
    return DONE if ended else FAILED
