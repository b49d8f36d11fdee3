"""Deleting the view's old rows."""

import sqlite3

from ferrybus.log_addins.transfer_view.tables import OPEN_STATES

# A kept file is still at its source, and later events tell of it.
_OLD_FILES = f"""
SELECT number FROM files WHERE found < :day AND updated < :day AND source IS NOT 'kept'
AND +state NOT IN {(*OPEN_STATES, "awaiting_reply", "overdue", "unclear", "unmatched")}"""


def delete_before(view: sqlite3.Connection, day: str) -> None:
    """Within a transaction. It may read all names and hashes, so it is for once a day."""
    view.execute("DELETE FROM batches WHERE started < ? AND state != 'running'", (day,))
    view.execute("DELETE FROM uploads WHERE time < ?", (day,))
    if view.execute(_OLD_FILES, {"day": day}).fetchone():
        for table, column in (
            ("names", "file"),
            ("hashes", "file"),
            ("deliveries", "file"),
            ("delivery_list", "file"),
            ("partners", "file"),
            ("batch_files", "file"),
            ("file_values", "file"),
            ("steps", "file"),
            ("files", "number"),
        ):
            view.execute(f"DELETE FROM {table} WHERE {column} IN ({_OLD_FILES})", {"day": day})
