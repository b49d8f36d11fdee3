"""The commands and their arguments. Nothing here imports what carries them out."""

import argparse
from collections.abc import Collection

from ferrybus import __version__
from ferrybus.cli.grammar import log, runs, service, setup, upkeep
from ferrybus.cli.grammar.commands import Commands


def build_parser(words: Collection[str]) -> argparse.ArgumentParser:
    """For a command line with those words."""
    parser = argparse.ArgumentParser(
        prog="ferrybus",
        description="Crash-safe file transfers from YAML, on an event log. New here? Try `ferrybus demo`.",
        epilog="Exit codes: 0 done or nothing to do, 1 failed or in doubt, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="version", version=f"ferrybus {__version__}")
    commands = Commands(parser, words)
    for area in (setup, runs, log, service, upkeep):
        area.declare(commands)
    return parser
