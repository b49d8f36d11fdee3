"""The names that a connection has had, so that a rename in the console hides none of its deliveries."""

from collections.abc import Collection

from ferrybus.bus.store import LogStore, Mark

# Marks. Each name leads to all the others, since going back to a version brings an old one back.
CONNECTION_NAMES = "connection-names/"


async def connection_names(log: LogStore, name: str, in_use: Collection[str]) -> list[str]:
    """Without those that another connection has taken since."""
    names = mark["names"] if (mark := await log.mark(CONNECTION_NAMES + name)) else []
    taken = in_use if name in in_use else ()
    return [name, *(each for each in names if each != name and each not in taken)]


async def marks_of_rename(log: LogStore, old: str, new: str, in_use: Collection[str]) -> dict[str, Mark]:
    names = sorted({new, *await connection_names(log, old, in_use)})
    return {CONNECTION_NAMES + each: {"names": names} for each in names}
