"""Declaring a command."""

import argparse
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

# argparse makes a formatter for each argument, and to learn the terminal's width one imports three compressors.
WHILE_DECLARING = partial(argparse.HelpFormatter, width=80)


class Commands:
    def __init__(self, parser: argparse.ArgumentParser, words: Collection[str]) -> None:
        self._words = words
        _add_config(parser)
        self._commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def __call__(self, name: str, handler: str, about: str, *, json: bool = True) -> Callable[..., object]:
        """`handler` is `module:function` below `cli`. Returns the way to add the command's arguments."""
        if name not in self._words:  # it can only be listed, and declaring every argument slows each start
            self._commands.add_parser(name, help=about, add_help=False, formatter_class=WHILE_DECLARING)
            return lambda *names, **details: None
        sub = self._commands.add_parser(
            name, help=about, description=f"{about[0].upper()}{about[1:]}.", formatter_class=WHILE_DECLARING
        )
        sub.set_defaults(handler=handler, json=False)
        _add_config(sub)
        if json:
            sub.add_argument("--json", action="store_true", help="print one JSON object a line")
        return sub.add_argument

    def parser(self, name: str) -> argparse.ArgumentParser:
        return self._commands.choices[name]

    def parsers(self) -> list[argparse.ArgumentParser]:
        return list(self._commands.choices.values())


def _add_config(parser: argparse.ArgumentParser) -> None:
    about = "the configuration (default: $FERRYBUS_CONFIG, else ferrybus.yaml)"
    parser.add_argument("-c", "--config", metavar="FILE", type=Path, default=argparse.SUPPRESS, help=about)


def natural(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError("give a whole number")
    return int(text)
