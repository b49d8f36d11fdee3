"""Deleting the view's old rows."""

import sqlite3

# A kept file is still at its source, and later events tell of it.
_OLD_FILES = """
SELECT number FROM files WHERE found < :day AND updated < :day AND source IS NOT 'kept'
AND +state NOT IN ('pending', 'failed', 'in_doubt', 'held', 'blocked')"""


def delete_before(view: sqlite3.Connection, day: str) -> None:
    """Within a transaction. It may read all names and hashes, so it is for once a day."""
    view.execute("DELETE FROM batches WHERE started < ? AND state != 'running'", (day,))
    if view.execute(_OLD_FILES, {"day": day}).fetchone():
        for table, column in (
            ("names", "file"),
            ("hashes", "file"),
            ("deliveries", "file"),
            ("files", "number"),
        ):
            view.execute(f"DELETE FROM {table} WHERE {column} IN ({_OLD_FILES})", {"day": day})
