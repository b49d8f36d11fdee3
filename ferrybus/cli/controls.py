"""`ferrybus pause`, `resume` and `cancel`."""

from argparse import Namespace
from contextlib import suppress

from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE, FAILED
from ferrybus.config.loading import read_home, read_names, read_written
from ferrybus.config.sections.housekeeping import PREFIX
from ferrybus.foundation.errors import FerrybusError, UsageError, require_known
from ferrybus.foundation.users import current_user
from ferrybus.routines import cancelling, controls
from ferrybus.service.cluster.node_reports import is_watched
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.storage.renames import Names, RenameRefused

_CANCEL_SECONDS = 20.0  # longer than any built-in task's grace


def _require_name(options: Namespace) -> None:
    """Only the names are read: a mistake elsewhere in the configuration must not keep anyone from pausing."""
    names = read_names(options.config)
    require_known("transfer or routine", options.name, [*names["transfers"], *names["routines"]])


async def pause(options: Namespace) -> int:
    _require_name(options)
    if options.name.startswith(PREFIX):
        raise UsageError(
            "housekeeping cannot be paused. Change its schedule or its ages in the section 'housekeeping'."
        )

    async with open_storage(read_home(options.config), create=True) as storage:
        names = await Names.load(storage.log, read_written(options.config))
        with suppress(RenameRefused):  # so that a later rename can be told from a new name
            await names.record(renames_too=False)
        event = await controls.pause(
            storage.log, names.known_as(options.name), current_user(), options.reason
        )
        runs = await cancelling.find_runs(storage.log, options.name, options.name)
        goes_on = runs and not await is_watched(storage.log, options.name)
    output.answer(event.as_json(), event.message, as_json=options.json)
    if goes_on:
        output.complain(f"Its present run goes on. `ferrybus cancel {options.name}` stops that.")
    return DONE


async def resume(options: Namespace) -> int:
    async with open_storage(read_home(options.config), create=False) as storage:
        names = list(await controls.pauses(storage.log))
        if not options.all:
            known_as = (await Names.load(storage.log, read_written(options.config))).known_as
            names = [options.name if options.name in names else known_as(options.name)]
        events = [await controls.resume(storage.log, name, current_user()) for name in names]
    for event in filter(None, events):
        output.answer(event.as_json(), event.message, as_json=options.json)
    if not names:
        output.complain("nothing is paused")
    elif not (options.all or any(events)):
        _require_name(options)
        output.complain(f"{options.name} was not paused")
    return DONE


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
