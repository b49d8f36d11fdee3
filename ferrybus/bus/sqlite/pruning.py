"""Deleting old events from the embedded log, a few at a time. SQLite uses the freed pages again."""

import sqlite3
from collections.abc import Mapping
from datetime import datetime

from ferrybus.bus.events import Level
from ferrybus.bus.sqlite.rows import microseconds
from ferrybus.bus.store import PINS

_AT_ONCE = 500  # events looked at in one transaction, which every writer has to wait for
_IS_OLD = "time < CASE level WHEN 'info' THEN :info WHEN 'warning' THEN :warning ELSE :error END"
_NEVER = -(2**63)


class Pruning:
    def __init__(
        self, database: sqlite3.Connection, older_than: Mapping[Level, datetime], up_to: int
    ) -> None:
        self.deleted = 0
        self._database, self._up_to, self._done = database, up_to, 0
        self._times = dict.fromkeys(("info", "warning", "error"), _NEVER)
        self._times |= {level: microseconds(time) for level, time in older_than.items()}

    def step(self) -> bool:
        """Within a transaction, so that a cursor that has just gone back counts. False if nothing was left."""
        (slowest,) = self._database.execute("SELECT min(position) FROM cursors").fetchone()
        rows = self._database.execute(
            "SELECT position, stream, effect FROM events WHERE position > ? AND position <= ?"
            " ORDER BY position LIMIT ?",
            (self._done, self._up_to if slowest is None else min(self._up_to, slowest), _AT_ONCE),
        ).fetchall()
        if not rows:
            return False
        window = {"first": rows[0][0], "last": rows[-1][0], **self._times}
        self.deleted += self._database.execute(
            f"DELETE FROM events WHERE position BETWEEN :first AND :last AND stream IS NULL AND {_IS_OLD}",
            window,
        ).rowcount
        ends: dict[str, list[int]] = {}  # where each stream may be cut
        for position, stream, effect in rows:
            if stream is not None and effect != "add":
                ends.setdefault(stream, []).append(position - (effect == "snapshot"))
        for stream, positions in ends.items():
            self._cut(stream, positions)
        self._done = rows[-1][0]
        return True

    def _cut(self, stream: str, ends: list[int]) -> None:
        if self._database.execute("SELECT 1 FROM marks WHERE name = ?", (PINS + stream,)).fetchone():
            return
        (needed,) = self._database.execute(
            f"SELECT position FROM events WHERE stream = :stream AND position <= :last AND NOT ({_IS_OLD})"
            " ORDER BY position LIMIT 1",
            {"stream": stream, "last": ends[-1], **self._times},
        ).fetchone() or (ends[-1] + 1,)
        if end := max((each for each in ends if each < needed), default=0):
            statement = "DELETE FROM events WHERE stream = ? AND position <= ?"
            self.deleted += self._database.execute(statement, (stream, end)).rowcount
