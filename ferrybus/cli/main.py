"""The `ferrybus` command: its grammar, and its exit codes."""

import argparse
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import Any, NoReturn

from ferrybus import __version__
from ferrybus.foundation.errors import ConfigError, FerrybusError, UsageError, describe

DONE, FAILED, MISTAKE = 0, 1, 2


def main() -> NoReturn:
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # started with it closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch folders are cleared away
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(
        arguments, argparse.Namespace(config=Path(os.environ.get("FERRYBUS_CONFIG") or "ferrybus.yaml"))
    )
    if options.command is None:
        parser.print_help(sys.stderr)
        return MISTAKE
    from ferrybus.cli import output

    # Each command is imported on use, so that none pays for the libraries of the others.
    module, _, function = options.handler.partition(":")
    try:
        code: int = getattr(importlib.import_module(f"ferrybus.cli.{module}"), function)(options)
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
    except OSError as error:
        output.complain(f"ferrybus: {describe(error)}")
        return FAILED
    except KeyboardInterrupt:
        return FAILED


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ferrybus",
        description="Crash-safe file transfers from YAML, on an event log. New here? Try `ferrybus demo`.",
        epilog="Exit codes: 0 done or nothing to do, 1 failed or in doubt, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="version", version=f"ferrybus {__version__}")
    _add_config(parser)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, handler: str, about: str, *, json: bool = True) -> Any:
        sub = commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        sub.set_defaults(handler=handler, json=False)
        _add_config(sub)
        if json:
            sub.add_argument("--json", action="store_true", help="print one JSON object a line")
        return sub.add_argument

    add = command(
        "demo", "demo:demo", "run a real transfer in a scratch folder, with nothing to set up", json=False
    )
    add("--keep", metavar="FOLDER", type=Path, help="work in this new folder, and leave it there to look at")

    command("init", "setup:init", "write a commented starter configuration", json=False)
    add = command("check", "setup:check", "check the configuration, and state each transfer's guarantee")
    add("--connect", action="store_true", help="also log in to each system and list it; changes nothing")
    command("schema", "setup:schema", "print the configuration's JSON Schema, for editors")
    command("plugins", "setup:plugins", "list the endpoint, step, addin and input types that can be used")

    add = command("run", "run:run", "run one transfer now, failed files included")
    add("name", metavar="NAME")
    add("--dry-run", action="store_true", help="show what would go where, and change nothing")
    add(
        "--baseline", action="store_true", help="record the files now in the source as sent, and send nothing"
    )
    add(
        "--backoff",
        action="store_true",
        help="leave failed files until they are due again; for frequent cron jobs",
    )
    add("-v", "--verbose", action="store_true", help="show every event")

    add = command("events", "events:events", "show the latest events of the log")
    add("--all", action="store_true", help="show all events")
    add("-n", "--last", metavar="N", type=_natural, default=100, help="how many to show (default: 100)")
    add("-f", "--follow", action="store_true", help="go on showing new events until Ctrl-C")

    add("--filter", metavar="F", default="", help="""only those that match, such as 'EntryType = "Error"'""")

    add = command("log", "send:log", "write an event")
    add("message", metavar="MESSAGE", help="its text; - reads one event from each line of standard input")
    add("--level", choices=["info", "warning", "error"], default="info")
    add("--source", metavar="S", default="shell", help="who is speaking (default: shell)")
    add("--event-id", metavar="N", type=_natural, default=0, help="your own number for this kind of event")
    add("--header", metavar="K=V", action="append", default=[], help="may be repeated")

    add = command("trace", "log:trace", "tell a file's whole story")
    add("name", metavar="NAME", help="its source name or delivered name, a glob, its id or its SHA-256")

    command("status", "status:status", "show what needs attention, and each addin's lag")

    add = command("resolve", "log:resolve", "settle a file that is in doubt, or set a failing one aside")
    add("id", metavar="ID", help="as `status` shows it")
    decisions = commands.choices["resolve"].add_mutually_exclusive_group(required=True)
    for decision, about in (
        ("delivered", "the receiver has it: clear the source away as usual"),
        ("resend", "the receiver does not have it: send it again"),
        ("discard", "do not send it; the source stays where it is"),
    ):
        decisions.add_argument(
            f"--{decision}", dest="decision", action="store_const", const=decision, help=about
        )
    add("--member", metavar="NAME", help="decide only for this member of the destination's group")
    add("--reason", metavar="TEXT", default="", help="recorded in the log")

    add = command("fetch", "content:fetch", "get a file's retained content", json=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("-o", "--output", metavar="FILE", type=Path, help="a new file (default: standard output)")
    add("--sha256", metavar="HASH", help="which copy, if it has several; the first digits are enough")

    add = command("replay", "content:replay", "send a file's delivered bytes again")
    commands.choices["replay"].set_defaults(baseline=False, backoff=False, verbose=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("--reason", metavar="TEXT", default="", help="recorded in the log; required")
    add("--member", metavar="NAME", help="only to this member of the destination's group")
    add("--dry-run", action="store_true", help="check the copy and show where it would go")

    command("serve", "serve:serve", "run the inputs, addins and monitors until stopped", json=False)

    add = command("monitor", "monitor:monitor", "run the monitors once, and send the mail that waits")
    add("name", metavar="NAME", nargs="?", help="only this monitor")
    add("--dry-run", action="store_true", help="show the mail, and change nothing")

    add = command("mail", "monitor:mail", "list the mail that waits, try it again, or drop it")
    add("action", choices=["list", "retry", "drop"])
    add("id", metavar="ID", nargs="?", help="as `status` shows it, or all")

    add = command("faust", "faust_worker:faust", "run an addin on a Kafka topic, as one of many", json=False)
    add("addin", metavar="ADDIN")
    add("--input", metavar="NAME", required=True, help="the kafka input that names the topic")

    add = command("addin", "serve:addin", "run one addin, replay events to it, or settle those set aside")
    add("action", choices=["run", "replay", "aside", "retry", "drop", "skip"])
    add("name", metavar="NAME")
    add(
        "position",
        metavar="POSITION",
        type=_natural,
        nargs="?",
        help="replay from here (default: the start), or retry or drop only this event (default: all)",
    )

    add = command("view", "view:view", "show the connections, batches or files that the log tells of")
    add("table", choices=["connections", "batches", "files"])
    add("--transfer", metavar="T", help="only this transfer's")
    add("--name", metavar="GLOB", help="of a connection or a file; also a file's id or SHA-256")
    add("--state", metavar="S", help="only those in this state, such as failed")
    add("--batch", metavar="ID", help="only this batch, or the files that it was the last to work on")
    add("-n", "--last", metavar="N", type=_natural, default=50, help="how many to show (default: 50)")

    add = command("secret", "secret:secret", "keep the encrypted values that {ECP:key} stands for")
    add("action", choices=["init", "public-key", "set", "list", "rotate", "prune"])
    add(
        "key", metavar="KEY", nargs="?", help="for set, which takes the value from a prompt or standard input"
    )
    add("value", nargs="*", help=argparse.SUPPRESS)
    add("--connection", metavar="NAME", help="set it for this connection alone")

    command("verify", "log:verify", "check the log's invariants")
    return parser


def _add_config(parser: argparse.ArgumentParser) -> None:
    about = "the configuration (default: $FERRYBUS_CONFIG, else ferrybus.yaml)"
    parser.add_argument("-c", "--config", metavar="FILE", type=Path, default=argparse.SUPPRESS, help=about)


def _natural(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError("give a whole number")
    return int(text)
