"""The commands and their arguments.

Each names the function that carries it out. That is imported only when it is called, as all load heavy libraries.
"""

import argparse
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ferrybus.foundation.version import __version__

_ROLES = ("scheduler", "continuous", "addins", "monitors", "inputs", "console", "mailboxes")
_USER_ROLES = ("viewer", "operator", "admin")
_SCOPES = ("read", "metrics", "operate", "content", "events", "configure", "administer")


def build_parser(first_word: str = "") -> argparse.ArgumentParser:
    """If the command line's `first_word` is a command, those after its group are left out, for a quicker start."""
    parser = argparse.ArgumentParser(
        prog="ferrybus",
        description="Crash-safe file transfers from YAML, on an event log. New here? Try `ferrybus demo`.",
        epilog="Exit codes: 0 done or nothing to do, 1 failed or in doubt, 2 wrong usage or configuration.",
    )
    parser.add_argument("--version", action="version", version=f"ferrybus {__version__}")
    commands = _Commands(parser)
    for declare in (
        _declare_setup,
        _declare_runs,
        _declare_log,
        _declare_service,
        _declare_upkeep,
        _declare_audit,
    ):
        declare(commands)
        if first_word in commands:
            break
    return parser


class _Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        _add_config(parser)
        self._commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def __call__(self, name: str, handler: str, about: str, *, json: bool = True) -> Callable[..., object]:
        """`handler` is `module:function` below `cli`. Returns the way to add the command's arguments."""
        sub = self._commands.add_parser(name, help=about, description=f"{about[0].upper()}{about[1:]}.")
        sub.set_defaults(handler=handler, json=False)
        _add_config(sub)
        if json:
            sub.add_argument("--json", action="store_true", help="print one JSON object a line")
        return sub.add_argument

    def __contains__(self, name: str) -> bool:
        return name in self._commands.choices

    def parser(self, name: str) -> argparse.ArgumentParser:
        return self._commands.choices[name]


def _declare_setup(command: _Commands) -> None:
    """Commands around the configuration."""
    add = command(
        "demo", "demo:demo", "run a real transfer in a scratch folder, with nothing to set up", json=False
    )
    add("--keep", metavar="FOLDER", type=Path, help="work in this new folder, and leave it there to look at")
    add("--serve", action="store_true", help="open the console on live example traffic, until Ctrl-C")
    add("--listen", metavar="HOST:PORT", help="with --serve, its address on loopback (default: a free port)")

    command("init", "setup:init", "write a commented starter configuration", json=False)
    add = command("check", "setup:check", "check the configuration, and state each transfer's guarantee")
    add("--connect", action="store_true", help="also log in to each system and list it; changes nothing")
    add(
        "--even-if-paused",
        action="store_true",
        help="with --connect, also try the connections that are paused",
    )
    add("--no-secrets", action="store_true", help="for CI: need no variable, private key or state")
    add = command("test", "sample_tests:test", "take each transfer's samples through its steps and routes")
    add("names", metavar="NAME", nargs="*", help="a transfer, or a glob such as 'bank-*' (default: all)")
    add("--update", action="store_true", help="write the expected files that are missing or differ")
    add("--junit", metavar="FILE", type=Path, help="also write the results there, as JUnit XML")
    add = command("explain", "explain:explain", "show an item's final settings, and where each was written")
    add("name", metavar="NAME", help="a transfer, template, connection or other named item")
    command("schema", "setup:schema", "print the configuration's JSON Schema, for editors")
    command("plugins", "setup:plugins", "list the plug-in types that can be used")

    add = command("secret", "secret:secret", "keep the encrypted values that {ECP:key} stands for")
    add("action", choices=["init", "public-key", "set", "list", "rotate", "prune"])
    add(
        "key", metavar="KEY", nargs="?", help="for set, which takes the value from a prompt or standard input"
    )
    add("value", nargs="*", help=argparse.SUPPRESS)
    add("--connection", metavar="NAME", help="set it for this connection alone")


def _declare_runs(command: _Commands) -> None:
    """Commands that start, stop and settle work."""
    add = command("run", "run:run", "run one transfer or routine now, failed files included")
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
    add("--even-if-paused", action="store_true", help="run it this once, and leave it paused")
    add("-v", "--verbose", action="store_true", help="show every event")

    add = command("schedule", "schedule:schedule", "show when a routine or transfer runs next")
    add("name", metavar="NAME")
    add("--after", metavar="TIME", help="such as 2027-03-28T00:00+02:00 (default: now)")
    add("--count", metavar="N", type=_natural, default=10, help="how many to show (default: 10)")

    add = command("pause", "controls:pause", "pause a transfer, a routine, a connection or a group")
    add("name", metavar="NAME")
    add("--until", metavar="TIME", help="such as 2h, 18:30 or 2027-03-28T06:30 (default: until `resume`)")
    add("--reason", metavar="TEXT", default="", help="recorded in the log")
    command("resume", "controls:resume", "end a pause")
    for each in ("pause", "resume"):
        kind = partial(command.parser(each).add_mutually_exclusive_group().add_argument, dest="sought")
        kind(
            "--connection",
            action="store_const",
            const="connection",
            help="NAME is a connection, or a group of them",
        )
        kind(
            "--group",
            action="store_const",
            const="group",
            help="NAME is the `group` of transfers and routines",
        )
    which = command.parser("resume").add_mutually_exclusive_group(required=True)
    which.add_argument("name", metavar="NAME", nargs="?")
    which.add_argument("--all", action="store_true", help="end every pause, as after a restore")
    add = command("cancel", "controls:cancel", "stop a run at a safe point")
    add("run", metavar="RUN", help="its id as `status` shows it, or the name of its routine or transfer")

    command("status", "status:status", "show what needs attention, and each addin's lag")

    add = command("resolve", "log:resolve", "settle a file that is in doubt, or set a failing one aside")
    add("id", metavar="ID", help="as `status` shows it")
    decisions = command.parser("resolve").add_mutually_exclusive_group(required=True)
    for decision, about in (
        ("delivered", "the receiver has it: clear the source away as usual"),
        ("resend", "the receiver does not have it: send it again"),
        ("discard", "do not send it; the source stays where it is"),
    ):
        decisions.add_argument(
            f"--{decision}", dest="decision", action="store_const", const=decision, help=about
        )
    add(
        "--route",
        "--member",
        dest="member",
        metavar="NAME",
        help="decide only for this route or member of a group",
    )
    add("--reason", metavar="TEXT", default="", help="recorded in the log")

    for verb, about in (
        ("release", "send held files, despite the reasons that `status` shows"),
        ("drop", "do not send held files, and clear their sources away as usual"),
    ):
        add = command(verb, "log:decide_on_held", about)
        add("ids", metavar="ID", nargs="*", help="as `status` shows it")
        add("--all", metavar="TRANSFER", help="every held file of this transfer")
        add("--reason", metavar="TEXT", default="", help="recorded in the log")

    for verb, about in (
        ("approve", "approve a file that waits for it; asks for your password, or reads standard input"),
        ("decline", "refuse a file that waits for approval; it stays in the source, unsent"),
    ):
        add = command(verb, "approve:answer", about)
        add("id", metavar="ID", help="as `status` shows it")
        add("--user", metavar="NAME", required=True, help="your user in the console")
        add("--sha256", metavar="HASH", help="decide only if these are the bytes that wait")
        add("--reason", metavar="TEXT", default="", help="recorded in the log")

    add = command(
        "settle", "log:settle", "settle a refusal, or a reply that is overdue, unclear or unmatched"
    )
    add("ids", metavar="ID", nargs="*", help="as `status` shows it")
    settlements = command.parser("settle").add_mutually_exclusive_group(required=True)
    for decision, about in (
        ("accepted", "overdue or unclear: the receiver says that it has accepted the file"),
        ("refused", "overdue or unclear: the receiver has refused the file, or does not have it"),
        ("dismiss", "refused or unmatched: it has been dealt with"),
    ):
        settlements.add_argument(
            f"--{decision}", dest="decision", action="store_const", const=decision, help=about
        )
    add("--all", metavar="TRANSFER", help="all of this transfer's that take the decision")
    add("--reason", metavar="TEXT", default="", help="recorded in the log")

    add = command(
        "forget-mounts", "log:forget_mounts", "accept that a transfer's share is gone for good", json=False
    )
    add("name", metavar="TRANSFER", help="as the error names it")

    add = command("fetch", "content:fetch", "get a file's retained content", json=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("-o", "--output", metavar="FILE", type=Path, help="a new file (default: standard output)")
    add("--sha256", metavar="HASH", help="which copy, if it has several; the first digits are enough")

    add = command("replay", "content:replay", "send a file's delivered bytes again")
    command.parser("replay").set_defaults(baseline=False, backoff=False, verbose=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("--reason", metavar="TEXT", default="", help="recorded in the log; required")
    add("--route", "--member", dest="member", metavar="NAME", help="only to this route or member of a group")
    add("--even-if-paused", action="store_true", help="send it although the transfer is paused")
    add("--dry-run", action="store_true", help="check the copy and show where it would go")


def _declare_log(command: _Commands) -> None:
    """Commands that read, write and consume the log."""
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
    add(
        "name",
        metavar="NAME",
        help="its source name or delivered name, a glob, its id, its SHA-256, or a value: order=17",
    )

    add = command(
        "monitor", "monitor:monitor", "run the monitors once, and send the mail and notices that wait"
    )
    add("name", metavar="NAME", nargs="?", help="only this monitor")
    add("--dry-run", action="store_true", help="show the mail and notices, and change nothing")

    add = command("mail", "monitor:mail", "list the mail and notices that wait, retry them, or drop them")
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
        help="replay from here (default: the start), or retry, drop or skip only this event",
    )

    add = command("view", "view:view", "show connections, batches, files or statistics")
    add("table", choices=["connections", "batches", "files", "statistics"])
    add("--by", choices=["minute", "hour", "day"], help="the period of statistics (default: hour)")
    add("--transfer", metavar="T", help="only this transfer's")
    add("--name", metavar="GLOB", help="of a connection or a file; also a file's id or SHA-256")
    add("--state", metavar="S", help="only those in this state, such as failed")
    add("--batch", metavar="ID", help="only this batch, or the files that it was the last to work on")
    add("-n", "--last", metavar="N", type=_natural, default=50, help="how many to show (default: 50)")


def _declare_service(command: _Commands) -> None:
    """Commands for the service and its workers and its console."""
    about = "run the schedules, continuous transfers, inputs, addins, monitors, mailboxes and console"
    add = command("serve", "serve:serve", about, json=False)
    add("--node", metavar="NAME", type=_node_name, help="the name of this service (default: the host's)")
    about = "the console's address (default: $FERRYBUS_LISTEN, else console.listen, else 127.0.0.1:8642)"
    add("--listen", metavar="HOST:PORT", default=os.environ.get("FERRYBUS_LISTEN") or None, help=about)
    add(
        "--without",
        metavar="ROLE",
        action="append",
        default=[],
        choices=_ROLES,
        help=f"switch a role off on this node: {', '.join(_ROLES)}; may be repeated",
    )
    about = "something that this node has, and a run's `needs` can ask for; may be repeated"
    add("--capability", metavar="C", action="append", default=[], type=_node_name, help=about)

    about = "be a gateway of a server; `list` shows the nodes and gateways, and what they do"
    add = command("worker", "worker:worker", about)
    add("action", choices=["list"], nargs="?")
    add("--server", metavar="URL", help="the address of the server's console, such as https://bus.example")
    add("--token-file", metavar="FILE", help="holds the gateway's token (default: it is in $FERRYBUS_TOKEN)")
    add("--ca-file", metavar="FILE", help="trust these certificates for the server, and not the system's")
    add("--folder", metavar="DIR", help="where relative paths start (default: the current folder)")
    add("--tasks", metavar="N", type=int, help="how many tasks it does at once (default: 8)")

    add = command("user", "user:user", "manage the console's users; `setup` prints a link for the first one")
    add("action", choices=["add", "list", "remove", "password", "role", "team", "confirm", "setup"])
    add("name", metavar="NAME", nargs="?")
    add("--all", action="store_true", help="for `confirm`, after a restore: every user")
    add("--role", choices=_USER_ROLES, help="for `add` and `role`")
    about = "for `add` and `team`: they see only this team's transfers; may be repeated"
    add("--team", metavar="NAME", action="append", default=[], help=about)
    add("--no-team", action="store_true", help="for `team`: they see every transfer")
    add("--successor", metavar="USER", help="for `remove`: who gets their tokens (default: they are revoked)")

    add = command(
        "mailbox", "mailbox:mailbox", "make a password hash or token for a mailbox, or show the host key"
    )
    add("action", choices=["password", "token", "host-key"])

    add = command("token", "token:token", "manage the API's tokens; `create` prints a new one, once")
    add("action", choices=["create", "list", "revoke", "confirm"])
    add("name", metavar="NAME", nargs="?", help="for `revoke` and `confirm`, also an id")
    add("--all", action="store_true", help="for `confirm`, after a restore: every token")
    add("--role", choices=_USER_ROLES, help="give it all the scopes of that role")
    about = f"give it only this, of {', '.join(_SCOPES)}; may be repeated (default: read, metrics, events)"
    add("--scope", metavar="SCOPE", action="append", default=[], choices=_SCOPES, help=about)
    add("--expires", metavar="TIME", help="such as 12h or 365d, or never (default: 90d)")
    about = (
        "it sees only this team's transfers; may be repeated (default: its owner's teams, else everything)"
    )
    add("--team", metavar="NAME", action="append", default=[], help=about)
    add("--owner", metavar="USER", help="the user whose role and teams limit it, and with whom it ends")
    add("--gateway", action="store_true", help="make it a gateway's, which opens nothing else of the API")
    about = "with --gateway: it gets the runs that need this, and their secrets; may be repeated"
    add("--capability", metavar="C", action="append", default=[], type=_node_name, help=about)


def _node_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise argparse.ArgumentTypeError("use up to 100 letters, digits, dots, dashes and underscores")
    return text


def _declare_upkeep(command: _Commands) -> None:
    """Commands that look after the state folder, and that prove the guarantee."""
    add = command("verify", "log:verify", "check the log's invariants, and the audit trail")
    about = "also hold the trail against this checkpoint, or all in this folder; may be repeated"
    add("--checkpoint", metavar="PATH", type=Path, action="append", default=[], help=about)
    add("--key", metavar="FILE", type=Path, help="the public keys for those (default: the ones in the log)")

    add = command(
        "drill", "drill:drill", "kill test deliveries on a transfer's real server, and report what holds"
    )
    add("name", metavar="NAME")
    add("--path", metavar="SCRATCH", required=True, help="an empty folder there, apart from every live one")
    about = "the side to drill (default: the remote one, else the destination)"
    add("--side", choices=("source", "destination"), help=about)
    add("--route", "--member", dest="member", metavar="NAME", help="the route or member of a group to drill")
    add("--even-if-paused", action="store_true", help="drill it although its connection is paused")

    command("move-log", "move_log:move_log", "move the embedded log into the PostgreSQL that 'log' names")

    command("start-afresh", "state:start_afresh", "start a new log in place of one that is lost")
    add = command(
        "adopt-state", "state:adopt_state", "accept a copied or moved state, or give it to an environment"
    )
    add("--former-env", metavar="NAME", help="the state's environment, if that has been renamed or removed")

    add = command("backup", "upkeep:backup", "back up the configuration and the state")
    add("--new-key", metavar="FILE", type=Path, help="instead, make a key for encrypted backups")

    add = command("restore", "upkeep:restore", "check a backup, or restore it into a new folder, paused")
    add("archive", metavar="BACKUP", type=Path, nargs="?")
    about = "instead, pause and hold a log that was brought back by other means, such as pg_restore"
    add("--in-place", action="store_true", help=about)
    add("--to", metavar="FOLDER", type=Path, help="a new or empty folder (default: only check the backup)")
    add("--key", metavar="FILE", type=Path, help="the private key of an encrypted backup")
    about = "the last %%Sequence%% number that transfer T has used; may be repeated"
    add("--sequence", metavar="T=N", action="append", default=[], help=about)


def _declare_audit(command: _Commands) -> None:
    """Commands that use the audit trail."""
    add = command("report", "audit:report", "list a period's files by partner, with totals")
    add("--since", metavar="DATE", required=True, help="the first day, or a time such as 2027-01-31T16:00")
    add("--until", metavar="DATE", help="the last day, or the time at which the period ends (default: now)")
    add("--partner", metavar="NAME", help="only what went to this connection, or came from it")
    add("--timezone", metavar="ZONE", help="of all times, such as Europe/Helsinki (default: this machine's)")
    add("--totals", action="store_true", help="leave the single files out")
    add("--csv", action="store_true", help="print CSV for a spreadsheet")

    add = command("receipt", "audit:receipt", "write a signed receipt for one file", json=False)
    add("id", metavar="ID", help="the file's id, name or SHA-256")
    add("-o", "--output", metavar="FILE", type=Path, help="a new file (default: standard output)")

    add = command("check-receipt", "audit:check_receipt", "check a receipt; this needs no configuration")
    add("receipt", metavar="RECEIPT", type=Path)
    add("--key", metavar="FILE", type=Path, required=True, help="what `ferrybus audit key` printed")

    add = command("audit", "audit:audit", "list the trail's records, or print its public key or a checkpoint")
    add("action", choices=["list", "key", "checkpoint"])
    add("--since", metavar="DATE", help="for `list`: the first day")
    add("--until", metavar="DATE", help="for `list`: the last day")
    add("--by", metavar="NAME", help="for `list`: only what this user or token did")
    add("-o", "--output", metavar="FILE", type=Path, help="for `key` and `checkpoint`: a new file")


def _add_config(parser: argparse.ArgumentParser) -> None:
    about = "the configuration (default: $FERRYBUS_CONFIG, else ferrybus.yaml)"
    parser.add_argument("-c", "--config", metavar="FILE", type=Path, default=argparse.SUPPRESS, help=about)
    about = "which of its `environments` to work in (default: $FERRYBUS_ENV)"
    parser.add_argument("--env", metavar="NAME", type=_not_empty, default=argparse.SUPPRESS, help=about)


def _not_empty(text: str) -> str:
    """`--env "$STAGE"` with no such variable must not fall back on $FERRYBUS_ENV."""
    if not text:
        raise argparse.ArgumentTypeError("give a name")
    return text


def _natural(text: str) -> int:
    if not text.isdecimal() or len(text) > 15:
        raise argparse.ArgumentTypeError("give a whole number")
    return int(text)
