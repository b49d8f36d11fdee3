"""The kinds of item that the console edits."""

from typing import Literal, get_args

Kind = Literal[
    "routines",
    "transfers",
    "templates",
    "connections",
    "groups",
    "calendars",
    "monitors",
    "smtp",
    "addins",
    "inputs",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
SINGLE = "smtp"  # it is its own only item, and has the kind's name


def noun(kind: str) -> str:
    return "mail server" if kind == SINGLE else kind.removesuffix("s")


def title(kind: str, name: str) -> str:
    return f"the {noun(kind)}" if kind == SINGLE else f"the {noun(kind)} '{name}'"
