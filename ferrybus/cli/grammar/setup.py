"""Commands around the configuration."""

import argparse
from pathlib import Path

from ferrybus.cli.grammar.commands import Commands


def declare(command: Commands) -> None:
    add = command(
        "demo", "demo:demo", "run a real transfer in a scratch folder, with nothing to set up", json=False
    )
    add("--keep", metavar="FOLDER", type=Path, help="work in this new folder, and leave it there to look at")
    add("--serve", action="store_true", help="open the console on live example traffic, until Ctrl-C")
    add("--listen", metavar="HOST:PORT", help="with --serve, its address on loopback (default: a free port)")

    command("init", "setup:init", "write a commented starter configuration", json=False)
    add = command("check", "setup:check", "check the configuration, and state each transfer's guarantee")
    add("--connect", action="store_true", help="also log in to each system and list it; changes nothing")
    command("schema", "setup:schema", "print the configuration's JSON Schema, for editors")
    command("plugins", "setup:plugins", "list the plug-in types that can be used")

    add = command("secret", "secret:secret", "keep the encrypted values that {ECP:key} stands for")
    add("action", choices=["init", "public-key", "set", "list", "rotate", "prune"])
    add(
        "key", metavar="KEY", nargs="?", help="for set, which takes the value from a prompt or standard input"
    )
    add("value", nargs="*", help=argparse.SUPPRESS)
    add("--connection", metavar="NAME", help="set it for this connection alone")
