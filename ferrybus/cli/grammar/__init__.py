"""The commands and their arguments. Nothing here imports what carries them out."""

import argparse
from collections.abc import Sequence
from importlib import import_module

from ferrybus import __version__
from ferrybus.cli.grammar.commands import WHILE_DECLARING, Commands


def build_parser(words: Sequence[str]) -> argparse.ArgumentParser:
    """For a command line with those words."""
    parser = argparse.ArgumentParser(
        prog="ferrybus",
        description="Crash-safe file transfers from YAML, on an event log. New here? Try `ferrybus demo`.",
        epilog="Exit codes: 0 done or nothing to do, 1 failed or in doubt, 2 wrong usage or configuration.",
        formatter_class=WHILE_DECLARING,
    )
    parser.add_argument("--version", action="version", version=f"ferrybus {__version__}")
    commands = Commands(parser, words)
    # Cron starts `run` all day, and after that word no other command can be listed.
    is_run = bool(words) and words[0] == "run"
    for area in ("runs",) if is_run else ("setup", "runs", "log", "service", "upkeep"):
        import_module(f"{__name__}.{area}").declare(commands)
    for each in (parser, *commands.parsers()):
        each.formatter_class = argparse.HelpFormatter
    return parser
