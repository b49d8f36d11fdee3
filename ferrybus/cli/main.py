"""The `ferrybus` command."""

import argparse
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ferrybus.cli import output
from ferrybus.cli.exit_codes import FAILED, MISTAKE
from ferrybus.cli.grammar import build_parser
from ferrybus.foundation.errors import ConfigError, FerrybusError, UsageError, describe

_WORK_IS_NOT_OUTPUT = ("run", "resolve", "replay", "serve")  # these succeed even if their lines are lost


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # started with it closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch folders are cleared away
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # they would be shown every setting
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Carry out a command line, and return its exit code."""
    parser = build_parser()
    options = parser.parse_args(
        arguments, argparse.Namespace(config=Path(os.environ.get("FERRYBUS_CONFIG") or "ferrybus.yaml"))
    )
    if options.command is None:
        parser.print_help(sys.stderr)
        return MISTAKE
    module, _, function = options.handler.partition(":")
    try:
        code: int = getattr(importlib.import_module(f"ferrybus.cli.{module}"), function)(options)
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
