"""The `ferrybus` command, and its exit codes."""

import argparse
import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NoReturn

from ferrybus.cli.grammar import build_parser
from ferrybus.foundation.errors import ConfigError, FerrybusError, UsageError, describe

DONE, FAILED, MISTAKE = 0, 1, 2


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # started with it closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch folders are cleared away
    gc.disable()  # until the command is loaded
    options = _parse(sys.argv[1:])
    from ferrybus.cli import shortcuts
    from ferrybus.cli.shortcuts.compiling import compiling_sparingly

    shortcuts.take_at_start()
    code = _perform(options, importing=compiling_sparingly if options.command == "run" else nullcontext)
    shortcuts.take_at_exit(code, is_run=options.command == "run")
    sys.exit(code)


def begin_collecting_garbage() -> None:
    """What the imports made lives to the end. Searching it for garbage, again at exit, slows a short command."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def execute(arguments: list[str]) -> int:
    """A command, in a process that is not the command's own."""
    return _perform(_parse(arguments), importing=nullcontext)


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = build_parser(arguments)
    options = parser.parse_args(
        arguments, argparse.Namespace(config=Path(os.environ.get("FERRYBUS_CONFIG") or "ferrybus.yaml"))
    )
    if options.command is None:
        parser.print_help(sys.stderr)
    return options


def _perform(options: argparse.Namespace, *, importing: Callable[[], AbstractContextManager[None]]) -> int:
    if options.command is None:
        return MISTAKE
    from ferrybus.cli import output

    # Each command is imported on use, so that none pays for the libraries of the others.
    module, _, function = options.handler.partition(":")
    try:
        with importing():
            command = getattr(importlib.import_module(f"ferrybus.cli.{module}"), function)
        if options.command != "run":  # which does it once the configuration has loaded its plug-ins
            begin_collecting_garbage()
        code: int = command(options)
        if output.lost and options.command not in (
            "run",
            "resolve",
            "replay",
            "serve",
        ):  # their work is not what they print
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
