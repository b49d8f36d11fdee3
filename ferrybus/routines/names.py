"""What the log remembers of the names of routines and transfers, so that a rename can be followed."""

from dataclasses import dataclass, field

from ferrybus.bus.store import LogStore

NAMES = "name/"  # marks: each holds an Identity


@dataclass(frozen=True)
class Identity:
    section: str  # `transfers` or `routines`
    id: str
    likeness: str  # a hash of its source or its tasks
    formerly: list[str] = field(default_factory=list)  # its earlier names, the latest first
    is_gone: bool = False  # the last configuration lacked it
    successor: str = ""  # its new name
    since: str = ""  # when it took the name, if something else had that before


async def identities(log: LogStore) -> dict[str, Identity]:
    return {key.removeprefix(NAMES): Identity(**mark) async for key, mark in log.all_marks(NAMES)}


async def _identity(log: LogStore, name: str) -> Identity | None:
    return Identity(**mark) if (mark := await log.mark(NAMES + name)) else None


async def present_name(log: LogStore, name: str) -> str:
    """Another than `name` if that has been renamed, as a node with an older configuration cannot know."""
    identity = await _identity(log, name)
    return identity.successor if identity and identity.successor else name


async def all_names(log: LogStore, name: str) -> list[str]:
    identity = await _identity(log, name)
    return [name, *(identity.formerly if identity else ())]
