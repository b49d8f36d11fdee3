"""Commands for the service and its workers."""

import argparse
import re

from ferrybus.cli.grammar.commands import Commands

_ROLES = ("scheduler", "continuous", "addins", "monitors", "inputs")


def declare(command: Commands) -> None:
    about = "run the schedules, continuous transfers, inputs, addins and monitors until stopped"
    add = command("serve", "serve:serve", about, json=False)
    add("--node", metavar="NAME", type=_node_name, help="the name of this service (default: the host's)")
    add(
        "--without",
        metavar="ROLE",
        action="append",
        default=[],
        choices=_ROLES,
        help=f"switch a role off on this node: {', '.join(_ROLES)}; may be repeated",
    )
    add = command("worker", "worker:worker", "show the running services, their workers and what they do")
    add("action", choices=["list"])


def _node_name(text: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", text):
        raise argparse.ArgumentTypeError("use up to 100 letters, digits, dots, dashes and underscores")
    return text
