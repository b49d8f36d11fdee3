"""`ferrybus start-afresh` and `ferrybus adopt-state`: a person's word on a state that was lost, copied or moved."""

import asyncio
from argparse import Namespace
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from ferrybus.bus.events import Event
from ferrybus.bus.postgres.address import Address
from ferrybus.bus.sqlite.file import LOG_FILE, SUCCESSOR_FILE, forget_lost
from ferrybus.bus.state_note import StateNote
from ferrybus.bus.store import Mark
from ferrybus.cli import output
from ferrybus.cli.exit_codes import DONE
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.home import Home
from ferrybus.config.loading import read_environments, read_home
from ferrybus.config.model import Config
from ferrybus.foundation.environment import is_live
from ferrybus.foundation.errors import UsageError
from ferrybus.foundation.users import current_user
from ferrybus.service.storage.environments import NoEnvironmentYet, belonging_to
from ferrybus.service.storage.opening import open_storage
from ferrybus.service.storage.state_copies import adoption_marks, require_own_history


async def start_afresh(options: Namespace) -> int:
    home = read_home(options.config)
    if _has_log(home):
        raise UsageError(
            f"{home.state} has a log, and nothing was changed. To go on with it: ferrybus adopt-state. To be rid "
            "of it, move it away first."
        )
    if home.log:
        (home.state / SUCCESSOR_FILE).unlink(missing_ok=True)
    else:
        forget_lost(home.state)
    await _record(home, options, "state.started", "has started a new log")
    output.complain(
        "Files that lie in a source go again. `ferrybus run NAME --baseline` records them as sent."
    )
    return DONE


def adopt_state(options: Namespace) -> int:
    asyncio.run(_adopt(load_config(options.config, only=[]), options))
    return DONE


async def _adopt(config: Config, options: Namespace) -> None:
    home = config.home
    as_live = is_live(home.environment or "")
    if options.former_env in read_environments(options.config) and not as_live:
        raise UsageError(
            f"'{options.former_env}' is still an environment, and its state stays its own. Give this one a new state."
        )
    if not _has_log(home):
        raise UsageError(f"{home.state} has no log. To start with a new one: ferrybus start-afresh")
    if home.log:
        (home.state / SUCCESSOR_FILE).unlink(missing_ok=True)
    if options.former_env is None:
        with suppress(NoEnvironmentYet):
            await _record(home, options, "state.adopted", "has adopted this state", adoption_marks(config))
            output.complain("The next runs finish their work on the systems on record.")
            return
    # Only this: if the state is also a copy, its unfinished work stays refused until it is adopted once more.
    owner = f"the environment '{home.environment}'" if home.environment else "no environment"
    deed = f"has given this state to {owner}"
    as_it_was = replace(home, environment=options.former_env)
    if home.environment and not (as_live or options.former_env):
        async with open_storage(replace(as_it_was, config_file=None), create=False) as storage:
            await require_own_history(config, storage.log)
    await _record(as_it_was, options, "state.adopted", deed, belonging_to(home.environment))


def _has_log(home: Home) -> bool:
    if home.log is None:
        return (path := home.state / LOG_FILE).exists() and path.stat().st_size > 0
    from ferrybus.bus.postgres import schema
    from ferrybus.bus.postgres.link import DatabaseLink

    address = Address.parse(home.log.reveal())
    with closing(DatabaseLink(lambda: address)) as link:
        return schema.identify(link) is not None


async def _record(
    home: Home, options: Namespace, type: str, deed: str, marks: Mapping[str, Mark | None] | None = None
) -> None:
    """The note comes last. After a kill before it, the state is refused as another one, and can be adopted."""
    async with open_storage(replace(home, config_file=None), create=True) as storage:
        event = Event(
            type=type, message=f"{current_user()} {deed}", level="warning", data={"by": current_user()}
        )
        await storage.log.append([event], marks=marks)
        StateNote(options.config, home.state).write(storage.log.log_id)
    output.answer(event.as_json(), event.message, as_json=options.json)
