"""Reading the trail, and removing its oldest records. SQLite and PostgreSQL take the same SQL."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from ferrybus.bus.trail.records import FIRST_HASH, Entry, Record, as_key

COLUMNS = ", ".join(("number", "hash", *Entry._fields))
_PAGE = 5000
_BEFORE_ALL = -(2**63)  # not 0: a forged record may have any number
_OF_A_GROUP = "receiver = ? AND sender = ? AND outcome = ? AND time >= ? AND time < ?"

Execute = Callable[[str, Sequence[object]], Awaitable[list[Any]]]
"""Runs one statement, with `?` for its values, and gives its rows."""


class Head(NamedTuple):
    """The last record that was written, whether or not it is still there."""

    number: int
    hash: str


class Group(NamedTuple):
    """The records that the index holds together, in order of time. Its fields are keys, as `as_key` gives them."""

    receiver: str
    sender: str
    outcome: str


class Trail:
    def __init__(self, read: Execute, write: Execute, schema: str = "") -> None:
        self._read, self._write, self._table = read, write, f"{schema}trail"

    async def head(self) -> Head:
        rows = await self._read(f"SELECT number, hash FROM {self._table}_head", ())
        return Head(*rows[0]) if rows else Head(0, FIRST_HASH)

    async def page(self, after: int, limit: int = _PAGE) -> list[Record]:
        return await self._records("number > ? ORDER BY number LIMIT ?", after, limit)

    async def first(self) -> Record | None:
        return next(iter(await self.page(_BEFORE_ALL, 1)), None)

    async def records(self, after: int = _BEFORE_ALL) -> AsyncIterator[Record]:
        while page := await self.page(after):
            for record in page:
                yield record
            after = page[-1].number

    async def of_file(self, id: str) -> list[Record]:
        return await self._records("file = ? ORDER BY number", as_key(id))

    async def containing(self, text: str) -> AsyncIterator[Record]:
        """It reads the whole trail, in steps that no server takes for too long."""
        pattern = "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
        first, last, step = await self.first(), (await self.head()).number, 20 * _PAGE
        for start in range(max(first.number, 1) if first else last + 1, last + 1, step):
            test = "number >= ? AND number < ? AND text LIKE ? ESCAPE '!' ORDER BY number"
            for record in await self._records(test, start, start + step, pattern):
                yield record

    async def groups(self) -> AsyncIterator[Group]:
        """With one look into the index for each, however many records there are."""
        key, group = "receiver, sender, outcome", Group("", "", "")
        query = f"""SELECT {key} FROM {self._table} WHERE outcome IS NOT NULL AND ({key}) >= (?, ?, ?)
            ORDER BY {key} LIMIT 1"""
        # A space is the least character of a key. With `>`, SQLite would step through the group itself.
        while rows := await self._read(query, (*group[:2], group.outcome + " ")):
            yield (group := Group(*rows[0]))

    async def total(self, group: Group, since: str, until: str) -> tuple[int, int]:
        """The number of records, and the sum of their sizes."""
        query = f"SELECT count(*), coalesce(sum(size), 0) FROM {self._table} WHERE {_OF_A_GROUP}"
        ((records, size),) = await self._read(query, (*group, since, until))
        return records, int(size)

    async def texts(self, group: Group, since: str, until: str) -> AsyncIterator[list[tuple[int, str]]]:
        """Pages of numbers and texts, in order of time."""
        query = f"""SELECT time, number, text FROM {self._table} WHERE {_OF_A_GROUP} AND (time > ? OR number > ?)
            ORDER BY time, number LIMIT {_PAGE}"""
        after = _BEFORE_ALL
        while rows := await self._read(query, (*group, since, until, since, after)):
            yield [row[1:] for row in rows]
            since, after, _ = rows[-1]

    async def remove_up_to(self, number: int) -> None:
        await self._write(f"DELETE FROM {self._table} WHERE number <= ?", (number,))

    async def _records(self, test: str, *values: object) -> list[Record]:
        rows = await self._read(f"SELECT {COLUMNS} FROM {self._table} WHERE {test}", values)
        return [Record(row[0], row[1], Entry(*row[2:])) for row in rows]
