"""What runs plug-ins' code for the editor, in a process of its own: a crash or a hang there harms no service."""

import asyncio
import json
import os
import pickle
import sys
import threading
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ferrybus.config.catalogue import types_with
from ferrybus.config.checks.cross_checks import load_config
from ferrybus.config.loading import read_environments
from ferrybus.foundation.config_bytes import as_proposed
from ferrybus.foundation.environment import for_child_process, in_environment
from ferrybus.foundation.errors import ConfigError, FerrybusError, Problem, Stopped, UsageError, describe
from ferrybus.foundation.programs import Program
from ferrybus.foundation.references import without_secrets
from ferrybus.foundation.threads import in_daemon_thread
from ferrybus.foundation.vault import UNSAVED
from ferrybus.service.editing.forms import describe_forms, describe_keys
from ferrybus.service.editing.trials import try_item
from ferrybus.service.storage.opening import check_against_log

MOST_SECONDS = 60


async def ask(job: str, *arguments: object) -> Any:
    """The arguments go through a pipe, since they may hold passwords."""
    command, given_up = [sys.executable, "-P", "-B", "-m", __name__, job], threading.Event()
    program = Program(command, Path(), os.environ | for_child_process(), should_stop=given_up.is_set, grace=0)
    try:
        async with asyncio.timeout(MOST_SECONDS):
            return json.loads(
                await in_daemon_thread(lambda: b"".join(program.stream([pickle.dumps(arguments)])))
            )
    except (TimeoutError, ValueError, Stopped):
        raise FerrybusError(
            f"reading the configuration crashed, or took over {MOST_SECONDS} s. Run `ferrybus check`, and look at "
            "what the plug-ins do when they are imported."
        ) from None
    finally:
        given_up.set()


def _describe(folder: Path, named: list[str]) -> dict[str, Any]:
    types = types_with(folder, named)
    return {"forms": describe_forms(types), "keys": describe_keys(types)}


def _check(
    main: Path, state: Path, changes: dict[str, bytes | None], typed: dict[str, str], tried: Any = None
) -> dict[str, Any]:
    """As `ferrybus check` does. Each mistake is a file, a line and a message. `tried` is for `try_item`."""
    UNSAVED.set(typed)
    try:
        with as_proposed(changes):
            config = load_config(main)
            if os.path.realpath(config.state) != os.path.realpath(state):
                raise FerrybusError(f"state: a change to {config.state} needs a restart of the service.")
            asyncio.run(check_against_log(config))
        if not tried:
            _require_no_new_mistakes_elsewhere(main, config.environment, changes)
        with as_proposed(changes):
            return {"mistakes": [], "trial": tried and asdict(asyncio.run(try_item(config, *tried)))}
    except ConfigError as error:
        found = [
            (os.path.abspath(each.position.file), each.position.line, each.message) for each in error.problems
        ]
    except Exception as error:
        found = [("", 0, describe(error))]
    return {"mistakes": found, "trial": None}


def _require_no_new_mistakes_elsewhere(main: Path, own: str | None, changes: dict[str, bytes | None]) -> None:
    """One that another environment has already, or has only on this machine, holds up no change."""
    for name in (each for each in read_environments(main) if own and each != own):
        with as_proposed(changes):
            after = _mistakes_in(name, main)
        before = {each.message for each in _mistakes_in(name, main)} if after else set()
        if new := [each for each in after if each.message not in before]:
            raise ConfigError(Problem(at, f"{text} (in the environment '{name}')") for at, text in new)


def _mistakes_in(environment: str, main: Path) -> list[Problem]:
    try:
        with in_environment(environment), without_secrets():
            load_config(main)
    except ConfigError as error:
        return error.problems
    except UsageError:  # a former version may not have that environment
        pass
    return []


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "w") as answers:
        os.dup2(2, 1)  # a plug-in may print
        given = pickle.load(sys.stdin.buffer)
        json.dump(_check(*given) if sys.argv[1] == "check" else _describe(*given), answers)
    os._exit(0)  # without waiting for a plug-in's threads
