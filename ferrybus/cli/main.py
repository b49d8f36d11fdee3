"""The `ferrybus` command."""

import argparse
import asyncio
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from ferrybus.cli import output
from ferrybus.cli.exit_codes import FAILED, MISTAKE
from ferrybus.cli.grammar import build_parser
from ferrybus.foundation.environment import chosen_environment, for_whole_process
from ferrybus.foundation.errors import ConfigError, FerrybusError, UsageError, describe

_WORK_IS_NOT_OUTPUT = ("run", "resolve", "replay", "serve")  # these succeed even if their lines are lost


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # started with it closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch folders are cleared away
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # they would be shown every setting
    sys.exit(execute(sys.argv[1:], _load_for_good))


def _load_for_good(module: str) -> ModuleType:
    """What imports make lives as long as the process, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def execute(arguments: list[str], load: Callable[[str], ModuleType] = importlib.import_module) -> int:
    """Carry out a command line, and return its exit code. A command may be a coroutine function."""
    parser = build_parser(*arguments[:1])
    config = Path(os.environ.get("FERRYBUS_CONFIG") or "ferrybus.yaml")
    options = parser.parse_args(arguments, argparse.Namespace(config=config, env=chosen_environment()))
    if options.command is None:
        parser.print_help(sys.stderr)
        return MISTAKE
    module, _, function = options.handler.partition(":")
    try:
        with for_whole_process(options.env):
            outcome = getattr(load(f"ferrybus.cli.{module}"), function)(options)
            code: int = asyncio.run(outcome) if asyncio.iscoroutine(outcome) else outcome
        if output.lost and options.command not in _WORK_IS_NOT_OUTPUT:
            raise output.lost.pop()
        return code
    except ConfigError as error:
        output.show_problems(error.problems, as_json=options.json and options.command == "check")
        return MISTAKE
    except FerrybusError as error:
        output.complain(f"ferrybus: {error}")
        return MISTAKE if isinstance(error, UsageError) else FAILED
    except (OSError, UnicodeEncodeError) as error:
        output.complain(f"ferrybus: {describe(error)}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED
