"""Commands for the service and its workers and its console."""

import argparse
import os
import re

from ferrybus.cli.grammar.commands import Commands

_ROLES = ("scheduler", "continuous", "addins", "monitors", "inputs", "console")
_USER_ROLES = ("viewer", "operator", "admin")
_SCOPES = ("read", "metrics", "operate", "content", "events", "configure", "administer")


def declare(command: Commands) -> None:
    about = "run the schedules, continuous transfers, inputs, addins, monitors and console until stopped"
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
    add("action", choices=["add", "list", "remove", "password", "role", "confirm", "setup"])
    add("name", metavar="NAME", nargs="?")
    add("--all", action="store_true", help="for `confirm`, after a restore: every user")
    add("--role", choices=_USER_ROLES, help="for `add` and `role`")
    add("--successor", metavar="USER", help="for `remove`: who gets their tokens (default: they are revoked)")

    add = command("token", "token:token", "manage the API's tokens; `create` prints a new one, once")
    add("action", choices=["create", "list", "revoke", "confirm"])
    add("name", metavar="NAME", nargs="?", help="for `revoke` and `confirm`, also an id")
    add("--all", action="store_true", help="for `confirm`, after a restore: every token")
    add("--role", choices=_USER_ROLES, help="give it all the scopes of that role")
    about = f"give it only this, of {', '.join(_SCOPES)}; may be repeated (default: read, metrics, events)"
    add("--scope", metavar="SCOPE", action="append", default=[], choices=_SCOPES, help=about)
    add("--expires", metavar="TIME", help="such as 12h or 365d, or never (default: 90d)")
    add("--owner", metavar="USER", help="the user whose role limits it, and with whom it ends")
    add("--gateway", action="store_true", help="make it a gateway's, which opens nothing else of the API")
    about = "with --gateway: it gets the runs that need this, and their secrets; may be repeated"
    add("--capability", metavar="C", action="append", default=[], type=_node_name, help=about)


def _node_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise argparse.ArgumentTypeError("use up to 100 letters, digits, dots, dashes and underscores")
    return text
